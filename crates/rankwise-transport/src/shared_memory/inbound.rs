//! The receiving end of a link.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use rankwise_memory::SharedPool;
use rankwise_proto::frame::Header;

use super::board::Board;
use super::door::Guest;
use super::loan::Lender;
use super::outbound::Outbound;
use super::ring::{Body, Reader, Returner};
use super::segment::{Segment, map_file};
use super::shuttle::Shuttles;
use crate::Inbox;

/// A peer's arena gets its huge pages only at an address that is aligned to them.
const ARENA_ALIGNMENT: usize = 2 << 20;
/// What a frame counts for in a reading's budget, besides its bytes.
const FRAME_COST: usize = 2 << 10;

/// The peer referred to memory that was not its to send.
pub(super) struct BadReference;

pub(super) struct Inbound {
    pub(super) reader: Reader,
    pub(super) shuttles: Shuttles,
    pub(super) lender: Arc<Lender>,
}

impl Inbound {
    /// Maps the ring and the arena that a guest has brought.
    pub(super) fn attach(
        guest: Guest,
        board: &Arc<Board>,
        pool: &Arc<SharedPool>,
    ) -> io::Result<Self> {
        let Guest { peer, socket, files } = guest;
        let [ring, arena] = &files[..] else {
            return Err(io::Error::other("no descriptor is free"));
        };
        let segment = Arc::new(Segment::attach(ring.as_fd())?);
        let lender = Lender {
            peer,
            socket,
            board: Arc::clone(board),
            returner: Returner::new(Arc::clone(&segment)),
            arena: map_file(arena.as_fd(), ARENA_ALIGNMENT).ok(),
            pool: Arc::downgrade(pool),
            is_favoured: false.into(),
        };
        let shuttles = Shuttles::of_reader(Arc::clone(&segment));
        Ok(Self { reader: Reader::new(segment), shuttles, lender: Arc::new(lender) })
    }

    /// Tells the peer that it can write.
    pub(super) fn confirm(&self) -> io::Result<()> {
        self.lender.socket.send(&[self.lender.arena.is_some().into()], &[])
    }

    /// Hands over frames until there is none or about `budget` bytes have been read.
    #[inline]
    pub(super) fn read(
        &mut self,
        mut outbound: Option<&mut Outbound>,
        mut budget: usize,
        inbox: &mut dyn Inbox,
    ) -> Result<(), BadReference> {
        let (lender, peer, shuttles) = (&self.lender, self.lender.peer, &mut self.shuttles);
        while budget > 0 {
            let frame = self.reader.read(
                #[inline(always)]
                |header, body| match body {
                    Body::Copied(bytes) => {
                        inbox.frame(peer, header, bytes);
                        Ok(bytes.len())
                    }
                    body => {
                        hand_over(header, body, lender, shuttles, outbound.as_deref_mut(), inbox)
                            .ok_or(BadReference)
                    }
                },
            );
            let Some(copied) = frame.transpose()? else { break };
            budget = budget.saturating_sub(copied + FRAME_COST);
            if self.reader.tell() {
                lender.notify();
            }
        }
        Ok(())
    }
}

/// Hands over a frame whose body lies outside the ring, and returns how many bytes that read.
#[inline(never)]
fn hand_over(
    header: &Header,
    body: Body<'_>,
    lender: &Arc<Lender>,
    shuttles: &mut Shuttles,
    outbound: Option<&mut Outbound>,
    inbox: &mut dyn Inbox,
) -> Option<usize> {
    let mut copy = |bytes: &[u8]| {
        inbox.frame(lender.peer, header, bytes);
        bytes.len()
    };
    let view = match body {
        Body::Copied(bytes) => return Some(copy(bytes)),
        Body::Shuttled(cargo) => return shuttles.unload(cargo, copy),
        Body::ShuttledBack(cargo) => return outbound?.shuttles.unload(cargo, copy),
        Body::Lent(extent) => lender.borrow(extent, false),
        Body::Given(extent) => lender.borrow(extent, true),
        Body::Returned(extent) => outbound?.redeem(extent),
    };
    inbox.lent(lender.peer, header, view?);
    Some(0)
}
