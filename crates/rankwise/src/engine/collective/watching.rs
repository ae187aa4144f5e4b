//! Collectives as the trace and the stall report show them.

use std::ops::Range;
use std::time::Duration;

use rankwise_proto::collective::Call;
use rankwise_proto::frame::Envelope;

use super::port::Errand;
use super::run::Run;
use crate::engine::state::State;
use crate::engine::watch::Stamp;
use crate::observe::{Operation, Pending};

/// `bytes` is how much this rank puts in.
pub(super) fn describe(call: &Call, envelope: Envelope, is_keyed: bool, bytes: usize) -> Operation {
    let Envelope { context, tag, .. } = envelope;
    let details = format!("{call} ({} {tag})", if is_keyed { "key" } else { "collective number" });
    Operation::Collective { name: call.operation.to_string(), context, tag, bytes, details }
}

impl State {
    /// The collectives that were started within `stamps`, dropped ones too, in no order.
    pub(in crate::engine) fn pending_collectives(&self, stamps: Range<Stamp>) -> Vec<Pending> {
        let list = |request, operation, mut waits_for: Vec<usize>| {
            let posted = self.slots.find_ref(request)?.posted;
            rankwise_proto::sort_by_key(&mut waits_for, |&peer| peer);
            waits_for.dedup();
            let age = Duration::from_millis(self.slots.watch.clock - posted);
            stamps.contains(&posted).then_some(Pending { operation, waits_for, age })
        };
        let pending = |run: &Run| {
            let slots = run.scratch.tokens.iter().filter_map(|&token| self.slots.find_ref(token));
            let transfers = slots
                .filter(|slot| matches!(slot.errand, Some(Errand::Run(id, _)) if id == run.id));
            let waits_for = transfers.filter_map(|slot| slot.operation.describe().peer()).collect();
            list(run.request, describe(&run.call, run.envelope, run.is_keyed, run.bytes), waits_for)
        };
        let brief = self.collectives.brief.describe();
        let brief =
            brief.and_then(|(request, operation, waits_for)| list(request, operation, waits_for));
        self.collectives.runs.iter().filter_map(|(_, run)| pending(run)).chain(brief).collect()
    }
}
