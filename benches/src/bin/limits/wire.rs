//! Streams of bytes between two ranks. No call waits: each says how many bytes it moved.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use rankwise_benches::Result;

use crate::in_place::add;
use crate::job::{Rank, Slot};
use crate::system::{cast, copy};

pub(crate) trait Wire {
    /// How many bytes of a reduction should be under way.
    fn depth(&self) -> usize;

    /// How many bytes of a burst are worth gathering for one write.
    fn batch(&self) -> usize;

    fn write(&mut self, bytes: &mut [u8]) -> Result<usize>;

    fn read(&mut self, bytes: &mut [u8]) -> Result<usize>;

    /// Like `read`, but adds `f32`s to those in `sums`.
    fn add(&mut self, sums: &mut [u8]) -> Result<usize>;
}

fn cells(bytes: &mut [u8]) -> &[Cell<u8>] {
    Cell::from_mut(bytes).as_slice_of_cells()
}

/// A ring in shared memory each way, which one rank copies into while the other copies out.
pub(crate) struct Pipe<'a> {
    outgoing: End<'a>,
    incoming: End<'a>,
    chunk: usize,
}

/// One rank's end of a ring.
struct End<'a> {
    ring: &'a [Cell<u8>],
    own: Slot<'a>,
    other: Slot<'a>,
    /// How far this end may be ahead of the other.
    lead: usize,
    position: usize,
    /// How far it could go when it last looked at the other end.
    limit: usize,
}

impl<'a> Pipe<'a> {
    /// `capacity` is a power of two.
    pub(crate) fn new(rank: &Rank<'a>, capacity: usize, chunk: usize, rings: usize) -> Self {
        let memory = rank.slots(rings, capacity / 8);
        let mut ends = [0, 1].map(|writer| {
            // Slots with words lie apart, so that fetching one count does not fetch the other.
            let counts = rank.slots(2, 16);
            let lead = if writer == rank.number { capacity } else { 0 };
            let (own, other) = (counts[rank.number], counts[1 - rank.number]);
            End {
                ring: cast(memory[writer % rings].words),
                own,
                other,
                lead,
                position: 0,
                limit: 0,
            }
        });
        ends.rotate_left(rank.number);
        let [outgoing, incoming] = ends;
        Self { outgoing, incoming, chunk }
    }
}

impl End<'_> {
    /// Calls `transfer` with as much of the ring as is ready, up to `chunk`, and as much of `bytes`.
    #[inline]
    fn advance(
        &mut self,
        bytes: &mut [u8],
        chunk: usize,
        transfer: impl Fn(&[Cell<u8>], &[Cell<u8>]),
    ) -> Result<usize> {
        if self.position == self.limit {
            self.limit = self.other.count() + self.lead;
        }
        let ahead = &self.ring[self.position & (self.ring.len() - 1)..];
        let len = bytes.len().min(chunk).min(ahead.len()).min(self.limit - self.position);
        if len > 0 {
            transfer(&ahead[..len], &cells(bytes)[..len]);
            self.position += len;
            self.own.publish(self.position);
        }
        Ok(len)
    }
}

impl Wire for Pipe<'_> {
    fn depth(&self) -> usize {
        4 * self.chunk
    }

    fn batch(&self) -> usize {
        0
    }

    #[inline]
    fn write(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.outgoing.advance(bytes, self.chunk, |ring, bytes| copy(bytes, ring))
    }

    #[inline]
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.incoming.advance(bytes, self.chunk, copy)
    }

    #[inline]
    fn add(&mut self, sums: &mut [u8]) -> Result<usize> {
        self.incoming.advance(sums, self.chunk, |ring, sums| add(cast(ring), cast(sums)))
    }
}

/// A longer write is slower under BBR, which then paces it.
const PACKET_BYTES: usize = 65_000;

/// A socket that is polled.
pub(crate) struct Socket<'a> {
    stream: &'a TcpStream,
    terms: Vec<f32>,
}

impl<'a> Socket<'a> {
    pub(crate) fn new(stream: &'a TcpStream, chunk: usize) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, terms: vec![0.0; chunk / 4] })
    }
}

fn moved(result: io::Result<usize>) -> Result<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        result => Ok(result?),
    }
}

impl Wire for Socket<'_> {
    fn depth(&self) -> usize {
        2 * self.batch()
    }

    fn batch(&self) -> usize {
        size_of_val(&self.terms[..])
    }

    fn write(&mut self, bytes: &mut [u8]) -> Result<usize> {
        moved(self.stream.write(&bytes[..bytes.len().min(PACKET_BYTES)]))
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<usize> {
        moved(self.stream.read(bytes))
    }

    fn add(&mut self, sums: &mut [u8]) -> Result<usize> {
        let room = sums.len().min(self.batch());
        let terms = &mut bytemuck::cast_slice_mut(&mut self.terms)[..room];
        let mut len = moved(self.stream.read(terms))?;
        while !len.is_multiple_of(4) {
            len += moved(self.stream.read(&mut terms[len..]))?;
        }
        add(cast(cells(&mut terms[..len])), cast(cells(&mut sums[..len])));
        Ok(len)
    }
}
