//! What a process can learn from its ancestors: which launcher is the nearest, and whether one of
//! them is already the rank that its inherited variables describe.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use crate::environment::Environment;
use crate::rendezvous::{abstract_address, connect_unix, short_name};
use crate::sys;

/// The ids of this process's ancestors, from its parent up, as far as `/proc` shows them.
pub(super) fn ancestors() -> impl Iterator<Item = u32> {
    let parent = std::os::unix::process::parent_id();
    std::iter::successors(Some(parent), |&id| parent_of(id)).take_while(|&id| id != 0)
}

fn parent_of(id: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{id}/stat")).ok()?;
    // The program's name comes first, in parentheses, and may hold anything.
    let fields = status.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// How many ancestors in a row were started with the same values of `names` as this process. The
/// next one up set them, and so is the launcher.
pub(super) fn distance(ours: &Environment, names: &[&str]) -> usize {
    let inherited = |id: &u32| {
        let block = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        let theirs = Environment::from_block(&block);
        names.iter().all(|name| theirs.raw(name) == ours.raw(name))
    };
    ancestors().take_while(inherited).count()
}

/// Says to this process's descendants, for as long as it is kept, that the rank which `names`
/// describe is taken.
///
/// Changing the environment would be unsound once there are threads. So the sign is a socket that
/// nobody accepts on, named after this process and those variables.
pub(super) fn claim(environment: &Environment, names: &[&str]) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&abstract_address(&sign(std::process::id(), environment, names))?)
}

/// Whether `ancestor` has claimed the rank that `names` describe.
pub(super) fn has_claimed(ancestor: u32, environment: &Environment, names: &[&str]) -> bool {
    match connect_unix(&sign(ancestor, environment, names)) {
        // Anybody can take a name, but only the ancestor can be the one that listens.
        Ok(socket) => sys::peer_process(socket.as_fd()).is_ok_and(|listener| listener == ancestor),
        // Thousands of descendants have asked before, and filled the backlog.
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}

fn sign(id: u32, environment: &Environment, names: &[&str]) -> String {
    let values = Vec::from_iter(names.iter().map(|name| (name, environment.raw(name))));
    short_name(format!("claim {id} {values:?}"))
}
