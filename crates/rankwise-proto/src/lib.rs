//! The protocol of rankwise, as state machines with no I/O.

pub mod handshake;

pub mod agreement;
pub mod collective;
pub mod context;
pub mod endpoint;
pub mod frame;
mod matching;
mod peer;
mod peer_set;
mod sort;
pub mod stream;

pub use matching::Pattern;
pub use peer::{Departure, PeerId};
pub use peer_set::PeerSet;
pub use sort::sort_by_key;
