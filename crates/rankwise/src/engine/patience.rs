//! How long to wait, after a send, before the first look for its answer.
//!
//! A peer writes its answer fastest in lines of its own cache. A look before it has written takes
//! those lines away, and so doubles the answer's journey, while a late look costs only its lateness.
//! The best time depends on how far apart the cores are, which on a virtual machine changes by the
//! minute, and on what the peer does in between. So it is learned: a little longer after each look
//! that was just too early, and more slowly shorter after any other.
//!
//! Where two ranks send at the same time, the answer does not wait for the question, and the best
//! time comes to nothing. Then the send itself asks for the answer's line.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// No answer is waited for longer than this without a look.
const LONGEST: Duration = Duration::from_nanos(500);
/// What a look that was just too early adds.
const STEP: Duration = Duration::from_nanos(16);
/// How many other answers take a step back. It is about how many times dearer an early look is than a step.
const RATIO: u32 = 4;
/// An answer that takes more looks than this would not have been there with any patience.
const NEAR_MISS: u32 = 8;

/// How long the processor's pause takes, which is from 1 to 50 ns.
static PAUSE_NANOSECONDS: LazyLock<u32> = LazyLock::new(|| {
    let time_of_64 = |_| {
        let start = Instant::now();
        pause(64);
        start.elapsed()
    };
    ((0..3).map(time_of_64).min().unwrap_or_default().as_nanos() as u32 / 64).max(1)
});

#[derive(Debug, Default)]
pub(super) struct Patience {
    nanoseconds: u32,
}

impl Patience {
    /// Waits without touching memory that another core may want.
    #[inline]
    pub(super) fn hold_off(&self) {
        pause(self.nanoseconds / *PAUSE_NANOSECONDS);
    }

    /// Notes how many looks in vain followed a [`hold_off`](Self::hold_off). Returns whether the first look is
    /// now best made at once.
    #[inline]
    pub(super) fn learn(&mut self, misses: u32) -> bool {
        let (step, longest) = (STEP.as_nanos() as u32, LONGEST.as_nanos() as u32);
        self.nanoseconds = if (1..=NEAR_MISS).contains(&misses) {
            (self.nanoseconds + step).min(longest)
        } else {
            self.nanoseconds.saturating_sub(step / RATIO)
        };
        self.nanoseconds == 0
    }
}

#[inline]
fn pause(times: u32) {
    (0..times).for_each(|_| std::hint::spin_loop());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The patience that is left after many answers, each of which is ready `ready` ns after the send.
    fn settled(patience: &mut Patience, ready: u32) -> u32 {
        for _ in 0..10_000 {
            patience.learn(ready.saturating_sub(patience.nanoseconds).div_ceil(50));
        }
        patience.nanoseconds
    }

    #[test]
    fn it_follows_the_answers_time_and_gives_up_on_slow_ones() {
        let mut patience = Patience::default();
        for ready in [250, 60, 300] {
            assert!(settled(&mut patience, ready).abs_diff(ready) <= STEP.as_nanos() as u32);
        }
        assert_eq!(settled(&mut patience, 5_000), 0);
    }
}
