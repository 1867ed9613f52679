//! Sleeping on a receiver's descriptor, timestamps, and the card's drop counter.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant, SystemTime};

use rawlane::ErrorKind;
use rawlane::frames::{self, Filter};

use crate::common::{in_sim, nic};
use crate::kinds::*;
use crate::traffic::Path;

pub fn is_readable(receiver: &impl AsFd, timeout: Duration) -> bool {
    let mut watched = libc::pollfd {
        fd: receiver.as_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: there is one valid `pollfd`.
    unsafe { libc::poll(&mut watched, 1, timeout.as_millis() as _) == 1 }
}

/// More often than the card's two-bit count of events goes round.
pub fn assert_is_woken(receiver: &mut frames::Receiver, paths: &[Path]) {
    for (key, path) in (0..10).zip(paths.iter().cycle()) {
        assert!(receiver.arm().unwrap() && receiver.arm().unwrap());
        nic::step();
        assert!(!is_readable(receiver, Duration::ZERO));
        path.inject([key], 10);
        assert!(is_readable(receiver, HANG));
        if key % 3 == 0 {
            assert!(!receiver.arm().unwrap());
            nic::step();
        }
        assert_eq!(take_frames(receiver), [path.keyed(key, 10)]);
    }
}

#[test]
fn the_descriptor_is_readable_at_a_frame_or_an_error() {
    on_every_card(|kind| {
        for builder in [kind.frames(), kind.frames().share_completions(2)] {
            let paths = [5000, 5001].map(Path::unicast);
            let mut receiver = joined(builder, paths[0]);
            let lane = receiver.join(Filter::udp(paths[1].endpoint())).unwrap();
            assert_is_woken(&mut receiver, &paths);
            receiver.reset(lane).unwrap();
            assert_is_woken(&mut receiver, &paths);
            assert!(receiver.arm().unwrap());
            nic::fault("cq-overrun");
            assert!(is_readable(&receiver, HANG) && !receiver.arm().unwrap());
            assert_fails(
                receiver.recv_timeout(Duration::ZERO),
                ErrorKind::Reset,
                "overran",
            );
            assert_is_woken(&mut receiver, &paths);
        }
    });
}

#[test]
fn an_event_that_one_receiver_reads_wakes_the_others_of_its_device() {
    in_sim("", || {
        for kind in [PLAIN, VERBS] {
            let builder = kind.frames();
            let mut receivers =
                [5000, 5001].map(|port| joined(builder.clone(), Path::unicast(port)));
            assert!(receivers[1].arm().unwrap());
            nic::fault("cq-overrun");
            for receiver in &mut receivers {
                assert!(is_readable(receiver, HANG));
                assert_fails(receiver.recv_timeout(HANG), ErrorKind::Reset, "overran");
            }
        }
    });
}

#[test]
fn timestamps_are_wall_clock_time() {
    on_every_card(|kind| {
        let path = Path::unicast(5000);
        let mut receiver = kind.datagrams().timestamps(true).build().unwrap();
        receiver.join(path.endpoint()).unwrap();
        // For the rounding of the card's ticks.
        let slack = Duration::from_millis(1);
        for key in 0..100 {
            let before = SystemTime::now() - slack;
            path.inject([key], 100);
            let during = before..SystemTime::now() + slack;
            let batch = receiver.recv_timeout(HANG).unwrap().unwrap();
            let time = batch.iter().next().unwrap().timestamp().unwrap();
            assert!(during.contains(&time), "{time:?} is not in {during:?}");
        }
    });
}

#[test]
fn each_frame_of_a_batch_has_its_own_time_wherever_the_ring_wraps() {
    on_every_card(|kind| {
        let path = Path::unicast(5000);
        let mut receiver = joined(kind.frames().timestamps(true), path);
        let mut times = Vec::new();
        for first in (0..300).step_by(15) {
            path.inject(first..first + 15, 100);
            while let Some(batch) = receiver.recv_timeout(Duration::ZERO).unwrap() {
                times.extend(batch.iter().map(|frame| frame.timestamp().unwrap()));
            }
        }
        assert!(times.len() == 300 && times.is_sorted_by(|one, next| one < next));
    });
}

/// Reading the counter would wait for the firmware, and would show each drop at once.
#[test]
fn a_running_report_takes_host_drops_from_another_thread() {
    in_sim("", || {
        let path = Path::unicast(5000);
        for kind in KINDS {
            let device = kind.open();
            let builder = kind.blocks(layout().payload_len(8900));
            let mut blocks = builder.listen(path.endpoint()).unwrap();
            path.inject(0..300, 8900);
            let is_behind = |key| {
                path.inject([key], 8900);
                blocks.report().host_drops < device.host_drops()
            };
            assert!((300..320).any(is_behind));
            let start = Instant::now();
            while blocks.report().host_drops != device.host_drops() {
                assert!(start.elapsed() < HANG);
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    });
}

#[test]
fn what_finds_no_buffer_is_counted_as_host_drops() {
    in_sim("", || {
        let path = Path::unicast(5000);
        for kind in KINDS {
            let device = kind.open();
            let mut frames = joined(kind.frames(), path);
            path.inject(0..300, 8900);
            let dropped = 300 - take_frames(&mut frames).len() as u64;
            assert!(dropped > 0 && device.host_drops() == Some(dropped));
            drop(frames);

            let mut blocks = kind
                .blocks(layout().payload_len(8900))
                .listen(path.endpoint())
                .unwrap();
            path.inject(0..300, 8900);
            take_blocks(&mut blocks, drop);
            path.inject([300], 8900);
            finish(&mut blocks, drop);
            let report = blocks.report();
            assert_eq!((report.lost, report.host_drops), (dropped, Some(dropped)));
        }
    });
}

#[test]
fn tokio_wakes_a_task_for_every_packet() {
    in_sim("", || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            for kind in [PLAIN, VERBS] {
                let path = Path::unicast(5000);
                let mut receiver = joined(kind.frames(), path);
                let descriptor = receiver.as_fd().try_clone_to_owned().unwrap();
                // SAFETY: it owns the descriptor, which nothing else closes or replaces.
                let descriptor = unsafe { tokio::io::unix::AsyncFd::register(descriptor) }.unwrap();
                for key in 0..50 {
                    assert!(receiver.arm().unwrap());
                    let sender = std::thread::spawn(move || path.inject([key], 10));
                    loop {
                        let readable = tokio::time::timeout(HANG, descriptor.readable());
                        readable.await.unwrap().unwrap().clear_ready();
                        if !receiver.arm().unwrap() {
                            break;
                        }
                    }
                    assert_eq!(take_frames(&mut receiver), [path.keyed(key, 10)]);
                    sender.join().unwrap();
                }
            }
        });
    });
}
