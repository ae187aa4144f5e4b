//! Many requests, and whichever of them end first.

mod tickets;
mod tracker;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use tokio::task::coop;

use self::tracker::Tracker;
use super::{Persistent, Request};
use crate::{Error, Result};

/// Names a request in its [`RequestSet`]. A set never gives the same key twice, and its keys sort in the order of
/// insertion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    serial: u64,
    index: usize,
}

/// What [`RequestSet::test_any`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tested<T> {
    /// No request is active.
    NoneActive,
    /// Some are active, and none has ended.
    Pending,
    /// This one has ended, with this result.
    Ready(Key, T),
}

/// A set of requests that selects over a `FuturesUnordered`.
///
/// | call | nothing active | active, none ready | some ready |
/// |---|---|---|---|
/// | [`test_some`](Self::test_some) | `None` | an empty batch | every ready one |
/// | [`wait_some`](Self::wait_some) | `None` | waits | every ready one |
/// | [`test_any`](Self::test_any) | `NoneActive` | `Pending` | the one ready for longest |
/// | [`wait_any`](Self::wait_any), or `next` | `None` | waits | the one ready for longest |
/// | [`test_all`](Self::test_all) | an empty batch | `None` | every result, once all are ready |
/// | [`wait_all`](Self::wait_all) | an empty batch | waits | every result, once all are ready |
///
/// Each request gives its own result, so one failure hides nothing. It then leaves the set, unless it is
/// [persistent](Persistent): that stays under its key, and is skipped until it is started again. The test calls make
/// progress and never wait, and the cost of any call follows what has ended, not the size of the set. For requests of
/// different kinds, use [`AnyRequest`](super::AnyRequest).
///
/// ```
/// # rankwise::__private::example(4, async |world| {
/// if world.rank() == 0 {
///     let mut replies: rankwise::RequestSet<_> = (1..4).map(|rank| world.recv::<usize>(rank, 0)).collect();
///     let mut total = 0;
///     while let Some(batch) = replies.wait_some().await {
///         for (_key, reply) in batch {
///             total += reply?[0];
///         }
///     }
///     assert_eq!(total, 1 + 2 + 3);
/// } else {
///     world.send(0, 0, world.rank()).await?;
/// }
/// # Ok(()) });
/// ```
///
/// # Cancel safety
///
/// The waits take results only as they return, so dropping one loses nothing. Dropping the set drops its requests.
pub struct RequestSet<R>(Tracker<R>);

impl<R: Request> RequestSet<R> {
    /// An empty set.
    pub fn new() -> Self {
        Self(Tracker::new())
    }

    /// How many requests it holds, the inactive ones included.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys of its requests, in no particular order.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.keys()
    }

    /// Adds a request.
    pub fn insert(&mut self, request: R) -> Key {
        self.0.insert(request)
    }

    /// A request, unless it has left the set.
    pub fn get(&self, key: Key) -> Option<&R> {
        self.0.get(key)
    }

    /// A request, unless it has left the set.
    pub fn get_mut(&mut self, key: Key) -> Option<&mut R> {
        self.0.get_mut(key)
    }

    /// Takes a request out, as it is: it can be awaited, abandoned or dropped.
    pub fn remove(&mut self, key: Key) -> Option<R> {
        self.0.remove(key)
    }

    /// Takes every request out, in the order of insertion.
    pub fn drain(&mut self) -> impl Iterator<Item = (Key, R)> + use<R> {
        let requests =
            self.sorted_keys().into_iter().filter_map(|key| Some((key, self.remove(key)?)));
        requests.collect::<Vec<_>>().into_iter()
    }

    /// [Cancels](Request::cancel) a request, which stays in the set to give its result.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownKey`] if it has left the set.
    pub fn cancel(&mut self, key: Key) -> Result<()> {
        self.get_mut(key).map(R::cancel).ok_or(Error::UnknownKey)
    }

    /// The results of every request that has ended, or `None` if none is active.
    pub fn test_some(&mut self) -> Option<Vec<(Key, R::Output)>> {
        self.0.test();
        (self.0.has_pending() || self.0.has_ready()).then(|| self.take_ready())
    }

    /// The result of one request that has ended. None starves.
    pub fn test_any(&mut self) -> Tested<R::Output> {
        self.0.test();
        match self.0.take() {
            Some((key, output)) => Tested::Ready(key, output),
            None if self.0.has_pending() => Tested::Pending,
            None => Tested::NoneActive,
        }
    }

    /// The results of all the active requests, in the order of insertion, if all have ended. Otherwise it takes none.
    pub fn test_all(&mut self) -> Option<Vec<(Key, R::Output)>> {
        self.0.test();
        (!self.0.has_pending()).then(|| self.take_in_order())
    }

    /// Waits until a request has ended, and gives the results of all that have. It is `None` if none is active.
    ///
    /// ```
    /// # rankwise::__private::example(1, async |world| {
    /// let mut replies: rankwise::RequestSet<_> = (0..3).map(|tag| world.recv::<u8>(0, tag)).collect();
    /// world.send(0, 1, 9_u8).await?;
    /// let batch = replies.wait_some().await.expect("three are active");
    /// assert_eq!((batch.len(), replies.len()), (1, 2));
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the wait loses nothing.
    pub async fn wait_some(&mut self) -> Option<Vec<(Key, R::Output)>> {
        poll_fn(|context| self.poll(context, has_any)).await;
        self.0.has_ready().then(|| self.take_ready())
    }

    /// Waits until a request has ended, and gives its result. It is `None` if none is active. None starves.
    ///
    /// ```
    /// # rankwise::__private::example(1, async |world| {
    /// let mut set = rankwise::RequestSet::new();
    /// set.insert(world.recv::<u8>(0, 1));
    /// let second = set.insert(world.recv::<u8>(0, 2));
    /// world.send(0, 2, 0_u8).await?;
    /// assert!(matches!(set.wait_any().await, Some((key, Ok(_))) if key == second));
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the wait loses nothing.
    pub async fn wait_any(&mut self) -> Option<(Key, R::Output)> {
        futures_util::StreamExt::next(self).await
    }

    /// Waits until every active request has ended, and gives their results in the order of insertion.
    ///
    /// ```
    /// # rankwise::__private::example(1, async |world| {
    /// let mut sends: rankwise::RequestSet<_> = (0..3).map(|tag| world.send(0, tag, tag)).collect();
    /// for (_key, result) in sends.wait_all().await {
    ///     result?;
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the wait loses nothing: the requests that had ended stay in the set, with their results.
    pub async fn wait_all(&mut self) -> Vec<(Key, R::Output)> {
        poll_fn(|context| self.poll(context, |tracker| !tracker.has_pending())).await;
        self.take_in_order()
    }

    fn poll(&mut self, context: &mut Context<'_>, is_enough: fn(&Tracker<R>) -> bool) -> Poll<()> {
        let budget = ready!(coop::poll_proceed(context));
        ready!(self.0.poll_until(context, is_enough));
        budget.made_progress();
        Poll::Ready(())
    }

    fn take_ready(&mut self) -> Vec<(Key, R::Output)> {
        std::iter::from_fn(|| self.0.take()).collect()
    }

    fn take_in_order(&mut self) -> Vec<(Key, R::Output)> {
        let mut results = self.take_ready();
        results.sort_unstable_by_key(|(key, _)| *key);
        results
    }

    fn sorted_keys(&self) -> Vec<Key> {
        let mut keys: Vec<_> = self.keys().collect();
        keys.sort_unstable();
        keys
    }
}

fn has_any<R: Request>(tracker: &Tracker<R>) -> bool {
    tracker.has_ready() || !tracker.has_pending()
}

impl<R: Request + Persistent> RequestSet<R> {
    /// Starts one persistent request.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownKey`] if it has left the set, and [`Error::Active`] if it is active.
    pub fn start(&mut self, key: Key) -> Result<()> {
        self.get_mut(key).ok_or(Error::UnknownKey)?.start()
    }

    /// Starts every persistent request, in the order of insertion.
    ///
    /// # Errors
    ///
    /// [`Error::Active`] if any of them is active. Then none is started.
    pub fn start_all(&mut self) -> Result<()> {
        let mut keys = self.sorted_keys();
        keys.retain(|&key| self.get(key).is_some_and(R::is_persistent));
        keys.iter().filter_map(|&key| self.get(key)).try_for_each(R::check_startable)?;
        keys.into_iter().try_for_each(|key| self.start(key))
    }
}

/// The same as calling [`wait_any`](RequestSet::wait_any) again and again. It goes on after its end if more requests are
/// inserted or started.
impl<R: Request> Stream for RequestSet<R> {
    type Item = (Key, R::Output);

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let set = self.get_mut();
        set.poll(context, has_any).map(|()| set.0.take())
    }
}

impl<R: Request> Default for RequestSet<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: Request> Extend<R> for RequestSet<R> {
    fn extend<I: IntoIterator<Item = R>>(&mut self, requests: I) {
        for request in requests {
            self.insert(request);
        }
    }
}

impl<R: Request> FromIterator<R> for RequestSet<R> {
    fn from_iter<I: IntoIterator<Item = R>>(requests: I) -> Self {
        let mut set = Self::new();
        set.extend(requests);
        set
    }
}

impl<R: Request> std::fmt::Debug for RequestSet<R> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("RequestSet").field("len", &self.len()).finish_non_exhaustive()
    }
}
