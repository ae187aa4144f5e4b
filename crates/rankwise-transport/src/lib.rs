//! The shared-memory and TCP transports of rankwise.
//!
//! A [`Transport`] moves frames between peers, in order and whole, and says when a peer is gone. It has no thread and
//! never blocks. Its owner calls [`poll`](Transport::poll) in a loop while it is awake, and
//! [`service`](Transport::service) whenever the transport's descriptor is readable or its deadline comes.
//!
//! The owner may hold a lock meanwhile, under which no code of a user's must run. So `send` and `poll` neither log nor
//! drop a view that was lent, and whatever else logs does so through [`run_or_postpone`].
//!
//! [`run_or_postpone`]: rankwise_memory::postpone::run_or_postpone

mod loopback;
mod prefetch;
pub mod shared_memory;
mod sys;
pub mod tcp;

use std::os::fd::BorrowedFd;
use std::time::Instant;

use rankwise_memory::View;
use rankwise_proto::frame::{Header, Lending, Limits};
use rankwise_proto::{Departure, PeerId};

pub use self::loopback::Loopback;
pub use self::prefetch::prefetch_for_writing;
pub use self::shared_memory::SharedMemory;
pub use self::sys::{random, wait_readable};

/// Moves frames to and from some of a job's peers. Links are made on first use.
pub trait Transport: Send {
    /// The sizes that suit this transport.
    fn limits(&self) -> Limits;

    /// Takes a frame whose body is within [`limits`](Self::limits), or returns `false` if the link is full or not made
    /// yet. After a refusal, `poll` or `service` calls [`Inbox::writable`] once it is worth trying again.
    fn send(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> bool;

    /// Like [`send`](Self::send), but passes a body of any size by reference. On success it leaves `body` empty.
    fn lend(&mut self, _peer: PeerId, _header: &Header, _body: &mut View<u8>) -> Lending {
        Lending::Copy
    }

    /// Whether [`lend`](Self::lend) is likely to pass this body by reference.
    fn would_lend(&self, _body: &View<u8>) -> bool {
        false
    }

    /// Does a bounded amount of sending and receiving, and returns whether there was any.
    fn poll(&mut self, inbox: &mut dyn Inbox) -> bool;

    /// A descriptor that is readable when [`service`](Self::service) has work.
    ///
    /// While the transport is awake, frames alone should not make it readable.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Does the slow work (handshakes, timers, watching peers), and returns when it must next be called at the latest.
    fn service(&mut self, now: Instant, inbox: &mut dyn Inbox) -> Option<Instant>;

    /// Says that nobody will poll until the descriptor is readable. A transport starts out asleep, and may be sent to
    /// and polled while it is.
    ///
    /// Returns `false` if there is work that would not make the descriptor readable: poll, then call this again.
    fn sleep(&mut self) -> bool;

    /// Says that someone polls again.
    fn wake(&mut self);

    /// Ends the link to a peer that has broken the protocol. Nothing more is reported about it.
    fn sever(&mut self, peer: PeerId);

    /// Tells the peers that this one leaves in good order. Call it, polling and servicing in between, until it returns
    /// `true`: then no frame that was taken can be lost. Peers see a transport that is dropped sooner as crashed.
    fn leave(&mut self) -> bool;
}

/// Hears what a [`Transport`] has received.
pub trait Inbox {
    /// A frame whose body was copied.
    fn frame(&mut self, peer: PeerId, header: &Header, body: &[u8]);

    /// A frame whose body was passed by reference.
    fn lent(&mut self, peer: PeerId, header: &Header, body: View<u8>);

    /// Where the next bytes of this frame's body belong, if they may be put there as they arrive.
    ///
    /// A transport that takes the offer writes to the start of the room and calls
    /// [`filled`](Self::filled). Whatever it does not put there reaches [`frame`](Self::frame) as
    /// the body.
    fn room(&mut self, _peer: PeerId, _header: &Header) -> Option<&mut [u8]> {
        None
    }

    /// The first `count` bytes of the last [`room`](Self::room) are written.
    fn filled(&mut self, _peer: PeerId, _header: &Header, _count: usize) {}

    /// A peer has finished with a body that was lent to it.
    fn returned(&mut self, _body: View<u8>) {}

    /// A link that refused a frame may have room now.
    fn writable(&mut self, peer: PeerId);

    /// A peer is gone. It is reported once, after every frame that it fully delivered.
    fn gone(&mut self, peer: PeerId, departure: Departure);

    /// The others take this peer itself for gone. They are all reported gone next.
    fn expelled(&mut self, _departure: Departure) {}
}
