//! The end of a transfer that is a receive into a device.
//!
//! Until its result is taken, the message stays where dropping the receive offers it again. One that
//! has been copied to the device by then is copied back to the host.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};

use futures_util::FutureExt;
use parking_lot::Mutex;
use rankwise_memory::{Buffer, DeviceError, DeviceMemory, DeviceSpan, ElementType, copy};
use rankwise_proto::Pattern;
use rankwise_proto::endpoint::{Arrival, Failure, Token};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::courier::{Source, spawn};
use super::device::staging;
use super::fetch::Order;
use super::strand::{Ask, STAGED_PIECE, Strand, pieces, pipeline};
use super::{Fetch, Readiness, device_error};
use crate::engine::{Body, Outcome, SHORTEST_LOAN, Stored, is_compatible};
use crate::request::{Effort, Ticket};
use crate::runtime::warn;
use crate::{Comm, Error, Message, Result};

/// The blocks of a peer that are mapped here.
#[derive(Default)]
pub(super) struct Imports {
    /// By device and handle.
    blocks: tokio::sync::Mutex<FxHashMap<(u64, Vec<u8>), DeviceSpan>>,
    /// Set once a block could not be mapped. Everything from that peer is staged from then on.
    refusal: OnceLock<()>,
}

/// A receive's hold on its place and its message, shared by the request and its task.
#[derive(Clone)]
pub(crate) struct Claim(Arc<Mutex<Held>>);

enum Held {
    Posted(Ticket, Token),
    /// A message from the host's memory.
    Arrived(Comm, Arrival, Stored),
    Nothing,
}

impl Claim {
    pub(crate) fn cancel(&self) {
        if let Held::Posted(ticket, _) = &*self.0.lock() {
            ticket.cancel();
        }
    }

    /// Has the message discarded whenever it comes.
    pub(crate) fn abandon(&self) {
        if let Held::Posted(mut ticket, _) = self.take() {
            ticket.abandon();
        }
    }

    /// Gives up the place, and offers the message again.
    pub(crate) fn release(&self) {
        if let Held::Arrived(comm, arrival, stored) = self.take() {
            comm.engine().restore(arrival, Body::Stored(stored));
        }
    }

    fn rest(&self) {
        if let Held::Posted(ticket, _) = &*self.0.lock() {
            ticket.rest();
        }
    }

    fn take(&self) -> Held {
        let held = std::mem::replace(&mut *self.0.lock(), Held::Nothing);
        if let Held::Posted(ticket, token) = &held {
            ticket.comm.engine().unclaim(*token);
        }
        held
    }

    /// Waits for the receive to end with a message in the host's memory.
    async fn message(&self) -> Result<(Arrival, Stored)> {
        poll_fn(|context| {
            let mut held = self.0.lock();
            let Held::Posted(ticket, token) = &mut *held else {
                return Poll::Ready(Err(Error::Cancelled));
            };
            ready!(ticket.poll_ending(context, Effort::Drive));
            ticket.comm.engine().unclaim(*token);
            let (outcome, comm) = (ticket.take().outcome, ticket.comm.clone());
            *held = Held::Nothing;
            Poll::Ready(match outcome {
                Outcome::Received(arrival, body) => {
                    let stored = body.into_stored(arrival.length);
                    *held = Held::Arrived(comm, arrival, stored.clone());
                    Ok((arrival, stored))
                }
                Outcome::Failed(failure) => Err(comm.error(failure)),
                _ => unreachable!("a receive ends as a receive"),
            })
        })
        .await
    }
}

/// A receive into a device. It is posted, and has to be [run](Self::run).
pub(crate) struct Incoming {
    comm: Comm,
    claim: Claim,
    fetches: UnboundedReceiver<Fetch>,
    element: ElementType,
    device: Arc<dyn DeviceMemory>,
    /// `None` to allocate as much as the message needs.
    room: Option<DeviceSpan>,
    ready: Readiness,
}

/// Which end a piece failed at.
enum Mishap {
    Sender(Failure),
    Device(DeviceError),
}

impl From<Failure> for Mishap {
    fn from(failure: Failure) -> Self {
        Self::Sender(failure)
    }
}

impl From<DeviceError> for Mishap {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

impl Incoming {
    pub(crate) fn post(
        comm: &Comm,
        pattern: Pattern,
        element: ElementType,
        device: Arc<dyn DeviceMemory>,
        room: Option<DeviceSpan>,
        ready: Readiness,
    ) -> Self {
        let (claimant, fetches) = unbounded_channel();
        let token = comm.engine().claim((pattern, element.id()), comm.group(), claimant);
        let claim = Claim(Arc::new(Mutex::new(Held::Posted(Ticket::new(comm, token), token))));
        Self { comm: comm.clone(), claim, fetches, element, device, room, ready }
    }

    pub(crate) fn claim(&self) -> Claim {
        self.claim.clone()
    }

    /// Brings the message to the device. If that fails for a reason of this rank's, the message is
    /// offered again.
    pub(crate) async fn run(mut self) -> Result<Landed> {
        let landed = self.land().await;
        if landed.is_err() {
            self.claim.release();
        }
        landed
    }

    async fn land(&mut self) -> Result<Landed> {
        loop {
            let fetch = tokio::select! {
                biased;
                fetch = self.fetches.recv() => fetch,
                message = self.claim.message() => return self.upload(message?).await,
            };
            // With no fetch, the receive has been dropped.
            let Some(fetch) = fetch else { return Err(Error::Cancelled) };
            self.claim.rest();
            let arrival = fetch.order().message.arrival;
            if !self.is_of_element(&arrival) || !self.has_room(&arrival) {
                // It comes by the host, for the error to carry.
                continue;
            }
            let span = self.prepare(arrival.length).await?;
            match self.pull(fetch.order(), &span).await {
                Ok(()) => {
                    let order = fetch.into_order();
                    order.engine.dismiss(&order.message);
                    let only_copy = Some(OnlyCopy {
                        order,
                        device: Arc::clone(&self.device),
                        span: span.clone(),
                    });
                    return Ok(Landed { arrival, span, claim: self.claim(), only_copy });
                }
                Err(Mishap::Sender(failure)) => fetch.into_order().conclude(Err(failure)),
                Err(Mishap::Device(error)) => return Err(device_error(error)),
            }
        }
    }

    fn is_of_element(&self, arrival: &Arrival) -> bool {
        is_compatible(arrival.envelope.element, self.element.id())
            && arrival.length.is_multiple_of(self.element.size())
    }

    fn has_room(&self, arrival: &Arrival) -> bool {
        self.room.as_ref().is_none_or(|room| arrival.length <= room.len())
    }

    /// Where a message goes, once that may be written.
    async fn prepare(&self, length: usize) -> Result<DeviceSpan> {
        self.ready.clone().await?;
        match &self.room {
            Some(room) => Ok(room.slice(0..length)),
            None => self.device.allocate(length).await.map_err(device_error),
        }
    }

    async fn upload(&self, (arrival, stored): (Arrival, Stored)) -> Result<Landed> {
        if !self.is_of_element(&arrival) || !self.has_room(&arrival) {
            self.claim.take();
            return Err(self.misfit(&arrival, stored));
        }
        let (span, bytes) = (&self.prepare(arrival.length).await?, stored.bytes(arrival.length));
        let steps = pieces(0..bytes.len(), STAGED_PIECE).map(|piece| async move {
            let mut staged = staging(&*self.device, piece.len()).await?;
            copy::over(&mut staged, &bytes[piece.clone()]);
            self.device.copy_in(staged.freeze(), span.slice(piece)).await
        });
        pipeline(steps).boxed().await.map_err(device_error)?;
        self.comm.engine().courier.traffic.lock().staged += arrival.length as u64;
        Ok(Landed { arrival, span: span.clone(), claim: self.claim(), only_copy: None })
    }

    fn misfit(&self, arrival: &Arrival, stored: Stored) -> Error {
        let (source, size) = (self.comm.sender(arrival), self.element.size());
        let message = Box::new(Message::new(source, arrival.envelope.tag, arrival.length, stored));
        match &self.room {
            Some(room) if self.is_of_element(arrival) => Error::Truncated {
                len: arrival.length / size,
                capacity: room.len() / size,
                message,
            },
            _ => {
                let sent = self.comm.engine().element_name(arrival.envelope.element);
                Error::WrongType { wanted: self.element.name(), sent, message }
            }
        }
    }

    async fn pull(&self, order: &Order, span: &DeviceSpan) -> Result<(), Mishap> {
        order.strand(0).await_payload().await?;
        let (directory, peer) = (&order.engine.directory, order.message.arrival.source);
        let source = &*order.engine.source(peer);
        let maps = span.len() >= SHORTEST_LOAN
            && directory.host(peer) == directory.host(directory.me)
            && source.imports.refusal.get().is_none();
        let size = if maps { self.device.export_size() } else { STAGED_PIECE };
        let steps = pieces(0..span.len(), size).enumerate().map(|(index, piece)| async move {
            let (_turn, strand) = (source.turns.acquire().await, order.strand(index));
            if !maps || !self.pull_mapped(&strand, source, span, piece.clone()).await? {
                for piece in pieces(piece, STAGED_PIECE) {
                    self.pull_staged(&strand, span, piece).await?;
                }
            }
            Ok(())
        });
        pipeline(steps).boxed().await.map(drop)
    }

    async fn pull_staged(
        &self,
        strand: &Strand<'_>,
        span: &DeviceSpan,
        piece: Range<usize>,
    ) -> Result<(), Mishap> {
        let length = piece.len();
        let staged = strand.pull(piece.start, staging(&*self.device, length).await?).await?;
        self.device.copy_in(staged.freeze(), span.slice(piece)).await?;
        strand.engine.courier.traffic.lock().staged += length as u64;
        Ok(())
    }

    /// Copies a piece from the sender's device, and returns whether the two could share memory for it.
    async fn pull_mapped(
        &self,
        strand: &Strand<'_>,
        source: &Source,
        span: &DeviceSpan,
        piece: Range<usize>,
    ) -> Result<bool, Mishap> {
        let handle = strand.ask(Ask::Export(piece.clone())).await?;
        if handle.is_empty() {
            return Ok(false);
        }
        let length = piece.len();
        let copied = match self.import(&source.imports, handle).await {
            Ok(block) => Some(self.device.copy_within(block, span.slice(piece)).await),
            Err(error) => {
                let peer = strand.peer;
                let complaint = format!(
                    "messages from the GPU of rank {peer} are staged through the host: {error}"
                );
                source.imports.refusal.get_or_init(|| warn(complaint));
                None
            }
        };
        strand.say(Vec::new()).await?;
        let is_copied = copied.transpose()?.is_some();
        strand.engine.courier.traffic.lock().mapped += if is_copied { length as u64 } else { 0 };
        Ok(is_copied)
    }

    async fn import(&self, imports: &Imports, handle: Vec<u8>) -> Result<DeviceSpan, DeviceError> {
        let (mut blocks, key) = (imports.blocks.lock().await, (self.device.id(), handle));
        if let Some(block) = blocks.get(&key) {
            return Ok(block.clone());
        }
        let block = self.device.import(&key.1).await?;
        Ok(blocks.entry(key).or_insert(block).clone())
    }
}

/// A message that is on the device, and has not been handed to the user.
pub(crate) struct Landed {
    arrival: Arrival,
    span: DeviceSpan,
    claim: Claim,
    only_copy: Option<OnlyCopy>,
}

impl Landed {
    /// Ends the receive, after which the message is never offered again.
    pub(crate) fn accept(mut self) -> (Arrival, DeviceSpan) {
        let held = self.claim.take();
        if let Some(OnlyCopy { order, .. }) = self.only_copy.take() {
            order.engine.fetched(order.message, Ok(Body::Stored(Stored::copy(&[]))));
        }
        if let Held::Posted(mut ticket, _) = held {
            ticket.take();
        }
        (self.arrival, self.span.clone())
    }
}

impl Drop for Landed {
    fn drop(&mut self) {
        if let Some(copy) = self.only_copy.take() {
            spawn(async move {
                let outcome = copy.download().await;
                copy.order.engine.fetched(copy.order.message, outcome.map(Body::Pooled));
            });
        }
    }
}

/// A message that its sender has let go of, and that the engine takes to be still arriving.
struct OnlyCopy {
    order: Order,
    device: Arc<dyn DeviceMemory>,
    span: DeviceSpan,
}

impl OnlyCopy {
    async fn download(&self) -> Result<Buffer<u8>, Failure> {
        let mut whole = self.order.room()?;
        let parts = pieces(0..whole.len(), STAGED_PIECE).zip(whole.chunks_mut(STAGED_PIECE));
        let steps = parts.map(|(piece, part)| async move {
            let room = staging(&*self.device, part.len()).await?;
            part.copy_from_slice(&self.device.copy_out(self.span.slice(piece), room).await?);
            Ok::<_, DeviceError>(())
        });
        if let Err(error) = pipeline(steps).boxed().await {
            warn(format_args!("the message of a dropped receive is lost on its GPU: {error}"));
            return Err(Failure::Unreadable(self.order.engine.directory.me));
        }
        Ok(whole)
    }
}
