//! The transport from a rank to itself.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rankwise_memory::View;
use rankwise_proto::PeerId;
use rankwise_proto::frame::{Header, Lending, Limits};

use crate::{Inbox, Transport};

/// About how many bytes wait between two polls, at most.
const CAPACITY: usize = 256 << 10;
const PIECE: usize = 64 << 10;

#[derive(Debug)]
enum Body {
    /// This many of the queued bytes.
    Copied(usize),
    Lent(View<u8>),
}

/// Carries a rank's frames to itself, so that its messages follow the same rules as any others.
///
/// It has no descriptor: whoever sends on it polls it afterwards.
#[derive(Debug)]
pub struct Loopback {
    me: PeerId,
    frames: VecDeque<(Header, Body)>,
    bytes: Vec<u8>,
}

impl Loopback {
    /// The transport of the peer `me`.
    pub fn new(me: PeerId) -> Self {
        Self { me, frames: VecDeque::new(), bytes: Vec::new() }
    }

    /// Whether a poll would find nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }
}

impl Transport for Loopback {
    fn limits(&self) -> Limits {
        Limits { whole: PIECE, chunk: PIECE, pieces: 1 }
    }

    fn send(&mut self, _: PeerId, header: &Header, body: &[u8]) -> bool {
        let has_room = self.bytes.len() < CAPACITY;
        if has_room {
            self.frames.push_back((*header, Body::Copied(body.len())));
            self.bytes.extend_from_slice(body);
        }
        has_room
    }

    fn lend(&mut self, _: PeerId, header: &Header, body: &mut View<u8>) -> Lending {
        self.frames.push_back((*header, Body::Lent(std::mem::take(body))));
        Lending::Lent
    }

    fn would_lend(&self, _: &View<u8>) -> bool {
        true
    }

    fn poll(&mut self, inbox: &mut dyn Inbox) -> bool {
        if self.is_empty() {
            return false;
        }
        let mut rest = &self.bytes[..];
        for (header, body) in self.frames.drain(..) {
            match body {
                Body::Copied(len) => {
                    inbox.frame(self.me, &header, rest.split_off(..len).unwrap_or_default())
                }
                Body::Lent(view) => inbox.lent(self.me, &header, view),
            }
        }
        self.bytes.clear();
        inbox.writable(self.me);
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn service(&mut self, _: Instant, _: &mut dyn Inbox) -> Option<Instant> {
        None
    }

    fn sleep(&mut self) -> bool {
        self.is_empty()
    }

    fn wake(&mut self) {}

    fn sever(&mut self, _: PeerId) {}

    fn leave(&mut self) -> bool {
        true
    }
}
