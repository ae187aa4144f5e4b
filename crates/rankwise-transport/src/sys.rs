//! The few system calls that every transport, and whoever drives them, needs.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;

/// Waits until one of `descriptors` is readable and returns the index of the first, or `None` at the deadline.
///
/// # Errors
///
/// If the kernel has no memory for the call.
pub fn wait_readable(
    descriptors: &[BorrowedFd<'_>],
    deadline: Option<Instant>,
) -> io::Result<Option<usize>> {
    let mut polled: Vec<_> = descriptors.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
    retry_on_intr(|| {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        rustix::event::poll(
            &mut polled,
            left.and_then(|left| Timespec::try_from(left).ok()).as_ref(),
        )
    })?;
    Ok(polled.iter().position(|it| !it.revents().is_empty()))
}

/// Up to 256 random bytes from the kernel.
///
/// # Errors
///
/// If the kernel refuses the call.
pub fn random<const LEN: usize>() -> io::Result<[u8; LEN]> {
    const { assert!(LEN <= 256, "the kernel may cut a longer read short") };
    let mut bytes = [0; LEN];
    retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())
    })?;
    Ok(bytes)
}

/// A set of descriptors, each under a key. It is itself readable when one of them is ready.
#[derive(Debug)]
pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    pub(crate) fn add(&self, member: impl AsFd, key: u64, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::add(self, member, EventData::new_u64(key), interest)?)
    }

    pub(crate) fn modify(&self, member: impl AsFd, key: u64, interest: EventFlags) {
        // It fails only if it is not a member.
        let _ = epoll::modify(self, member, EventData::new_u64(key), interest);
    }

    /// Closing a descriptor is not enough to remove it, since a copy may be open in a child that is being spawned.
    pub(crate) fn remove(&self, member: impl AsFd) {
        // It fails only if it is not a member.
        let _ = epoll::delete(self, member);
    }

    /// The keys of some of the members that are ready now.
    pub(crate) fn ready(&self) -> impl Iterator<Item = u64> + use<> {
        let (mut events, mut keys) = ([MaybeUninit::uninit(); 64], [0; 64]);
        let ready =
            epoll::wait(self, &mut events, Some(&Timespec::default())).map(|(ready, _)| &*ready);
        let count = keys
            .iter_mut()
            .zip(ready.unwrap_or_default())
            .map(|(key, event)| *key = event.data.u64())
            .count();
        keys.into_iter().take(count)
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
