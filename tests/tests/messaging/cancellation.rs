//! Dropping, abandoning and cancelling requests.

use std::time::Duration;

use futures::FutureExt;
use rankwise::{ANY_TAG, Comm, Error, Failed, Persistent, Request, Result, Source};

use crate::support::*;

#[rankwise::test(ranks = 2)]
async fn line_4_a_dropped_or_forgotten_send_is_delivered(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        for len in LENGTHS {
            // Nothing is received yet, so a drop that waited would wait for ever.
            drop(world.send(1, TAG, pattern(0, len)));
            drop(world.send_sync(1, TAG, pattern(1, len)));
            std::mem::forget(world.send_sync(1, TAG, pattern(2, len)));
            world.persistent_send(1, TAG, pattern(3, len)).start()?;
        }
        return tell(&world, 1).await;
    }
    hear(&world, 0).await?;
    for len in LENGTHS {
        for seed in 0..4 {
            assert!(*world.recv::<u8>(0, TAG).await? == pattern(seed, len));
        }
    }
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_4_a_forgotten_receive_keeps_its_buffer_and_its_place(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        world.send_sync(1, TAG, pattern(0, MIB)).await?;
        world.send(1, TAG, 2_u8).await?;
    } else {
        std::mem::forget(world.recv_into(0, TAG, vec![0_u8; MIB]));
        assert_eq!(*world.recv::<u8>(0, TAG).await?, [2]);
    }
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_4_a_waiting_receive_gets_a_message_from_a_dropped_ones_buffer(
    world: Comm,
) -> Result<()> {
    if world.rank() == 0 {
        hear(&world, 1).await?;
        world.send(1, TAG, pattern(0, 100)).await?;
        tell(&world, 1).await?;
    } else {
        let into = world.recv_into(0, TAG, vec![0_u8; 100]);
        let mut waiting = world.recv::<u8>(0, TAG);
        assert!((&mut waiting).now_or_never().is_none());
        meet(&world).await?;
        drop(into);
        assert!(*waiting.await? == pattern(0, 100));
    }
    // These reuse its slot.
    for _ in 0..4 {
        world.keyed(1).barrier().await?;
    }
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_4_a_dropped_receive_offers_its_message_again_at_its_place(world: Comm) -> Result<()> {
    for (len, is_synchronous) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        if world.rank() == 0 {
            hear(&world, 1).await?;
            for tag in 0..5 {
                let send = if is_synchronous { Comm::send_sync } else { Comm::send };
                drop(send(&world, 1, tag, pattern(tag as usize, len)));
            }
            tell(&world, 1).await?;
            continue;
        }
        let plain = world.recv::<u8>(0, 0);
        let kept = world.recv::<u8>(0, 1);
        let into = world.recv_into(0, 2, vec![0_u8; len]);
        let mut persistent = world.persistent_recv(0, 3, vec![0_u8; len]);
        persistent.start()?;
        meet(&world).await?;
        drop((into, plain, persistent));

        for tag in [0, 2, 3, 4] {
            let (buffer, status) = world.recv_into(0, ANY_TAG, vec![0_u8; len]).await?;
            assert_eq!(status.tag, tag);
            assert!(buffer == pattern(tag as usize, len));
        }
        assert!(*kept.await? == pattern(1, len), "what was matched stays matched");
    }
    meet(&world).await
}

#[rankwise::test(ranks = 1)]
async fn line_4_a_dropped_receives_message_goes_to_one_that_waits(world: Comm) -> Result<()> {
    let [first, second] = [(); 2].map(|()| world.recv::<u8>(0, TAG));
    world.send(0, TAG, 1_u8).await?;
    drop(first);
    assert_eq!(*second.await?, [1]);
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_4_select_and_timeout_lose_and_reorder_nothing(world: Comm) -> Result<()> {
    let message = |index: usize| pattern(index, [8, KIB, 40 * KIB, 2 * MIB][index % 4]);
    for index in 0..100 {
        if world.rank() == 0 {
            world.send_sync(1, TAG, message(index)).await?;
            continue;
        }
        for patience in 0.. {
            let bytes = if index % 3 == 0 {
                let time = Duration::from_micros(patience * 100);
                let receive = tokio::time::timeout(time, world.recv::<u8>(0, TAG));
                let Ok(message) = receive.await else { continue };
                message?.into_vec()
            } else {
                let buffer = vec![0_u8; message(index).len()];
                tokio::select! {
                    received = world.recv_into(0, TAG, buffer) => received?.0,
                    () = async { for _ in 0..patience { tokio::task::yield_now().await } } => continue,
                }
            };
            assert!(bytes == message(index), "message {index}");
            break;
        }
    }
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_4_an_abandoned_receive_discards_its_message_whenever_it_comes(
    world: Comm,
) -> Result<()> {
    for len in LENGTHS {
        if world.rank() == 0 {
            world.send(1, TAG, pattern(0, len)).await?;
            meet(&world).await?;
            world.send(1, TAG, pattern(1, len)).await?;
            world.send_sync(1, TAG, pattern(2, len)).await?;
            world.send(1, TAG, 9_u8).await?;
        } else {
            let matched = world.recv::<u8>(0, TAG);
            hear(&world, 0).await?;
            matched.abandon();
            world.recv_into(0, TAG, vec![0_u8; 16]).abandon();
            let mut persistent = world.persistent_recv(0, TAG, vec![0_u8; len]);
            persistent.start()?;
            persistent.abandon();
            tell(&world, 0).await?;
            assert_eq!(*world.recv::<u8>(0, TAG).await?, [9]);
        }
    }
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_4_a_receive_can_be_told_to_abandon_itself_when_dropped(world: Comm) -> Result<()> {
    for len in LENGTHS {
        if world.rank() == 0 {
            world.send(1, TAG, pattern(0, len)).await?;
            meet(&world).await?;
            world.send_sync(1, TAG, pattern(1, len)).await?;
            world.send(1, TAG, 9_u8).await?;
        } else {
            let reply = || world.recv::<u8>(0, TAG).abandon_on_drop();
            let matched = reply();
            hear(&world, 0).await?;
            drop(matched);
            drop(rankwise::RequestSet::from_iter([reply()]));
            tell(&world, 0).await?;
            assert_eq!(*reply().await?, [9]);
        }
    }
    Ok(())
}

#[rankwise::test(ranks = 2, timeout = "5min")]
async fn line_4_a_million_abandoned_replies_leave_memory_flat(world: Comm) -> Result<()> {
    const BATCH: u64 = 2_000;
    let mut settled = 0;
    for batch in 0..1_000_000 / BATCH {
        let tags = batch * BATCH..(batch + 1) * BATCH;
        if world.rank() == 0 {
            hear(&world, 1).await?;
            tags.for_each(|tag| drop(world.send(1, tag, tag)));
            tell(&world, 1).await?;
        } else {
            tags.for_each(|tag| world.recv::<u64>(0, tag).abandon());
            meet(&world).await?;
        }
        if batch == 20 {
            settled = process_status("VmRSS");
        }
    }
    assert!(process_status("VmRSS") < settled + 4 * KIB, "it grew from {settled} KiB");
    meet(&world).await
}

#[rankwise::test(ranks = 2)]
async fn line_5_a_receive_that_is_cancelled_in_time_hands_its_buffer_back(
    world: Comm,
) -> Result<()> {
    if world.rank() == 0 {
        hear(&world, 1).await?;
        return Ok(world.send(1, TAG, 1_u8).await?);
    }
    let mut receive = world.recv_into(Source::Any, TAG, vec![7_u8; 3]);
    let mut probe = world.probe(0, TAG);
    receive.cancel();
    receive.cancel();
    probe.cancel();
    tell(&world, 0).await?;
    assert_eq!(*world.recv::<u8>(0, TAG).await?, [1]);
    assert_is!(receive.await, Err(Failed { error: Error::Cancelled, ref buffer, .. }) if *buffer == [7; 3]);
    assert_is!(probe.await, Err(Error::Cancelled));
    Ok(())
}

#[rankwise::test(ranks = 2)]
async fn line_5_a_request_that_is_cancelled_after_its_match_completes(world: Comm) -> Result<()> {
    for len in LENGTHS {
        if world.rank() == 0 {
            let mut send = world.send_sync(1, TAG, pattern(0, len));
            hear(&world, 1).await?;
            send.cancel();
            send.await?;
        } else {
            world.probe(0, TAG).await?;
            let mut receive = world.recv::<u8>(0, TAG);
            receive.cancel();
            tell(&world, 0).await?;
            assert!(*receive.await? == pattern(0, len));
        }
    }
    Ok(())
}

#[rankwise::test(ranks = 2, env(RANKWISE_UNEXPECTED_LIMIT = "128KiB"))]
async fn line_5_a_send_that_waits_for_its_match_is_withdrawn(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        world.probe(0, OTHER_TAG).await?;
        meet(&world).await?;
        assert_eq!(world.try_probe(0, ANY_TAG)?, None);
        return tell(&world, 0).await;
    }
    let sends = [world.send_sync(1, TAG, pattern(0, 8)), world.send(1, OTHER_TAG, pattern(0, MIB))];
    hear(&world, 1).await?;
    for (mut send, len) in sends.into_iter().zip([8, MIB]) {
        send.cancel();
        let failed = send.await.unwrap_err();
        assert_is!(failed.error, Error::Cancelled);
        assert!(failed.buffer == pattern(0, len));
    }
    meet(&world).await
}

#[rankwise::test(ranks = 2)]
async fn line_5_both_ends_of_a_race_to_cancel_agree_on_the_winner(world: Comm) -> Result<()> {
    let mut delivered = Vec::new();
    for round in 0..500_u64 {
        meet(&world).await?;
        let dawdle =
            || (0..round % 7).for_each(|_| drop(world.try_probe(Source::Any, ANY_TAG - 1)));
        let result = if world.rank() == 0 {
            let mut send = world.send_sync(1, round, round);
            dawdle();
            send.cancel();
            send.await.map_err(Error::from)
        } else {
            let mut receive = world.recv::<u64>(0, round);
            dawdle();
            receive.cancel();
            receive.await.map(|message| assert_eq!(*message, [round]))
        };
        match result {
            Ok(()) => delivered.push(round),
            Err(error) => assert_is!(error, Error::Cancelled),
        }
    }
    let other = 1 - world.rank();
    let (theirs, ()) = world.send_recv(other, other, 1000, &delivered).await?;
    assert_eq!(*theirs, delivered);
    Ok(())
}
