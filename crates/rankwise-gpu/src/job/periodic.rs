//! A job that runs once in each period.

use std::time::{Duration, Instant};

use super::Job;
use crate::{JobEventKind, Result};

/// A job that is released on a fixed grid of times; see
/// [`JobBuilder::every`](crate::JobBuilder::every).
///
/// Each call of [`next`](Self::next) arranges one run, so between calls the job leaves its buffers
/// alone. Releases do not drift, and are timed by the device's own thread. Periods that have passed
/// altogether are skipped and reported, never made up for in a burst.
#[derive(Debug)]
#[must_use = "nothing runs until `next` is awaited"]
pub struct Periodic<A> {
    job: Job<A>,
    period: Duration,
    /// The number and the release of the next period, once there has been one.
    upcoming: Option<(u64, Instant)>,
    /// The run that is under way, as far as it is known yet.
    current: Option<Period>,
}

/// One run of a [`Periodic`] job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Period {
    /// The period's number, from 0.
    pub index: u64,
    /// When the period began.
    pub release: Instant,
    /// From then until the run finished.
    pub response: Duration,
    /// Whether that was longer than the deadline.
    pub missed_deadline: bool,
    /// How many periods before this one passed without a run.
    pub skipped: u64,
}

impl<A> Periodic<A> {
    pub(super) fn new(job: Job<A>, period: Duration) -> Self {
        Self { job, period, upcoming: None, current: None }
    }

    /// Runs the job in the next period, and resolves when it has finished. The first period begins
    /// at the first call.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use rankwise_gpu::*;
    /// # async fn example(control: Kernel<()>) -> Result<()> {
    /// let mut periodic = control.job(Geometry::new(1, 32), ()).every(Duration::from_millis(5))?;
    /// for _ in 0..100 {
    ///     let period = periodic.next().await?;
    ///     println!("period {} took {:?}", period.index, period.response);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The run's error. The next call tries again in a later period.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the run goes on and the next call reports it.
    pub async fn next(&mut self) -> Result<Period> {
        let period = match self.current {
            Some(period) => period,
            None => self.arrange()?,
        };
        let outcome = self.job.finished().await;
        self.current = None;
        outcome?;
        let response = self.job.engine.with(|state| state.ended(self.job.key)) - period.release;
        let missed_deadline = self.job.terms.deadline.is_some_and(|deadline| response > deadline);
        Ok(Period { response, missed_deadline, ..period })
    }

    /// Stops the releases. Awaiting the job then gives its arguments back, after the run that has
    /// been arranged, or after a first one if there has been none.
    ///
    /// # Cancel safety
    ///
    /// That of any [`Job`].
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use rankwise_gpu::*;
    /// # async fn example(control: Kernel<u64>) -> Result<()> {
    /// let mut periodic = control.job(Geometry::new(1, 32), 7).every(Duration::from_millis(5))?;
    /// periodic.next().await?;
    /// assert_eq!(periodic.into_job().await?, 7);
    /// # Ok(()) }
    /// ```
    pub fn into_job(self) -> Job<A> {
        self.job
    }

    fn arrange(&mut self) -> Result<Period> {
        let now = Instant::now();
        let (mut index, mut release) = self.upcoming.unwrap_or((0, now));
        if self.upcoming.is_some() {
            self.job.reset()?;
        }
        let (late, length) = ((now - release).as_nanos(), self.period.as_nanos());
        let skipped = (late / length) as u64;
        if skipped > 0 {
            index += skipped;
            release = now - Duration::from_nanos((late % length) as u64);
            let event = JobEventKind::PeriodsSkipped(skipped);
            self.job.engine.with(|state| state.report(self.job.key, event, now));
        }
        self.job.release_at(release);
        self.upcoming = Some((index + 1, release + self.period));
        let response = Duration::ZERO;
        Ok(*self.current.insert(Period {
            index,
            release,
            response,
            missed_deadline: false,
            skipped,
        }))
    }
}
