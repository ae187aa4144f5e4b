//! The registered hooks, and how they are called.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{Context, Hook, HookError, HookResult};
use crate::Runtime;
use crate::error::panic_message;
use crate::runtime::warn;

/// Names one registration of a [`Hook`], for [`Runtime::deregister_hook`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HookId(u64);

/// What becomes of a round of calls when a hook fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnFailure {
    Stop,
    /// The first failure is returned, and the others are logged.
    Continue,
}

/// Calls the method of that name on every hook.
macro_rules! call_hooks {
    ($runtime:expr, $on_failure:expr, $point:ident($($detail:ident),*)) => {
        $runtime.inner.plan.hooks.call(
            $runtime,
            stringify!($point),
            $on_failure,
            ($($detail,)*),
            |hook, context, &($($detail,)*)| hook.$point(context, $($detail),*),
        )
    };
}
pub(crate) use call_hooks;

#[derive(Default)]
pub(crate) struct HookList {
    /// In the order of registration.
    hooks: Mutex<Vec<(HookId, Arc<Registered>)>>,
}

type Method<T> = for<'a> fn(&'a dyn Hook, &'a Context<'a>, &'a T) -> BoxFuture<'a, HookResult>;

/// A method with its arguments, whose types are hidden so that one loop serves all methods.
trait Call: Send + Sync {
    fn make<'a>(
        &'a self,
        hook: &'a dyn Hook,
        context: &'a Context<'a>,
    ) -> BoxFuture<'a, HookResult>;
}

impl<T: Send + Sync> Call for (Method<T>, T) {
    fn make<'a>(
        &'a self,
        hook: &'a dyn Hook,
        context: &'a Context<'a>,
    ) -> BoxFuture<'a, HookResult> {
        self.0(hook, context, &self.1)
    }
}

struct Registered {
    /// Asked once, so that reporting a failure runs no more of the hook's code.
    name: String,
    hook: Box<dyn Hook>,
}

impl HookList {
    pub(crate) fn register(&self, hook: Box<dyn Hook>) -> HookId {
        // Shared by all lists, so that an id never names a hook of another runtime.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = HookId(NEXT.fetch_add(1, Ordering::Relaxed));
        let registered = Arc::new(Registered { name: hook.name().to_owned(), hook });
        self.hooks.lock().push((id, registered));
        id
    }

    pub(crate) fn deregister(&self, id: HookId) -> bool {
        // Bound, so that the hook's `Drop` runs after the lock is released.
        let removed = self.hooks.lock().extract_if(.., |(known, _)| *known == id).next();
        removed.is_some()
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn is_empty(&self) -> bool {
        self.hooks.lock().is_empty()
    }

    /// The hooks that are registered now, less those that are deregistered before their turn.
    fn round(&self) -> impl Iterator<Item = (HookId, Arc<Registered>)> {
        let ids: Vec<_> = self.hooks.lock().iter().map(|&(id, _)| id).collect();
        ids.into_iter()
            .filter_map(|id| self.hooks.lock().iter().find(|(known, _)| *known == id).cloned())
    }

    /// Calls the async method `point` of each hook.
    ///
    /// `detail` is passed through because a closure cannot lend what it captures to its future.
    pub(crate) fn call<'a, T: Send + Sync + 'a>(
        &'a self,
        runtime: &'a Runtime,
        point: &'static str,
        on_failure: OnFailure,
        detail: T,
        method: Method<T>,
    ) -> BoxFuture<'a, Result<(), HookError>> {
        Box::pin(self.call_each(runtime, point, on_failure, Box::new((method, detail))))
    }

    async fn call_each(
        &self,
        runtime: &Runtime,
        point: &'static str,
        on_failure: OnFailure,
        call: Box<dyn Call + '_>,
    ) -> Result<(), HookError> {
        let mut first = Ok(());
        for (id, registered) in self.round() {
            let call = async { call.make(&*registered.hook, &Context { runtime, id }).await };
            let outcome = AssertUnwindSafe(call).catch_unwind().await;
            match registered.judge(point, outcome) {
                Ok(()) => {}
                Err(error) if on_failure == OnFailure::Stop => return Err(error),
                Err(error) if first.is_ok() => first = Err(error),
                Err(error) => warn(error),
            }
        }
        first
    }

    /// Calls the plain method `point` of each hook, unless this thread is already inside such a
    /// call: a hook that repeated the query would otherwise recurse for ever.
    pub(crate) fn call_for_query(
        &self,
        runtime: &Runtime,
        point: &'static str,
        method: impl Fn(&dyn Hook, &Context<'_>) -> HookResult,
    ) {
        thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
        for (id, registered) in self.round() {
            if INSIDE.replace(true) {
                return;
            }
            let call = || method(&*registered.hook, &Context { runtime, id });
            let outcome = catch_unwind(AssertUnwindSafe(call));
            INSIDE.set(false);
            registered.judge(point, outcome).unwrap_or_else(warn);
        }
    }
}

impl Registered {
    fn judge(
        &self,
        point: &'static str,
        outcome: std::thread::Result<HookResult>,
    ) -> Result<(), HookError> {
        let panicked = outcome.is_err();
        outcome
            .unwrap_or_else(|panic| Err(panic_message(&*panic).into()))
            .map_err(|cause| HookError { hook: self.name.clone(), point, panicked, cause })
    }
}

impl std::fmt::Debug for HookList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.round().map(|(_, hook)| hook.name.clone())).finish()
    }
}
