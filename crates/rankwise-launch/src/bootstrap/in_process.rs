//! Jobs that need no launcher, because all of their ranks are in this process.

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use async_trait::async_trait;
use tokio::sync::watch;

use super::{Bootstrap, BootstrapError, Placement, check_contribution};
use crate::{Secret, secret};

/// A job of one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Solo;

#[async_trait]
impl Bootstrap for Solo {
    fn name(&self) -> &str {
        "solo"
    }

    async fn join(&mut self, _: Instant) -> Result<Placement, BootstrapError> {
        Ok(Placement {
            rank: 0,
            size: 1,
            secret: secret::generate()?,
            address: Ipv4Addr::LOCALHOST.into(),
        })
    }

    async fn all_gather(
        &mut self,
        mine: &[u8],
        _: Instant,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        check_contribution(mine)?;
        Ok(vec![mine.to_vec()])
    }

    async fn leave(&mut self) -> Result<(), BootstrapError> {
        Ok(())
    }

    fn abort(&self, _: i32, _: &str) {}
}

/// One rank of a job made of several runtimes in this process, for tests and examples.
///
/// # Examples
///
/// ```
/// use std::time::{Duration, Instant};
/// use rankwise_launch::{Bootstrap, InProcess};
///
/// # #[tokio::main] async fn main() {
/// let [mut first, mut second] = InProcess::group(2).try_into().unwrap();
/// let deadline = Instant::now() + Duration::from_secs(60);
/// let (all, _) = tokio::join!(first.all_gather(b"a", deadline), second.all_gather(b"b", deadline));
/// assert_eq!(all.unwrap(), [b"a", b"b"]);
/// # }
/// ```
#[derive(Debug)]
pub struct InProcess {
    rank: usize,
    secret: Arc<OnceLock<Secret>>,
    members: watch::Sender<Vec<Member>>,
}

#[derive(Clone, Debug, Default)]
struct Member {
    /// What it gave in each round so far.
    given: Vec<Vec<u8>>,
    gone: bool,
}

impl InProcess {
    /// The bootstraps of a job of `size` ranks, in rank order.
    #[inline]
    pub fn group(size: usize) -> Vec<Self> {
        let secret = Arc::new(OnceLock::new());
        let members = watch::Sender::new(vec![Member::default(); size]);
        (0..size)
            .map(|rank| Self { rank, secret: secret.clone(), members: members.clone() })
            .collect()
    }

    fn depart(&self) {
        self.members.send_modify(|members| members[self.rank].gone = true);
    }
}

#[async_trait]
impl Bootstrap for InProcess {
    fn name(&self) -> &str {
        "in-process"
    }

    #[inline]
    async fn join(&mut self, _: Instant) -> Result<Placement, BootstrapError> {
        let fresh = secret::generate()?;
        Ok(Placement {
            rank: self.rank,
            size: self.members.borrow().len(),
            secret: self.secret.get_or_init(|| fresh).clone(),
            address: Ipv4Addr::LOCALHOST.into(),
        })
    }

    #[inline]
    async fn all_gather(
        &mut self,
        mine: &[u8],
        deadline: Instant,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        check_contribution(mine)?;
        let round = self.members.borrow()[self.rank].given.len();
        self.members.send_modify(|members| members[self.rank].given.push(mine.to_vec()));

        let absent = |member: &Member| member.given.len() <= round;
        let mut changes = self.members.subscribe();
        let settled = changes.wait_for(|members| {
            !members.iter().any(absent)
                || members.iter().any(|member| member.gone && absent(member))
        });
        // Whether or not time ran out, the members say what happened.
        drop(tokio::time::timeout_at(deadline.into(), settled).await);

        let members = self.members.borrow();
        let missing: Vec<_> = (0..members.len()).filter(|&rank| absent(&members[rank])).collect();
        let ranks: Vec<_> = missing.iter().copied().filter(|&rank| members[rank].gone).collect();
        if missing.is_empty() {
            Ok(members.iter().map(|member| member.given[round].clone()).collect())
        } else if ranks.is_empty() {
            Err(BootstrapError::TimedOut { missing })
        } else {
            Err(BootstrapError::Exited { ranks })
        }
    }

    #[inline]
    async fn leave(&mut self) -> Result<(), BootstrapError> {
        self.depart();
        Ok(())
    }

    fn abort(&self, _: i32, _: &str) {}
}

impl Drop for InProcess {
    fn drop(&mut self) {
        self.depart();
    }
}
