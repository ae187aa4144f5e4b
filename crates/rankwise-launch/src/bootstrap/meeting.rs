//! The one [`Bootstrap`] behind every launcher: find the hub, then meet there.

use std::net::IpAddr;
use std::time::Instant;

use async_trait::async_trait;

use super::{Bootstrap, BootstrapError, Placement, check_contribution};
use crate::rendezvous::message::{News, Seat, shorten};
use crate::rendezvous::{Endpoint, Hub, Listener, Locate, Member};
use crate::{RootAddress, Secret, Witness};

/// What differs between launchers.
#[async_trait]
pub(super) trait Guide: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Learns who this rank is and how it gets to the hub.
    async fn directions(&mut self, deadline: Instant) -> Result<Directions, BootstrapError>;

    /// Where the hub is, if it is kept by our own launcher and not by rank 0.
    fn launcher(&self) -> Option<&Endpoint> {
        None
    }

    fn is_launched(&self) -> bool {
        self.launcher().is_some()
    }

    async fn leave(&mut self) -> Result<(), BootstrapError> {
        Ok(())
    }

    fn abort(&self, _code: i32, _reason: &str) {}
}

pub(super) struct Directions {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) secret: Secret,
    pub(super) way: Way,
}

pub(super) enum Way {
    /// This rank keeps the hub.
    Keep(Listener),
    Find(Locate),
}

impl Way {
    /// Rank 0 listens at `root`, and the others call it there.
    pub(super) fn through(root: &RootAddress, rank: usize) -> Result<Self, BootstrapError> {
        if rank > 0 {
            return Ok(Self::Find(Locate::At(Endpoint::Tcp(root.clone()))));
        }
        let listener = Listener::tcp(root.to_bind());
        listener
            .map(Self::Keep)
            .map_err(BootstrapError::while_trying(format_args!("listen on {root}")))
    }
}

pub(super) struct Meeting {
    guide: Box<dyn Guide>,
    /// The address that the user chose.
    interface: Option<IpAddr>,
    joined: Option<(Member, usize)>,
}

impl Meeting {
    pub(super) fn boxed(guide: impl Guide, interface: Option<IpAddr>) -> Box<dyn Bootstrap> {
        Box::new(Self { guide: Box::new(guide), interface, joined: None })
    }
}

#[async_trait]
impl Bootstrap for Meeting {
    fn name(&self) -> &str {
        self.guide.name()
    }

    async fn join(&mut self, deadline: Instant) -> Result<Placement, BootstrapError> {
        if let Some((_, rank)) = self.joined {
            return Err(BootstrapError::DuplicateRank { rank });
        }
        let Directions { rank, size, secret, way } = self.guide.directions(deadline).await?;
        let member = match way {
            Way::Keep(listener) => Hub::open(listener, secret.clone(), size, 0)
                .map(Member::keeping)
                .map_err(BootstrapError::while_trying("wait for the other ranks"))?,
            Way::Find(locate) => Member::reach(locate, secret.clone(), deadline).await?,
        };
        let (member, _) = self.joined.insert((member, rank));
        let address = member.sit(Seat::Rank { rank, size }, deadline).await;
        let address = address.map_err(|setback| setback.for_rank(self.guide.is_launched()))?;
        Ok(Placement { rank, size, secret, address: self.interface.unwrap_or(address) })
    }

    async fn all_gather(
        &mut self,
        mine: &[u8],
        deadline: Instant,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        check_contribution(mine)?;
        let (member, _) = self.joined.as_mut().ok_or(BootstrapError::NotJoined)?;
        let gathered = member.gather(mine, deadline).await;
        gathered.map_err(|setback| setback.for_rank(self.guide.is_launched()))
    }

    fn on_inquiry(&mut self, witness: Witness) {
        if let Some((member, rank)) = self.joined.as_mut().filter(|_| self.guide.is_launched()) {
            member.testify(*rank, witness);
        }
    }

    fn launcher(&self) -> Option<String> {
        self.guide.launcher().map(Endpoint::to_string)
    }

    async fn leave(&mut self) -> Result<(), BootstrapError> {
        self.joined = None;
        self.guide.leave().await
    }

    fn abort(&self, code: i32, reason: &str) {
        match &self.joined {
            Some((member, rank)) if self.guide.is_launched() => {
                member.abort(News::Aborted { rank: *rank, code, reason: shorten(reason) });
            }
            _ => self.guide.abort(code, reason),
        }
    }
}
