//! What every transport promises.

use std::time::Duration;

use rankwise_memory::SharedPool;
use rankwise_proto::frame::{Lending, MAX_BODY};
use rankwise_proto::{Departure, PeerId};

use crate::job::{Event, Job, frame};

type Fabric = fn(usize) -> Job;

/// Long enough for anything that was going to be reported to be reported, on an idle machine.
const A_WHILE: Duration = Duration::from_millis(120);

macro_rules! suite {
    ($($fabric:ident),*: $tests:tt) => { $(suite!(@on $fabric $tests);)* };
    (@on $fabric:ident [$($test:ident,)*]) => {
        mod $fabric {
            $(#[test]
            fn $test() {
                super::$test(crate::fabrics::$fabric);
            })*
        }
    };
}

suite!(shared_memory, tcp, tls, several_interfaces: [
    limits_are_within_the_protocols,
    frames_of_every_size_arrive_whole_and_in_order,
    bodies_may_go_straight_to_their_place,
    frames_that_cross_keep_their_bodies,
    a_body_is_lent_or_left_alone,
    every_pair_may_link_from_both_ends_at_once,
    a_full_link_refuses_and_then_says_it_has_room,
    both_directions_may_be_full_at_once,
    a_burst_is_not_left_behind_by_sleep,
    a_long_conversation_does_not_deafen_a_rank,
    a_crash_is_reported_once_after_what_was_delivered,
    a_crash_in_mid_stream_shows_no_part_of_a_frame,
    a_crash_reaches_ranks_that_never_spoke_to_it,
    leaving_loses_nothing_and_is_no_crash,
    many_may_leave_at_once,
    a_severed_peer_is_heard_no_more,
]);

fn limits_are_within_the_protocols(fabric: Fabric) {
    let limits = fabric(2).ranks[0].transport().limits();
    assert!(limits.whole <= MAX_BODY && (256..=MAX_BODY).contains(&limits.chunk), "{limits:?}");
}

/// Sends lengths around every power of two up to the limit, and random ones between.
fn send_every_size(job: &mut Job) {
    let limits = job.ranks[0].transport().limits();
    let longest = limits.whole.max(limits.chunk);
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = (0..=longest.ilog2()).flat_map(|power| {
        [(1 << power) - 1, 1 << power, ((1 << power) + 1).min(longest), random.usize(..longest)]
    });
    let sent: Vec<_> =
        lengths.enumerate().map(|(number, length)| job.send(0, 1, frame(number, length))).collect();
    job.expect(1, 0, &sent);
}

fn frames_of_every_size_arrive_whole_and_in_order(fabric: Fabric) {
    let mut job = fabric(2);
    send_every_size(&mut job);
    job.ranks.iter_mut().for_each(|rank| rank.wake());
    send_every_size(&mut job);
}

fn bodies_may_go_straight_to_their_place(fabric: Fabric) {
    let mut job = fabric(2);
    job.ranks[1].heard.room = Some((vec![0; MAX_BODY], 0));
    send_every_size(&mut job);
}

/// Either end may fall behind, so that memory which goes back and forth is cut up, runs out and comes back.
fn frames_that_cross_keep_their_bodies(fabric: Fabric) {
    let mut job = fabric(2);
    job.converse(0, 1);
    let longest = job.ranks[0].transport().limits().chunk.min(64 << 10);
    let (mut random, mut numbers) = (fastrand::Rng::with_seed(2), 0..);
    for _ in 0..40 {
        let sent = [0, 1].map(|from| {
            let mut sent = Vec::new();
            for number in numbers.by_ref().take(random.usize(..24)) {
                let length = random.usize(..=longest) >> random.u32(..6);
                sent.push(job.send(from, 1 - from, frame(number, length)));
            }
            sent
        });
        job.expect(1, 0, &sent[0]);
        job.expect(0, 1, &sent[1]);
    }
}

fn a_body_is_lent_or_left_alone(fabric: Fabric) {
    let mut job = fabric(2);
    let (header, bytes) = frame(1, 1 << 20);
    let mut buffer =
        SharedPool::with_capacity(64 << 20).unwrap().allocate_bytes(bytes.len()).unwrap();
    buffer.copy_from_slice(&bytes);
    let mut body = buffer.freeze();
    loop {
        match job.ranks[0].transport().lend(PeerId(1), &header, &mut body) {
            Lending::Full => job.await_room(0, 1),
            Lending::Copy => break assert!(*body == *bytes),
            Lending::Lent => {
                assert!(body.is_empty());
                break job.expect(1, 0, &[Event::Frame(header, bytes)]);
            }
        }
    }
    job.converse(0, 1);
}

fn every_pair_may_link_from_both_ends_at_once(fabric: Fabric) {
    const SIZE: usize = 6;
    let mut job = fabric(SIZE);
    let pairs = || {
        (0..SIZE)
            .flat_map(|from| (0..SIZE).map(move |to| (from, to)))
            .filter(|(from, to)| from != to)
    };
    let greeting = |from, to| frame(from * SIZE + to, 64);
    let refused: Vec<_> =
        pairs().filter(|&(from, to)| !job.try_send(from, to, &greeting(from, to))).collect();
    for (from, to) in refused {
        job.await_room(from, to);
        job.send(from, to, greeting(from, to));
    }
    for (from, to) in pairs() {
        let (header, body) = greeting(from, to);
        job.expect(to, from, &[Event::Frame(header, body)]);
    }
}

fn a_full_link_refuses_and_then_says_it_has_room(fabric: Fabric) {
    let mut job = fabric(3);
    let mut sent = job.fill(0, 1);
    job.ranks[1].is_frozen = true;
    job.converse(0, 2);
    job.ranks[1].is_frozen = false;
    job.await_room(0, 1);
    sent.push(job.send(0, 1, frame(sent.len(), 1)));
    job.expect(1, 0, &sent);
}

fn both_directions_may_be_full_at_once(fabric: Fabric) {
    let mut job = fabric(2);
    job.converse(0, 1);
    let (there, back) = (job.fill(0, 1), job.fill(1, 0));
    job.expect(1, 0, &there);
    job.expect(0, 1, &back);
}

fn a_burst_is_not_left_behind_by_sleep(fabric: Fabric) {
    let mut job = fabric(2);
    job.converse(0, 1);
    for starts_awake in [false, true] {
        let frames: Vec<_> = (0..50).map(|number| frame(number, 8)).collect();
        if starts_awake {
            job.ranks[0].wake();
        }
        let sent: Vec<_> = frames.into_iter().map(|frame| job.send(0, 1, frame)).collect();
        if starts_awake {
            job.ranks[0].sleep();
        }
        job.expect(1, 0, &sent);
    }
}

fn a_long_conversation_does_not_deafen_a_rank(fabric: Fabric) {
    let mut job = fabric(3);
    let endings: [fn(&mut Job); 3] = [
        |job| job.ranks[0].sleep(),
        |job| job.converse(0, 2),
        |job| {
            let sent = job.fill(0, 1);
            job.expect(1, 0, &sent);
        },
    ];
    for ending in endings {
        job.ranks[0].wake();
        (0..100).for_each(|_| job.converse(0, 1));
        ending(&mut job);
        job.converse(1, 0);
    }
}

fn a_crash_is_reported_once_after_what_was_delivered(fabric: Fabric) {
    let mut job = fabric(3);
    job.converse(0, 1);
    job.converse(1, 2);
    let mut sent: Vec<_> = (0..20).map(|number| job.send(0, 1, frame(number, 100))).collect();
    job.ranks[1].is_frozen = true;
    job.run_for(A_WHILE);
    job.ranks[0].crash();
    assert_eq!(job.departure(2, 0), Departure::Crashed);
    job.ranks[1].is_frozen = false;
    sent.push(Event::Gone(Departure::Crashed));
    job.expect(1, 0, &sent);
    job.converse(1, 2);
    job.run_for(A_WHILE);
    assert_eq!(job.heard(1, 0), []);
}

fn a_crash_in_mid_stream_shows_no_part_of_a_frame(fabric: Fabric) {
    let mut job = fabric(2);
    let mut sent = job.fill(0, 1);
    job.ranks[0].crash();
    job.departure(1, 0);
    sent.truncate(job.heard(1, 0).len() - 1);
    sent.push(Event::Gone(Departure::Crashed));
    job.expect(1, 0, &sent);
}

fn a_crash_reaches_ranks_that_never_spoke_to_it(fabric: Fabric) {
    let (mut job, victims) = (fabric(12), [3, 4, 5, 9]);
    victims.into_iter().for_each(|victim| job.ranks[victim].crash());
    for rank in (0..12).filter(|rank| !victims.contains(rank)) {
        for victim in victims {
            job.expect(rank, victim, &[Event::Gone(Departure::Crashed)]);
        }
    }
    job.converse(2, 6);
}

fn leaving_loses_nothing_and_is_no_crash(fabric: Fabric) {
    let mut job = fabric(4);
    job.converse(0, 2);
    // Frames that the leaver never reads must not cost the ones that it sent.
    job.fill(2, 0);
    let mut sent = job.fill(0, 2);
    job.ranks[0].leave();
    sent.push(Event::Gone(Departure::Left));
    job.expect(2, 0, &sent);
    for bystander in [1, 3] {
        job.expect(bystander, 0, &[Event::Gone(Departure::Left)]);
    }
    job.run_until(|job| job.ranks[0].has_ended());
    job.converse(1, 3);
}

fn many_may_leave_at_once(fabric: Fabric) {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(2..12);
        let mut job = fabric(size);
        let mut order: Vec<_> = (0..size).collect();
        random.shuffle(&mut order);
        let (stayers, leavers) = order.split_at(seed as usize % 3);
        for &leaver in leavers {
            job.ranks[leaver].leave();
            let mut turns = 0..random.usize(..4);
            job.run_until(|_| turns.next().is_none());
        }
        job.run_until(|job| leavers.iter().all(|&leaver| job.ranks[leaver].has_ended()));
        for &stayer in stayers {
            for &leaver in leavers {
                job.expect(stayer, leaver, &[Event::Gone(Departure::Left)]);
            }
        }
    }
}

fn a_severed_peer_is_heard_no_more(fabric: Fabric) {
    let mut job = fabric(3);
    job.converse(0, 1);
    job.send(1, 0, frame(0, 8));
    job.ranks[0].transport().sever(PeerId(1));
    job.run_for(A_WHILE);
    job.ranks[1].crash();
    job.departure(2, 1);
    job.converse(0, 2);
    job.run_for(A_WHILE);
    assert_eq!(job.heard(0, 1), []);
}
