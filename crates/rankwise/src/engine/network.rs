//! The transports of one rank, and which of them reaches each peer.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rankwise_proto::PeerId;
use rankwise_proto::endpoint::Wire;
use rankwise_proto::frame::{Header, Lending, Limits};
use rankwise_transport::tcp::Tcp;
use rankwise_transport::{Inbox, Loopback, SharedMemory, Transport};

use super::body::Parcel;
use crate::job::{Directory, Entry, contact_of};

/// A pool buffer of at least this many bytes is sent by reference. Below it a copy is faster, and
/// sending a slice of a buffer that you keep is faster still.
pub const SHORTEST_LOAN: usize = 16 << 10;

/// Which transport reaches a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Itself,
    SharedMemory,
    Remote,
}

pub(crate) struct Network {
    /// By peer.
    routes: Vec<Route>,
    loopback: Loopback,
    shared: Option<SharedMemory>,
    remote: Option<Tcp>,
    /// That of a transport which was started late, until the backstop takes it.
    pub(super) new_descriptor: Option<OwnedFd>,
}

impl Network {
    /// There is a transport for each kind of route in `routes`.
    pub(crate) fn new(
        me: PeerId,
        routes: Vec<Route>,
        shared: Option<SharedMemory>,
        remote: Option<Tcp>,
    ) -> Self {
        Self { routes, loopback: Loopback::new(me), shared, remote, new_descriptor: None }
    }

    /// Adds the peers of `entries` that it does not have. A `remote` transport has them already.
    pub(super) fn extend(
        &mut self,
        directory: &Directory,
        entries: &[Option<Entry>],
        remote: Option<(Tcp, OwnedFd)>,
    ) {
        let (known, route) = (self.routes.len(), |peer| directory.route(entries, peer));
        self.routes.extend((known as u32..entries.len() as u32).map(PeerId).map(route));
        if let Some(shared) = &mut self.shared {
            let new = directory.neighbours(entries).filter(|(peer, _)| peer.index() >= known);
            new.for_each(|(peer, address)| shared.add_neighbour(peer, address));
            let new = directory.hostmates_over_tcp(entries).filter(|peer| peer.index() >= known);
            new.for_each(|peer| shared.look_out_for(peer));
        }
        if let Some((remote, descriptor)) = remote {
            (self.remote, self.new_descriptor) = (Some(remote), Some(descriptor));
        } else if let Some(remote) = self.remote.as_mut().filter(|_| known < entries.len()) {
            remote.extend(entries[known..].iter().map(contact_of), |it| route(it) == Route::Remote);
        }
    }

    pub(super) fn alone(me: PeerId) -> Self {
        Self::new(me, Vec::new(), None, None)
    }

    fn transports(&mut self) -> impl Iterator<Item = &mut (dyn Transport + 'static)> {
        let shared = self.shared.as_mut().map(|shared| shared as &mut dyn Transport);
        let remote = self.remote.as_mut().map(|remote| remote as &mut dyn Transport);
        [Some(&mut self.loopback as &mut dyn Transport), shared, remote].into_iter().flatten()
    }

    fn transport(&mut self, peer: PeerId) -> &mut dyn Transport {
        match (self.routes[peer.index()], &mut self.shared, &mut self.remote) {
            (Route::SharedMemory, Some(shared), _) => shared,
            (Route::Remote, _, Some(remote)) => remote,
            _ => &mut self.loopback,
        }
    }

    pub(super) fn poll(&mut self, inbox: &mut dyn Inbox) -> bool {
        self.poll_own_frames(inbox)
            | self.shared.as_mut().is_some_and(|shared| shared.poll(inbox))
            | self.remote.as_mut().is_some_and(|remote| remote.poll(inbox))
    }

    #[inline]
    pub(super) fn poll_own_frames(&mut self, inbox: &mut dyn Inbox) -> bool {
        self.has_own_frames() && self.loopback.poll(inbox)
    }

    #[inline]
    pub(super) fn look_on_sending(&mut self, looks: bool) {
        self.shared.iter_mut().for_each(|shared| shared.look_on_sending(looks));
    }

    #[inline]
    pub(super) fn expect_answer(&mut self, peer: PeerId) {
        self.shared.iter_mut().for_each(|shared| shared.expect_answer(peer));
    }

    /// Whether this rank has sent itself something that it has not polled.
    #[inline]
    pub(super) fn has_own_frames(&self) -> bool {
        !self.loopback.is_empty()
    }

    /// Copies of the transports' descriptors, to wait on without the lock.
    pub(super) fn descriptors(&mut self) -> io::Result<Vec<OwnedFd>> {
        self.transports()
            .filter_map(|transport| Some(transport.descriptor()?.try_clone_to_owned()))
            .collect()
    }

    pub(super) fn service(&mut self, now: Instant, inbox: &mut dyn Inbox) -> Option<Instant> {
        let due = self.transports().filter_map(|transport| transport.service(now, inbox)).min();
        // What that leaves TCP to do changes its deadline.
        if self.pass_crashes_on(inbox) { Some(now) } else { due }
    }

    /// Tells TCP of the deaths among its peers on this host, and returns whether there were any.
    fn pass_crashes_on(&mut self, inbox: &mut dyn Inbox) -> bool {
        let (Some(shared), Some(remote)) = (&mut self.shared, &mut self.remote) else {
            return false;
        };
        let crashed = std::iter::from_fn(|| shared.next_crashed());
        crashed.map(|peer| remote.note_crash(peer, inbox)).count() > 0
    }

    pub(super) fn sleep(&mut self) -> bool {
        self.transports().all(Transport::sleep)
    }

    pub(super) fn wake(&mut self) {
        self.transports().for_each(Transport::wake);
    }

    /// See [`SharedMemory::begin_batch`].
    #[inline]
    pub(super) fn begin_batch(&mut self) {
        self.shared.iter_mut().for_each(SharedMemory::begin_batch);
    }

    #[inline]
    pub(super) fn end_batch(&mut self) {
        self.shared.iter_mut().for_each(SharedMemory::end_batch);
    }

    pub(super) fn sever(&mut self, peer: PeerId) {
        self.transport(peer).sever(peer);
    }

    /// Has every transport refuse a peer from now on, and tell it so if it can.
    pub(super) fn evict(&mut self, peer: PeerId) {
        self.shared.iter_mut().for_each(|shared| shared.evict(peer));
        self.remote.iter_mut().for_each(|remote| remote.evict(peer));
    }

    /// Has this host's ranks follow the others in taking this one for gone.
    pub(super) fn withdraw(&mut self, me: PeerId) {
        self.shared.iter_mut().for_each(|shared| shared.evict(me));
    }

    pub(super) fn is_live_neighbour(&self, peer: PeerId) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.is_alive(peer))
    }

    pub(super) fn look_for_deaths(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        self.shared.iter_mut().for_each(|shared| shared.watch(now, inbox));
        self.pass_crashes_on(inbox);
    }

    pub(super) fn leave(&mut self) -> bool {
        self.transports().fold(true, |has_left, transport| transport.leave() & has_left)
    }
}

impl Wire<Parcel> for Network {
    #[inline(always)]
    fn limits(&self, peer: PeerId) -> Limits {
        match (self.routes[peer.index()], &self.shared, &self.remote) {
            (Route::SharedMemory, Some(shared), _) => shared.limits(),
            (Route::Remote, _, Some(remote)) => remote.limits(),
            _ => self.loopback.limits(),
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> bool {
        match (self.routes[peer.index()], &mut self.shared) {
            (Route::SharedMemory, Some(shared)) => shared.send(peer, header, body),
            // A copy made in this branch keeps the header out of memory in the other.
            _ => self.transport(peer).send(peer, &{ *header }, body),
        }
    }

    fn lend(&mut self, peer: PeerId, header: &Header, parcel: &mut Parcel) -> Lending {
        match parcel {
            Parcel::View(view) if view.len() >= SHORTEST_LOAN => {
                self.transport(peer).lend(peer, header, view)
            }
            _ => Lending::Copy,
        }
    }

    fn would_lend(&mut self, peer: PeerId, parcel: &Parcel) -> bool {
        matches!(parcel, Parcel::View(view)
            if view.len() >= SHORTEST_LOAN && self.transport(peer).would_lend(view))
    }
}
