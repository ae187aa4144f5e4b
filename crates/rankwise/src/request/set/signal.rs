//! How a request tells its set that it may have ended.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

use super::Key;

/// Resolves to a request's key, and to the address of the waker that was made with it, once that is woken.
#[derive(Debug)]
pub(super) struct CompletionTicket {
    key: Key,
    address: usize,
    signal: Arc<Signal>,
}

#[derive(Debug, Default)]
struct Signal {
    is_raised: AtomicBool,
    ticket: AtomicWaker,
}

impl CompletionTicket {
    pub(super) fn new(key: Key) -> (Self, Waker) {
        let signal = Arc::<Signal>::default();
        let waker = Waker::from(Arc::clone(&signal));
        (Self { key, address: waker.data().addr(), signal }, waker)
    }
}

impl Future for CompletionTicket {
    type Output = (Key, usize);

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // Acquire: pairs with the release in `wake_by_ref`.
        let is_raised = || self.signal.is_raised.load(Acquire);
        if !is_raised() {
            self.signal.ticket.register(context.waker());
        }
        if is_raised() { Poll::Ready((self.key, self.address)) } else { Poll::Pending }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_raised.store(true, Release);
        self.ticket.wake();
    }
}
