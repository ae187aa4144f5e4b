//! Loom models of the ring, the shuttles and the wake-up: the real modules, compiled once more over loom's memory.

#![allow(unsafe_code, clippy::duplicate_mod)]

#[allow(dead_code, reason = "the models leave out what has no bearing on ordering")]
#[path = "../ring.rs"]
mod ring;
mod segment;
#[path = "../shuttle.rs"]
mod shuttle;
#[path = "../sleep.rs"]
mod sleep;

use std::sync::Arc;

use loom::thread;
use rankwise_proto::frame::{Header, Kind};

use self::ring::{Body, Cargo, Extent, Reader, Returner, Writer};
use self::segment::{AtomicU32, Segment, UnsafeCell};
use self::shuttle::Shuttles;
use self::sleep::SleepFlag;

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

fn ends() -> (Writer, Reader, Returner) {
    let segment = Arc::new(Segment::new());
    (Writer::new(segment.clone()), Reader::new(segment.clone()), Returner::new(segment))
}

fn header(number: u32) -> Header {
    Header::about(Kind::Data, number)
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

#[test]
fn loom_frames_arrive_whole_and_in_order_as_the_ring_wraps() {
    const LENGTHS: [usize; 6] = [64, 8, 40, 64, 17, 64];
    check(|| {
        let (mut writer, mut reader, _) = ends();
        let writing = thread::spawn(move || {
            for (number, len) in (0..).zip(LENGTHS) {
                until(|| {
                    writer
                        .write(&header(number), Body::Copied(&vec![number as u8; len]))
                        .then_some(())
                });
            }
        });
        for (number, len) in (0..).zip(LENGTHS) {
            let bytes = vec![number as u8; len];
            until(|| {
                reader.read(|got, body| {
                    assert_eq!((*got, body), (header(number), Body::Copied(&bytes)))
                })
            });
            reader.tell();
        }
        writing.join().unwrap();
    });
}

#[test]
fn loom_a_shuttle_is_touched_by_one_end_at_a_time() {
    fn send(writer: &mut Writer, shuttles: &mut Shuttles, value: u8) {
        let cargo = shuttles.load(&[value; 64]).unwrap();
        assert!(writer.write(&header(0), Body::Shuttled(cargo)));
    }

    fn receive(reader: &mut Reader, shuttles: &mut Shuttles, value: u8) {
        let cargo = Cargo { first: 0, len: 64 };
        until(|| reader.read(|_, body| assert_eq!(body, Body::Shuttled(cargo))));
        shuttles.unload(cargo, |bytes| assert_eq!(bytes, [value; 64])).unwrap();
    }

    check(|| {
        let ((mut asks, mut questions, _), (mut replies, mut answers, _)) = (ends(), ends());
        let segment = Arc::new(Segment::new());
        let (mut near, mut far) =
            (Shuttles::of_writer(segment.clone()), Shuttles::of_reader(segment));
        let answering = thread::spawn(move || {
            for round in 0..2 {
                receive(&mut questions, &mut far, round);
                send(&mut replies, &mut far, !round);
            }
        });
        for round in 0..2 {
            send(&mut asks, &mut near, round);
            receive(&mut answers, &mut near, !round);
        }
        answering.join().unwrap();
    });
}

#[test]
fn loom_a_block_is_rewritten_only_after_its_borrower_has_read_it() {
    struct Block(UnsafeCell<u64>);
    // SAFETY: loom checks every access.
    unsafe impl Sync for Block {}

    check(|| {
        let (mut writer, mut reader, returner) = ends();
        let block = Arc::new(Block(UnsafeCell::new(0)));
        let lent = Arc::clone(&block);
        let borrowing = thread::spawn(move || {
            for round in 0..3 {
                until(|| reader.read(|_, _| ()));
                reader.tell();
                // SAFETY: loom panics first if this races.
                assert_eq!(lent.0.with(|value| unsafe { *value }), round);
                returner.give_back(1);
            }
        });
        for round in 0..3 {
            // SAFETY: loom panics first if this races.
            block.0.with_mut(|value| unsafe { *value = round });
            assert!(writer.write(&header(0), Body::Lent(Extent { loan: 1, offset: 0, len: 8 })));
            assert_eq!(until(|| writer.take_return()), 1);
        }
        borrowing.join().unwrap();
    });
}

#[test]
fn loom_a_sleeping_reader_sees_the_frame_or_is_woken() {
    check(|| {
        let (mut writer, reader, _) = ends();
        let flag = Arc::new(SleepFlag(AtomicU32::new(0)));
        let seen = Arc::clone(&flag);
        let writing =
            thread::spawn(move || writer.write(&header(0), Body::Copied(&[])) && seen.must_wake());
        flag.lower();
        flag.raise();
        let saw_frame = reader.has_frame();
        assert!(writing.join().unwrap() || saw_frame);
    });
}

#[test]
fn loom_a_sleeping_writer_sees_the_room_or_is_woken() {
    check(|| {
        let (mut writer, mut reader, _) = ends();
        while writer.write(&header(0), Body::Copied(&[])) {}
        let flag = Arc::new(SleepFlag(AtomicU32::new(0)));
        let seen = Arc::clone(&flag);
        let reading = thread::spawn(move || {
            reader.read(|_, _| ()).is_some() && reader.tell() && seen.must_wake()
        });
        flag.raise();
        let saw_room = writer.told() != writer.known();
        assert!(reading.join().unwrap() || saw_room);
    });
}
