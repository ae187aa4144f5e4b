//! An owner that writes down how each request ended.

use rankwise_proto::endpoint::{Arrival, Failure, Owner, Token};
use rankwise_proto::frame::Envelope;
use rankwise_proto::{Pattern, PeerId};

#[derive(Debug)]
pub(crate) enum Ending {
    Received(Arrival, Option<Vec<u8>>),
    Failed(Failure),
    Sent(Result<(), Failure>),
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) endings: Vec<(Token, Ending)>,
    pub(crate) abandoned: Vec<Token>,
}

impl Owner for Ledger {
    type Source = Vec<u8>;
    type Body = Vec<u8>;

    fn copy(&mut self, _: &Arrival, bytes: &[u8]) -> Vec<u8> {
        bytes.to_vec()
    }

    fn room(&mut self, _: Option<Token>, arrival: &Arrival) -> Option<Vec<u8>> {
        Some(vec![0; arrival.length])
    }

    fn room_mut(body: &mut Vec<u8>) -> &mut [u8] {
        body
    }

    fn reclaim(&mut self, _: Token, _: Vec<u8>) {}

    fn is_wanted(&self, receive: Token) -> bool {
        !self.abandoned.contains(&receive)
    }

    fn received(&mut self, receive: Token, arrival: Arrival, body: Option<Vec<u8>>) {
        self.endings.push((receive, Ending::Received(arrival, body)));
    }

    fn failed(&mut self, receive: Token, failure: Failure) {
        self.endings.push((receive, Ending::Failed(failure)));
    }

    fn sent(&mut self, send: Token, _: Vec<u8>, outcome: Result<(), Failure>) {
        self.endings.push((send, Ending::Sent(outcome)));
    }

    fn aborted(&mut self, _: PeerId, _: i32) {
        panic!("nobody aborts");
    }
}

/// What it means for a receive to take a message.
pub(crate) fn takes(pattern: Pattern, source: PeerId, envelope: Envelope) -> bool {
    pattern.context == envelope.context
        && pattern.source.is_none_or(|wanted| wanted == source)
        && pattern.tag.is_none_or(|wanted| wanted == envelope.tag)
}
