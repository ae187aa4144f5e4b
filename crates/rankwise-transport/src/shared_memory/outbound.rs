//! The sending end of a link: its ring, and the blocks that are out on loan over it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rankwise_memory::{Export, View};
use rankwise_proto::frame::{Header, Lending};
use slab::Slab;

use super::door::Call;
use super::ring::{Body, Extent, Position, Writer};
use super::segment::{LOANS, Segment};
use super::shuttle::Shuttles;
use super::socket::Socket;

/// A link in the making. Nothing is written until the reader has attached, so that no frame can be lost with it.
pub(super) enum Dial {
    /// Waiting for the challenge.
    Calling(Call),
    /// Waiting for the reader to attach.
    Offering(Socket, Segment),
}

pub(super) enum Dialled {
    NotYet(Dial),
    Open(Outbound),
}

impl Dial {
    pub(super) fn socket(&self) -> &Socket {
        match self {
            Self::Calling(Call { socket, .. }) | Self::Offering(socket, _) => socket,
        }
    }

    /// Takes the next step, once the socket is readable.
    pub(super) fn step(self, ring_size: u32, arena: BorrowedFd<'_>) -> io::Result<Dialled> {
        match self {
            Self::Calling(call) => {
                let (segment, file) = Segment::create(ring_size)?;
                Ok(Dialled::NotYet(Self::Offering(call.finish(&[file.as_fd(), arena])?, segment)))
            }
            Self::Offering(socket, segment) => {
                let [takes_loans] = socket.receive()?.ok_or(io::ErrorKind::WouldBlock)?.bytes;
                let segment = Arc::new(segment);
                Ok(Dialled::Open(Outbound {
                    socket,
                    writer: Writer::new(Arc::clone(&segment)),
                    shuttles: Shuttles::of_writer(segment),
                    takes_loans: takes_loans == 1,
                    loans: Slab::new(),
                    refused_at: None,
                }))
            }
        }
    }
}

pub(super) struct Outbound {
    pub(super) socket: Socket,
    pub(super) writer: Writer,
    pub(super) shuttles: Shuttles,
    takes_loans: bool,
    /// Never read through: the borrower may be writing.
    loans: Slab<View<u8>>,
    /// Where the reader was when a frame was last refused.
    refused_at: Option<Position>,
}

impl Outbound {
    #[inline(always)]
    pub(super) fn write(&mut self, header: &Header, body: Body<'_>) -> bool {
        let written = self.writer.write(header, body);
        if !written {
            self.refused_at = Some(self.writer.known());
        }
        written
    }

    /// Writes a frame with its body in shuttles, if there is a row of this link's or of those that the peer has sent.
    #[inline(never)]
    pub(super) fn shuttle(
        &mut self,
        header: &Header,
        bytes: &[u8],
        sent: Option<&mut Shuttles>,
    ) -> bool {
        self.writer.has_cell() && {
            let back = sent.and_then(|sent| sent.load(bytes)).map(Body::ShuttledBack);
            let body = back.or_else(|| self.shuttles.load(bytes).map(Body::Shuttled));
            body.is_some_and(|body| self.writer.write(header, body))
        }
    }

    /// Lends a view, if it is of `arena`.
    pub(super) fn lend(
        &mut self,
        header: &Header,
        body: &mut View<u8>,
        arena: Export<'_>,
    ) -> Lending {
        let Some(offset) = arena.offset_of(body) else { return Lending::Copy };
        if !self.takes_loans || self.loans.len() == LOANS as usize {
            return Lending::Copy;
        }
        let extent =
            Extent { loan: self.loans.vacant_key() as u32, offset, len: body.len() as u64 };
        let (view, form) = match std::mem::take(body).try_into_buffer() {
            Ok(unique) => (unique.freeze(), Body::Given(extent)),
            Err(shared) => (shared, Body::Lent(extent)),
        };
        if !self.write(header, form) {
            *body = view;
            return Lending::Full;
        }
        view.allocation().into_iter().for_each(|allocation| allocation.set_lent(true));
        self.loans.insert(view);
        Lending::Lent
    }

    /// Ends a loan that came back with a message in it, and returns that message.
    pub(super) fn redeem(&mut self, extent: Extent) -> Option<View<u8>> {
        let (loan, start) = (extent.loan as usize, extent.offset as usize);
        let end = extent.offset.checked_add(extent.len)? as usize;
        let view = self.loans.get(loan).filter(|view| end <= view.len())?;
        // It is about to be read here.
        view.allocation().into_iter().for_each(|allocation| allocation.set_lent(false));
        Some(self.loans.remove(loan).into_slice(start..end))
    }

    #[inline]
    pub(super) fn collect_returns(&mut self, mut take: impl FnMut(View<u8>)) {
        while !self.loans.is_empty()
            && let Some(loan) = self.writer.take_return()
        {
            self.loans.try_remove(loan as usize).map(&mut take);
        }
    }

    /// Whether a poll would have a returned loan or a clearance to report.
    pub(super) fn has_news(&self) -> bool {
        !self.loans.is_empty() && self.writer.has_return() || self.has_cleared()
    }

    /// Whether a frame was refused, and room has been made since.
    #[inline]
    fn has_cleared(&self) -> bool {
        self.refused_at.is_some_and(|position| position != self.writer.told())
    }

    /// Like [`has_cleared`](Self::has_cleared), but says so once for each refusal.
    #[inline]
    pub(super) fn take_clearance(&mut self) -> bool {
        self.has_cleared() && self.refused_at.take().is_some()
    }

    /// Closes a link whose other end has closed, and so holds no loan any more.
    pub(super) fn release(mut self) {
        self.loans.clear();
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.collect_returns(drop);
        self.loans
            .iter()
            .filter_map(|(_, view)| view.allocation())
            .for_each(|allocation| allocation.retire());
    }
}
