//! How requests tell their set that they may have ended.
//!
//! Each place in a set's slab has a completion ticket in a `FuturesUnordered`, and the waker that resolves it. Making
//! one takes two allocations and some thirty atomic instructions, so a ticket that has not resolved stays for the next
//! request in that place. A late wake from an earlier one only has that request checked once more.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use rustc_hash::FxHashMap;

pub(super) struct Tickets {
    pending: FuturesUnordered<CompletionTicket>,
    /// By place, the waker of its ticket.
    wakers: Vec<Option<Waker>>,
    /// The places, by the addresses of those wakers.
    places: FxHashMap<usize, usize>,
    /// Raised when `pending` is worth polling, and the waker that raises it.
    news: (Arc<Signal>, Waker),
}

impl Tickets {
    pub(super) fn new() -> Self {
        let (pending, wakers, places) = Default::default();
        Self { pending, wakers, places, news: Signal::new() }
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    /// The waker that resolves a place's ticket, which is made if there is none.
    #[inline]
    pub(super) fn waker(&mut self, place: usize) -> &Waker {
        if self.wakers.len() <= place {
            self.wakers.resize(place + 1, None);
        }
        self.wakers[place].get_or_insert_with(|| {
            let (signal, waker) = Signal::new();
            self.places.insert(waker.data().addr(), place);
            self.pending.push(CompletionTicket { place, signal });
            // A ticket leaves its own waker only when it is polled.
            self.news.0.is_raised.store(true, Release);
            waker
        })
    }

    /// The place whose ticket a waker would resolve, if it is one of these.
    #[inline]
    pub(super) fn place_of(&self, waker: &Waker) -> Option<usize> {
        self.places.get(&waker.data().addr()).copied()
    }

    /// Has `waker` woken once [`gather`](Self::gather) may have more to report. Call that afterwards.
    pub(super) fn register(&self, waker: &Waker) {
        self.news.0.waker.register(waker);
    }

    /// Reports the place of each ticket that has resolved.
    #[inline]
    pub(super) fn gather(&mut self, mut report: impl FnMut(usize)) {
        let (news, waker) = &self.news;
        for pass in (0..).take_while(|_| news.is_raised() && news.is_raised.swap(false, AcqRel)) {
            if pass >= 2 {
                // A thread that is half way through a wake keeps this going, and may need the core to finish.
                std::thread::yield_now();
            }
            let mut context = Context::from_waker(waker);
            while let Poll::Ready(Some(place)) = self.pending.poll_next_unpin(&mut context) {
                self.wakers[place].take().map(|spent| self.places.remove(&spent.data().addr()));
                report(place);
            }
        }
    }
}

/// Resolves to its place once its signal is raised.
struct CompletionTicket {
    place: usize,
    signal: Arc<Signal>,
}

impl Future for CompletionTicket {
    type Output = usize;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<usize> {
        if !self.signal.is_raised() {
            self.signal.waker.register(context.waker());
        }
        if self.signal.is_raised() { Poll::Ready(self.place) } else { Poll::Pending }
    }
}

/// A waker that remembers having been woken, and passes that on.
#[derive(Default)]
struct Signal {
    is_raised: AtomicBool,
    waker: AtomicWaker,
}

impl Signal {
    fn new() -> (Arc<Self>, Waker) {
        let signal = Arc::<Self>::default();
        (Arc::clone(&signal), signal.into())
    }

    #[inline]
    fn is_raised(&self) -> bool {
        // Acquire: pairs with the release in `wake_by_ref`.
        self.is_raised.load(Acquire)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_raised.store(true, Release);
        self.waker.wake();
    }
}
