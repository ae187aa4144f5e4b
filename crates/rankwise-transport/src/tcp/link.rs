//! One authenticated connection: frames and signals out, with bursts coalesced, and frames and signals in.

use std::io;
use std::mem;
use std::time::{Duration, Instant};

use rankwise_memory::copy;
use rankwise_proto::PeerId;
use rankwise_proto::frame::{Header, Kind};
use rankwise_proto::stream::{self, Decoder, HEAD_LEN, Malformed, Notice, Signal, Sink};

use super::channel::{Channel, PACKET_BYTES, invalid};
use super::poller::Poller;
use crate::Inbox;

/// The most of a burst that is gathered before it is written, and that is taken while the socket is full.
const BURST_BYTES: usize = 256 << 10;

/// A frame that follows a write sooner than this, with no poll in between, is part of a burst.
const BURST_GAP: Duration = Duration::from_micros(20);

/// A body up to this size is cheaper to copy than to pass to the kernel as a second buffer.
const COPIED_BYTES: usize = 2 << 10;

/// The least that is worth a system call of its own to read straight into its destination.
const DIRECT_BYTES: usize = 16 << 10;

pub(super) struct Link {
    peer: PeerId,
    pub(super) channel: Channel,
    decoder: Decoder,
    outlet: Outlet,
    finishing: bool,
    /// Whether it is in the poller's set. If not, somebody reads it unasked.
    is_listed: bool,
    /// When a burst began or was last written, unless the link has been flushed since.
    burst: Option<Instant>,
    /// Whether the other end is known to have the link too. Until then no frame is sent, so that none is lost with a
    /// connection that the other end gives up.
    pub(super) confirmed: bool,
    pub(super) pulse: Pulse,
    /// How many notices the other end has been told, if this link relays the news.
    told: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outlet {
    Open,
    /// The socket has no room, and the poller waits for some.
    Full,
    /// Finished or failed. Reading finds out which, after whatever is left to read.
    Shut,
}

/// What the watch needs to know of a link.
#[derive(Default)]
pub(super) struct Pulse {
    /// Bytes read since the last tick.
    pub(super) received: usize,
    /// Whether a frame was sent since the last tick.
    pub(super) sent: bool,
    pub(super) unanswered_pings: u32,
    /// The highest numbers of a ping sent and of a pong heard.
    pub(super) asked: u32,
    pub(super) answered: u32,
}

impl Link {
    pub(super) fn new(peer: PeerId, channel: Channel, confirmed: bool) -> Self {
        Self {
            peer,
            channel,
            decoder: Decoder::default(),
            outlet: Outlet::Open,
            finishing: false,
            is_listed: true,
            burst: None,
            confirmed,
            pulse: Pulse::default(),
            told: None,
        }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.outlet == Outlet::Full
    }

    /// Takes the link out of the poller's set.
    pub(super) fn unlist(&mut self, poller: &Poller) {
        if mem::take(&mut self.is_listed) {
            poller.remove_link(&self.channel);
        }
    }

    /// Puts the link back in the poller's set, and returns whether it is there.
    #[inline]
    pub(super) fn list(&mut self, poller: &Poller) -> bool {
        if !self.is_listed && poller.restore_link(&self.channel, self.peer).is_ok() {
            self.is_listed = true;
            poller.await_room(&self.channel, self.peer, self.is_full());
        }
        self.is_listed
    }

    /// Whether a frame was sent since the last [`flush`](Self::flush).
    #[inline]
    pub(super) fn in_burst(&self) -> bool {
        self.burst.is_some()
    }

    /// Takes a frame if there is room. It writes a lone or long one at once, unless that only announces data. The
    /// rest of a burst waits for a flush, or until it is as long as a `chunk`.
    #[inline]
    pub(super) fn send(
        &mut self,
        header: &Header,
        body: &[u8],
        chunk: usize,
        poller: &Poller,
    ) -> bool {
        let queued = self.channel.queued();
        let fits = queued + body.len() < chunk.min(BURST_BYTES);
        let hold = match (self.outlet, self.burst) {
            _ if !self.confirmed => return false,
            (Outlet::Open, _) if header.is(Kind::Push) && fits => true,
            (Outlet::Open, _) if body.len() >= PACKET_BYTES => false,
            (Outlet::Open, Some(start)) => fits && (queued > 0 || start.elapsed() < BURST_GAP),
            (Outlet::Open, None) => false,
            (Outlet::Full, _) if fits => true,
            (Outlet::Full | Outlet::Shut, _) => return false,
        };
        self.pulse.sent = true;
        self.channel.queue(&stream::frame_head(header, body.len()));
        if hold {
            self.channel.queue(body);
            self.burst.get_or_insert_with(Instant::now);
            return true;
        }
        let (copied, passed) =
            body.split_at(if body.len() <= COPIED_BYTES { body.len() } else { 0 });
        self.channel.queue(copied);
        self.write(passed, poller);
        self.burst = Some(Instant::now());
        self.outlet != Outlet::Shut
    }

    #[inline]
    pub(super) fn needs_flush(&self) -> bool {
        self.outlet == Outlet::Open && self.channel.queued() > 0
    }

    /// Ends a burst, and returns whether it had left anything to write.
    #[inline]
    pub(super) fn flush(&mut self, poller: &Poller) -> bool {
        self.burst = None;
        let is_needed = self.needs_flush();
        if is_needed {
            self.write(&[], poller);
        }
        is_needed
    }

    /// Writes on after the socket was full, and returns whether the link has room again.
    pub(super) fn resume(&mut self, poller: &Poller) -> bool {
        if !self.is_full() {
            return false;
        }
        self.write(&[], poller);
        if self.finishing {
            self.finish(poller);
        }
        self.outlet == Outlet::Open
    }

    pub(super) fn signal(&mut self, signal: Signal, poller: &Poller) {
        if let Signal::Ping(number) = signal {
            self.pulse.unanswered_pings += 1;
            self.pulse.asked = self.pulse.asked.max(number);
        }
        self.signal_all([signal], poller);
    }

    /// From now on, [`tell`](Self::tell) passes the news over this link.
    pub(super) fn relay(&mut self) {
        self.told.get_or_insert(0);
    }

    /// Passes on the part of `news` that this link has not carried, if it relays.
    pub(super) fn tell(&mut self, news: &[Notice], poller: &Poller) {
        if let Some(told) = self.told.filter(|&told| told < news.len()) {
            self.told = Some(news.len());
            self.signal_all(news[told..].iter().copied().map(Signal::Gone), poller);
        }
    }

    /// Ends this direction of the stream, as soon as all that was taken is written.
    pub(super) fn finish(&mut self, poller: &Poller) {
        self.finishing = true;
        self.flush(poller);
        if self.outlet == Outlet::Open {
            self.outlet = Outlet::Shut;
            // It fails only if the connection has ended already, which reading finds.
            let _ = self.channel.finish();
        }
    }

    /// Reads the socket once, and returns how many bytes it had. The end of the stream is an error.
    #[inline]
    pub(super) fn receive(
        &mut self,
        scratch: &mut [u8],
        delivery: &mut Delivery<'_>,
    ) -> io::Result<usize> {
        let mut verdict = Ok(());
        let count = if let Some((header, missing)) = self.decoder.awaited()
            && missing >= DIRECT_BYTES
            && !self.channel.is_encrypted()
            && let Some(inbox) = &mut delivery.inbox
            && let Some(room) =
                inbox.room(self.peer, &header).and_then(|room| room.get_mut(..missing))
        {
            // No more than the next head is read with it, so that the next body can go straight to its place too.
            let count = self.channel.read_into(room, &mut scratch[..HEAD_LEN])?;
            let placed = count.min(missing);
            if placed > 0 {
                inbox.filled(self.peer, &header, placed);
                self.decoder.bypass(placed);
            }
            verdict = self.decoder.decode(&scratch[..count - placed], delivery);
            count
        } else {
            self.channel.read(scratch, |bytes| verdict = self.decoder.decode(bytes, delivery))?
        };
        self.pulse.received += count;
        verdict.map(|()| count).map_err(malformed)
    }

    /// Takes in what was read along with the end of the greeting.
    pub(super) fn receive_early(
        &mut self,
        bytes: &[u8],
        delivery: &mut Delivery<'_>,
    ) -> io::Result<usize> {
        self.decoder.decode(bytes, delivery).map(|()| bytes.len()).map_err(malformed)
    }

    fn signal_all(&mut self, signals: impl IntoIterator<Item = Signal>, poller: &Poller) {
        if self.outlet != Outlet::Shut {
            signals.into_iter().for_each(|signal| self.channel.queue(&signal.encode()));
        }
        if self.outlet == Outlet::Open {
            self.write(&[], poller);
        }
    }

    fn write(&mut self, body: &[u8], poller: &Poller) {
        let outlet = match self.channel.write(body) {
            Ok(true) => Outlet::Open,
            Ok(false) => Outlet::Full,
            Err(_) => Outlet::Shut,
        };
        if (mem::replace(&mut self.outlet, outlet) == Outlet::Full) != self.is_full() {
            poller.await_room(&self.channel, self.peer, self.is_full());
        }
    }
}

fn malformed(error: Malformed) -> io::Error {
    invalid(format!("it sent {error}"))
}

/// Where a link puts what it reads.
pub(super) struct Delivery<'a> {
    pub(super) peer: PeerId,
    /// `None` for a peer of which nothing may be reported.
    pub(super) inbox: Option<&'a mut dyn Inbox>,
    pub(super) signals: &'a mut Vec<Signal>,
}

impl Sink for Delivery<'_> {
    #[inline]
    fn frame(&mut self, header: &Header, body: &[u8]) {
        if let Some(inbox) = &mut self.inbox {
            inbox.frame(self.peer, header, body);
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.signals.push(signal);
    }

    fn piece(&mut self, header: &Header, bytes: &[u8]) -> bool {
        let Some(inbox) = &mut self.inbox else { return true };
        let Some(room) = inbox.room(self.peer, header).and_then(|room| room.get_mut(..bytes.len()))
        else {
            return false;
        };
        copy::over(room, bytes);
        inbox.filled(self.peer, header, bytes.len());
        true
    }
}
