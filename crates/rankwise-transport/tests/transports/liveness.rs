//! How ranks over TCP find a silent peer, and what that costs.

use std::net::TcpListener;
use std::ops::Range;
use std::time::{Duration, Instant};

use rankwise_proto::{Departure, PeerId};

use crate::fabrics::Network;
use crate::job::{Event, Job, frame};

/// The ranks share a thread and count time only while they run, so load cannot make this too short.
const TIMEOUT: Duration = Duration::from_millis(400);

fn watchful(size: usize) -> Network {
    Network::new(size, |options| options.heartbeat_timeout = TIMEOUT)
}

fn settled(network: Network) -> Job {
    let mut job = network.join();
    job.run_for(TIMEOUT / 4);
    job
}

fn freeze(job: &mut Job, ranks: Range<usize>, is_frozen: bool) {
    job.ranks[ranks].iter_mut().for_each(|rank| rank.is_frozen = is_frozen);
}

fn assert_nothing_heard(job: &Job, ranks: Range<usize>) {
    for rank in ranks.clone() {
        ranks.clone().for_each(|peer| assert_eq!(job.heard(rank, peer), [], "{rank} of {peer}"));
    }
}

#[test]
fn a_silent_run_of_ranks_shares_one_deadline() {
    let mut job = settled(watchful(24));
    freeze(&mut job, 4..24, true);
    job.departure(3, 4);
    // The last of the run is found at the same tick as the first, not twenty timeouts later.
    assert!((4..24).all(|peer| job.heard(3, peer) == [Event::Gone(Departure::Silent)]));
    for (rank, peer) in (0..3).flat_map(|rank| (4..24).map(move |peer| (rank, peer))) {
        assert_eq!(job.departure(rank, peer), Departure::Silent);
    }
    assert_nothing_heard(&job, 0..4);
    job.converse(0, 3);
}

#[test]
fn idleness_and_a_short_pause_are_no_death() {
    let mut job = settled(watchful(6));
    job.run_for(2 * TIMEOUT);
    freeze(&mut job, 2..5, true);
    job.run_for(TIMEOUT * 2 / 3);
    freeze(&mut job, 2..5, false);
    job.run_for(2 * TIMEOUT);
    assert_nothing_heard(&job, 0..6);
}

#[test]
fn a_job_that_is_suspended_as_a_whole_loses_nobody() {
    let mut job = settled(watchful(3));
    let sent = job.fill(0, 2);
    std::thread::sleep(3 * TIMEOUT);
    job.expect(2, 0, &sent);
    job.run_for(TIMEOUT);
    assert_nothing_heard(&job, 0..3);
}

#[test]
fn a_rank_that_was_taken_for_dead_cannot_come_back() {
    let mut job = settled(watchful(4));
    freeze(&mut job, 3..4, true);
    (0..3).for_each(|rank| assert_eq!(job.departure(rank, 3), Departure::Silent));
    freeze(&mut job, 3..4, false);
    for peer in 0..3 {
        let departure = job.departure(3, peer).to_string();
        assert!(departure.contains("gone on without this rank"), "{departure}");
    }
    job.run_for(TIMEOUT);
    assert_nothing_heard(&job, 0..3);
}

#[test]
fn a_peer_that_one_rank_cannot_reach_is_gone_for_all() {
    let black_hole = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut network = watchful(5);
    network.contacts[0][2].address = black_hole.local_addr().unwrap();
    let mut job = settled(network);
    assert!(!job.try_send(0, 2, &frame(0, 8)));
    for rank in [0, 1, 3, 4] {
        assert_eq!(job.departure(rank, 2), Departure::Silent);
    }
    job.departure(2, 0);
    job.converse(1, 3);
}

#[test]
fn a_peer_that_hangs_up_once_and_then_says_nothing_is_silent() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut network = watchful(5);
    network.contacts[0][2].address = listener.local_addr().unwrap();
    let mut job = settled(network);
    assert!(!job.try_send(0, 2, &frame(0, 8)));
    job.run_beside(|| drop(listener.accept().unwrap()));
    assert_eq!(job.departure(0, 2), Departure::Silent);
}

#[test]
fn leaving_does_not_wait_for_ever_on_a_silent_rank() {
    let mut job = settled(watchful(3));
    freeze(&mut job, 1..2, true);
    job.ranks[0].leave();
    job.run_until(|job| job.ranks[0].has_ended());
    assert_eq!(job.departure(2, 0), Departure::Left);
}

#[test]
fn peers_on_the_same_host_are_watched_and_not_reported() {
    let mut job = watchful(6).join_carrying(|me, peer| me / 3 != peer / 3);
    job.run_for(TIMEOUT / 4);
    job.ranks[1].crash();
    (3..6).for_each(|rank| assert_eq!(job.departure(rank, 1), Departure::Crashed));
    job.run_for(TIMEOUT / 4);
    assert_nothing_heard(&job, 0..3);
}

#[test]
fn the_rank_that_breaks_the_protocol_is_the_one_that_goes() {
    let mut job = settled(watchful(3));
    job.ranks[0].transport().sever(PeerId(1));
    assert_eq!(job.departure(2, 1), Departure::Broken("rank 0 has no working link to it".into()));
    job.converse(0, 2);
}

#[test]
fn an_idle_job_keeps_at_most_three_links_for_each_rank() {
    const SIZE: usize = 48;
    let network = watchful(SIZE);
    let local =
        |contact: &rankwise_transport::tcp::Contact| format!(":{:04X}", contact.address.port());
    let ports: Vec<_> = network.contacts[0].iter().map(local).collect();
    let mut job = network.join();
    let start = Instant::now();
    let mut turns = 0..20;
    job.run_until(|_| turns.next().is_none() && start.elapsed() > TIMEOUT);
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let accepted = table.lines().filter(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[3] == "01" && ports.iter().any(|port| fields[1] == format!("0100007F{port}"))
    });
    // The kernel may repeat a line if the table changes while it is read.
    let links: std::collections::HashSet<_> =
        accepted.map(|line| line.split_once(':').unwrap().1[..28].to_owned()).collect();
    assert!((SIZE..=3 * SIZE).contains(&links.len()), "{} links", links.len());
    assert_nothing_heard(&job, 0..SIZE);
}
