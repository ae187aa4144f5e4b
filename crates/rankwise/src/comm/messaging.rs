//! Point-to-point operations.

use rankwise_memory::{Destination, Element, Payload};

use crate::request::{
    Incoming, PersistentRecv, PersistentSend, Probe, Recv, RecvInto, SendRecv, Sending,
};
use crate::{Comm, Peer, Result, Source, Status};

impl Comm {
    /// Sends a message.
    ///
    /// The send completes once the message is on its way, which needs no receive until the receiver holds as many
    /// unreceived bytes from this rank as `unexpected_limit` allows. From then on it completes when it is matched. It
    /// hands back a `Vec` or a boxed slice for reuse. A slice is copied before this returns, and a buffer from the shared
    /// pool reaches a rank on this host with no copy at all.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     let mut samples = world.send(1, 0, vec![0.5_f64; 100]).await?;
    ///     samples.fill(1.5);
    ///     world.send(1, 0, samples).await?;
    /// } else {
    ///     assert_eq!(world.recv::<f64>(0, 0).await?[99], 0.5);
    ///     assert_eq!(world.recv::<f64>(0, 0).await?[99], 1.5);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no such rank or it is gone, the tag is [`ANY_TAG`](crate::ANY_TAG), `pending_send_limit` sends are
    /// pending, or the runtime has shut down. The error holds the payload.
    ///
    /// # Cancel safety
    ///
    /// A send that is dropped is delivered all the same. [`cancel`](crate::Request::cancel) takes it back if it still can.
    #[inline]
    pub fn send<P: Payload>(
        &self,
        destination: impl Into<Peer>,
        tag: u64,
        payload: P,
    ) -> Sending<P::Owned> {
        Sending::post(self, self.label(destination.into(), tag, P::Element::TYPE), payload, false)
    }

    /// Like [`send`](Self::send), but completes only once a receive has matched the message.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     world.send_sync(1, 0, 42_u32).await?; // so rank 1 has come this far
    /// } else {
    ///     assert_eq!(*world.recv::<u32>(0, 0).await?, [42]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), and [`Unmatched`](crate::Error::Unmatched) if the receiver drops the communicator.
    ///
    /// # Cancel safety
    ///
    /// As for [`send`](Self::send).
    pub fn send_sync<P: Payload>(
        &self,
        destination: impl Into<Peer>,
        tag: u64,
        payload: P,
    ) -> Sending<P::Owned> {
        Sending::post(self, self.label(destination.into(), tag, P::Element::TYPE), payload, true)
    }

    /// Receives a message of any length. [`Source::Any`] and [`ANY_TAG`](crate::ANY_TAG) are wildcards, and any message
    /// can be received as `u8`.
    ///
    /// ```
    /// use rankwise::{ANY_TAG, Source};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     world.send(1, 5, [1_i32, 2, 3]).await?;
    /// } else {
    ///     let message = world.recv::<i32>(Source::Any, ANY_TAG).await?;
    ///     assert_eq!((message.source().rank(), message.tag()), (Some(0), 5));
    ///     assert_eq!(*message, [1, 2, 3]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// - [`WrongType`](crate::Error::WrongType), with the message, if it holds other elements.
    /// - [`NoRoom`](crate::Error::NoRoom) if there is no memory for the message, which is left for the next receive.
    /// - [`RankGone`](crate::Error::RankGone) if the source has gone and left no such message. A wildcard fails only
    ///   when every other rank has gone.
    /// - If there is no such rank, or the runtime has shut down.
    ///
    /// # Cancel safety
    ///
    /// Dropping a receive loses nothing: a message that it had matched is offered again, at its place among those not
    /// yet received. To discard the message instead, [`abandon`](Recv::abandon) the receive.
    #[inline(always)]
    pub fn recv<T: Element>(&self, source: impl Into<Source>, tag: u64) -> Recv<T> {
        Recv::post(self, source.into(), tag)
    }

    /// Receives a message into the start of a buffer, and hands the buffer back with the message's [`Status`].
    ///
    /// To receive into part of a [`Buffer`](crate::Buffer), split that part off:
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     world.send(1, 0, [7_u16, 8]).await?;
    /// } else {
    ///     let (edge, mut interior) = rankwise::Buffer::<u16>::zeroed(5)?.split_at(2);
    ///     let arriving = world.recv_into(0, 0, edge);
    ///     interior.fill(1);
    ///     let (mut whole, status) = arriving.await?;
    ///     whole.try_join(interior).expect("they were one");
    ///     assert_eq!((status.len, &*whole), (2, &[7, 8, 1, 1, 1][..]));
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv), and [`Truncated`](crate::Error::Truncated), with the message, if it is longer than
    /// the buffer. The error holds the buffer, which may be partly overwritten if a sender died.
    ///
    /// # Cancel safety
    ///
    /// As for [`recv`](Self::recv), but the buffer is dropped too. To have it back, [`cancel`](crate::Request::cancel)
    /// the receive and await it.
    #[inline]
    pub fn recv_into<B: Destination>(
        &self,
        source: impl Into<Source>,
        tag: u64,
        buffer: B,
    ) -> RecvInto<B> {
        RecvInto::post(self, source.into(), tag, Box::new(buffer))
    }

    /// Sends one message and receives another with the same tag and element type, in a way that cannot deadlock.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    /// let (message, ()) = world.send_recv(next, previous, 0, rank).await?;
    /// assert_eq!(*message, [previous]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Whichever of the two failed. If it was the send, the receive is dropped and so loses nothing.
    ///
    /// # Cancel safety
    ///
    /// The send is delivered all the same, and the receive loses nothing.
    pub fn send_recv<P: Payload>(
        &self,
        destination: impl Into<Peer>,
        source: impl Into<Source>,
        tag: u64,
        payload: P,
    ) -> SendRecv<P::Owned> {
        let receive = self.recv(source, tag);
        SendRecv::new(self.send(destination, tag, payload), receive)
    }

    /// Waits until there is a message that a receive posted then would take, and describes it. Its length is in bytes.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     world.send(1, 3, [0_u32; 10]).await?;
    /// } else {
    ///     let status = world.probe(0, rankwise::ANY_TAG).await?;
    ///     assert_eq!((status.tag, status.len), (3, 40));
    ///     world.recv::<u32>(status.source, status.tag).await?;
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv), but for the element type.
    ///
    /// # Cancel safety
    ///
    /// A probe takes nothing, so dropping it loses nothing.
    pub fn probe(&self, source: impl Into<Source>, tag: u64) -> Probe {
        Probe::post(self, source.into(), tag)
    }

    /// Like [`probe`](Self::probe), but makes progress once and never waits.
    ///
    /// # Errors
    ///
    /// As for [`probe`](Self::probe).
    pub fn try_probe(&self, source: impl Into<Source>, tag: u64) -> Result<Option<Status>> {
        let Some(pattern) = self.pattern(source.into(), tag)? else {
            return Ok(Some(Status::null(tag)));
        };
        let arrival =
            self.engine().peek(pattern, self.group()).map_err(|failure| self.error(failure))?;
        Ok(arrival.map(|arrival| Status::of::<u8>(self, &arrival)))
    }

    /// The messages from a source, as a `Stream`. It ends once no sender is left; if one has not left in good order, an
    /// error comes first.
    ///
    /// ```
    /// use futures::StreamExt;
    ///
    /// # rankwise::__private::example(3, async |world| {
    /// if world.rank() == 0 {
    ///     let mut reports = world.incoming::<usize>(rankwise::Source::Any, 0);
    ///     let mut total = 0;
    ///     while let Some(report) = reports.next().await {
    ///         total += report?[0];
    ///     }
    ///     assert_eq!(total, 1 + 2);
    /// } else {
    ///     world.send(0, 0, world.rank()).await?;
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the stream, or a call of `next`, loses nothing.
    pub fn incoming<T: Element>(&self, source: impl Into<Source>, tag: u64) -> Incoming<T> {
        Incoming::new(self.clone(), source.into(), tag)
    }

    /// Makes a send that can be [started](crate::request::Persistent::start) again and again. It is inactive until then.
    ///
    /// ```
    /// use rankwise::request::start_all;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let other = 1 - world.rank();
    /// let mut send = world.persistent_send(other, 0, vec![0_u64; 8]);
    /// let mut recv = world.persistent_recv(other, 0, vec![0_u64; 8]);
    /// for step in 0..3 {
    ///     send.buffer_mut()?.fill(step);
    ///     start_all([&mut recv, &mut send])?;
    ///     (&mut send).await?;
    ///     (&mut recv).await?;
    ///     assert_eq!(recv.buffer()?[7], step);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Giving up a wait for `&mut send` loses nothing. A started send that is dropped is delivered all the same.
    pub fn persistent_send<B>(
        &self,
        destination: impl Into<Peer>,
        tag: u64,
        buffer: B,
    ) -> PersistentSend<B>
    where
        B: Payload + Send + Unpin + 'static,
    {
        PersistentSend::new(self.clone(), destination.into(), tag, buffer)
    }

    /// Makes a receive that can be [started](crate::request::Persistent::start) again and again. It is inactive until
    /// then.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(1, async |world| {
    /// let mut recv = world.persistent_recv(0, 0, [0_u32; 2]);
    /// for step in 0..3 {
    ///     recv.start()?;
    ///     world.send(0, 0, [step, step]).await?;
    ///     (&mut recv).await?;
    ///     assert_eq!(*recv.buffer()?, [step, step]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Giving up a wait for `&mut recv` loses nothing. Dropping a started receive is as for [`recv_into`](Self::recv_into).
    pub fn persistent_recv<B: Destination>(
        &self,
        source: impl Into<Source>,
        tag: u64,
        buffer: B,
    ) -> PersistentRecv<B> {
        PersistentRecv::new(self.clone(), source.into(), tag, buffer)
    }
}
