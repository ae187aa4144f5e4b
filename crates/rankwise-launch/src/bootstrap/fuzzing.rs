//! Every parser of start-up behind one function, for the property tests and the fuzz target.

use futures_util::FutureExt;

use super::detect::Kind;
use super::invitation::Invitation;
use super::pmi::wire::{Answer, neighbours};
use super::torchrun::store::Store;
use crate::RootAddress;
use crate::environment::Environment;
use crate::rendezvous::message::{Call, Reply, decode, encode};
use crate::variables::{INTERFACE, SECRET_FILE};

/// Gives `input` to each parser, and panics if one does, or accepts what it should not.
pub fn parse_everything(input: &[u8]) {
    if let Some(call) = decode::<Call>(input) {
        assert_eq!(decode(&encode(&call)), Some(call));
    }
    if let Some(reply) = decode::<Reply>(input) {
        assert_eq!(decode(&encode(&reply)), Some(reply));
    }

    if let Ok(answer) = Answer::parse(input, "get_result") {
        assert!(matches!(answer.get("rc"), None | Some("0")));
    }

    let store =
        async { Store::open(tokio::io::join(input, tokio::io::sink())).await?.get("key").await };
    if let Some(Ok(value)) = store.now_or_never() {
        assert!(value.len() < input.len());
    }

    let environment = Environment::from_block(input);
    // These two would have the file system and the network's configuration read.
    if !environment.has(SECRET_FILE) && !environment.has(INTERFACE) {
        Kind::visible(&environment).for_each(|kind| drop(kind.bootstrap(&environment)));
    }

    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(address) = text.parse::<RootAddress>() {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    if let Some(invitation) = Invitation::from_line(text) {
        assert!(invitation.to_line().len() <= super::invitation::MAX_LEN);
    }
    if let Some(neighbours) = neighbours(text, 3, 40) {
        assert!(neighbours.contains(&3) && neighbours.iter().all(|&rank| rank < 40));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::process::Ending;
    use crate::rendezvous::message::{Fault, News, Seat};

    /// Something valid for each parser.
    fn samples() -> Vec<Vec<u8>> {
        let texts = [
            "cmd=get_result rc=0 msg=success value=(vector,(0,2,4))\n",
            "(vector,(0,2,4),(2,1,3))",
            "[fd00::1]:29700",
            "0123abcd,@rankwise-1,node1:80,[::1]:80",
            "\0\x03\0\0\0\0\0\0\0a:1",
            "RANKWISE_RANK=1\0RANKWISE_SIZE=2\0RANKWISE_ROOT=a:1\0RANKWISE_SECRET=s\0RANKWISE_LAUNCHER=@a",
            "RANK=1\0WORLD_SIZE=2\0LOCAL_WORLD_SIZE=2\0MASTER_ADDR=a\0MASTER_PORT=1",
            "PMI_FD=900\0PMI_RANK=1\0PMI_SIZE=2\0SLURM_PROCID=1\0SLURM_STEP_NUM_TASKS=2",
            "LWS_WORKER_INDEX=1\0LWS_GROUP_SIZE=2\0LWS_LEADER_ADDRESS=a.b\0RANKWISE_SECRET=s",
        ];
        let messages = [
            encode(&Call::Sit(Seat::Host { index: 1, hosts: 2, size: 300 })),
            encode(&Call::Tell(News::Ended { rank: 1, ending: Ending::Lost("gone".into()) })),
            encode(&Reply::Gathered(vec![vec![1, 2], vec![]])),
            encode(&Reply::Failed(Fault::Missing(vec![1, 200]))),
        ];
        texts.map(Vec::from).into_iter().chain(messages.map(|message| message.to_vec())).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn damaged_input_is_refused_or_read_consistently(
            mut input in select(samples()),
            edits in vec((any::<Index>(), 0..3_usize, "[0-9]{0,21}|[-,:=()@ ]|\\PC"), 0..4),
        ) {
            for (place, removed, inserted) in edits {
                let start = place.index(input.len() + 1);
                input.splice(start..input.len().min(start + removed), inserted.bytes());
            }
            parse_everything(&input);
        }

        #[test]
        fn noise_is_refused_or_read_consistently(input in vec(any::<u8>(), 0..48)) {
            parse_everything(&input);
        }

        #[test]
        fn any_socket_address_survives_being_written(ip: std::net::IpAddr, port in 1_u16..) {
            let address = RootAddress::from(std::net::SocketAddr::new(ip, port));
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }
    }
}
