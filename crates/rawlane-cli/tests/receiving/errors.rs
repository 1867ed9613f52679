//! Faults of the card, at every level and on both back ends.

use std::thread;
use std::time::Duration;

use rawlane::frames::Filter;
use rawlane::{Block, ErrorKind, Receiver};

use crate::common::{in_sim, nic, payload, wait_until};
use crate::kinds::*;
use crate::traffic::Path;

const LEN: usize = 200;

fn path() -> Path {
    Path::unicast(5000)
}

fn listen(kind: Kind) -> Receiver {
    kind.blocks(layout().payload_len(LEN))
        .listen(path().endpoint())
        .unwrap()
}

/// A stream's receiver, and the keys that it has delivered with the right bytes.
struct Stream(Receiver, Vec<u64>);

fn check(block: Block, keys: &mut Vec<u64>) {
    for (slot, key) in (block.first_key()..).take(block.len()).enumerate() {
        let is_present = block.present()[slot];
        let expected = if is_present {
            payload(key, LEN)
        } else {
            vec![0; LEN]
        };
        assert_eq!(block.payload()[slot * LEN..][..LEN], expected);
        keys.extend(is_present.then_some(key));
    }
}

impl Stream {
    fn poll(&mut self) {
        take_blocks(&mut self.0, |block| check(block, &mut self.1));
    }

    fn feed(&mut self, keys: std::ops::Range<u64>) {
        for key in keys {
            path().inject([key], LEN);
            self.poll();
        }
    }

    /// A report reads the card's events, so the next poll knows of any fault.
    fn hear_of_faults(&mut self) {
        self.0.report();
        self.poll();
    }

    fn finish(&mut self) -> rawlane::Report {
        finish(&mut self.0, |block| check(block, &mut self.1));
        self.0.report().clone()
    }
}

#[test]
fn a_stream_survives_any_number_of_receive_errors() {
    in_sim("", || {
        for kind in KINDS {
            let mut stream = Stream(listen(kind), Vec::new());
            for round in 0..6 {
                nic::fault("receive-error:151");
                stream.feed(200 * round..200 * (round + 1));
            }
            let report = stream.finish();
            assert!(
                stream
                    .1
                    .into_iter()
                    .eq((0..1200).filter(|key| key % 200 != 150))
            );
            assert_eq!((report.lost, report.received), (6, 1194));
            assert!(
                report.warnings[0].contains("access to memory"),
                "{report:?}"
            );
        }
    });
}

#[test]
fn a_stream_survives_any_number_of_overruns() {
    in_sim("", || {
        for kind in KINDS {
            let mut stream = Stream(listen(kind), Vec::new());
            for round in 0..8 {
                stream.feed(200 * round..200 * round + 190);
                path().inject(200 * round + 190..200 * (round + 1), LEN);
                nic::fault("cq-overrun");
                stream.hear_of_faults();
            }
            let report = stream.finish();
            assert!(stream.1.into_iter().eq(0..1600));
            assert!(report.warnings[0].contains("overran"), "{report:?}");
        }
    });
}

#[test]
fn a_queue_that_keeps_stopping_ends_the_stream() {
    in_sim("", || {
        for kind in KINDS {
            let mut stream = Stream(listen(kind), Vec::new());
            for key in 0..4 {
                stream.poll();
                nic::fault("receive-error");
                path().inject([key], LEN);
            }
            assert_fails(
                stream.0.recv_timeout(HANG),
                ErrorKind::Device,
                "keeps stopping",
            );
            assert!(stream.0.is_finished());
        }
    });
}

#[test]
fn a_stream_that_is_stopped_during_a_fault_ends_with_what_had_come() {
    in_sim("", || {
        for (kind, fault) in KINDS
            .into_iter()
            .flat_map(|kind| [(kind, "receive-error"), (kind, "cq-overrun")])
        {
            let mut stream = Stream(listen(kind), Vec::new());
            stream.feed(0..200);
            path().inject(200..210, LEN);
            nic::fault(fault);
            path().inject([210], LEN);
            stream.finish();
            assert!(stream.1.into_iter().eq(0..210));
        }
    });
}

#[test]
fn a_lane_is_reset_after_an_error_and_the_others_lose_nothing() {
    in_sim("", || {
        for (kind, is_shared) in KINDS
            .into_iter()
            .flat_map(|kind| [(kind, false), (kind, true)])
        {
            let builder = if is_shared {
                kind.datagrams().share_completions(2)
            } else {
                kind.datagrams()
            };
            let (mut receiver, other) = (builder.build().unwrap(), Path::unicast(5001));
            let lanes = [path(), other].map(|path| receiver.join(path.endpoint()).unwrap());
            for resets in 1..5 {
                nic::fault("receive-error:4");
                path().inject(0..6, LEN);
                other.inject(10..15, LEN);
                let mut delivered = 0;
                let error = loop {
                    match receiver.recv_timeout(HANG) {
                        Ok(batch) => delivered += batch.unwrap().len(),
                        Err(error) => break error,
                    }
                };
                assert_fails(Err::<(), _>(error), ErrorKind::Reset, "access to memory");
                assert_eq!(delivered + take_keys(&mut receiver).len(), 3 + 5);
                path().inject([7], LEN);
                assert_eq!(take_keys(&mut receiver), [(7, lanes[0])]);
                assert_eq!(receiver.counts().resets, resets);
            }
        }
    });
}

#[test]
fn lanes_are_rebuilt_after_an_overrun_and_held_frames_stay() {
    in_sim("", || {
        for (kind, is_shared) in KINDS
            .into_iter()
            .flat_map(|kind| [(kind, false), (kind, true)])
        {
            let builder = if is_shared {
                kind.frames().share_completions(2)
            } else {
                kind.frames()
            };
            let mut receiver = joined(builder, Path::unicast(5001));
            receiver.join(Filter::udp(path().endpoint())).unwrap();
            let mut held = Vec::new();
            for key in 0..3 {
                path().inject([key], LEN);
                nic::fault("cq-overrun");
                held.extend(
                    receiver
                        .recv_timeout(HANG)
                        .unwrap()
                        .unwrap()
                        .iter()
                        .map(|frame| frame.hold()),
                );
                assert_fails(receiver.recv_timeout(HANG), ErrorKind::Reset, "overran");
                Path::unicast(5001).inject([9], LEN);
                assert_eq!(
                    take_frames(&mut receiver),
                    [Path::unicast(5001).keyed(9, LEN)]
                );
            }
            assert_eq!(receiver.counts().resets, 3);
            assert!(
                held.iter()
                    .map(|one| one.bytes())
                    .eq((0..3).map(|key| path().keyed(key, LEN)))
            );
        }
    });
}

#[test]
fn a_lane_that_is_never_idle_does_not_hide_a_dead_one() {
    in_sim("", || {
        let mut receiver = joined(PLAIN.frames(), Path::unicast(5001));
        nic::fault("cq-overrun");
        receiver.join(Filter::udp(path().endpoint())).unwrap();
        wait_until("the overrun is told", || {
            (0..100).any(|key| {
                path().inject([key], LEN);
                receiver.recv_timeout(HANG).is_err()
            })
        });
        assert_eq!((receiver.counts().resets, receiver.lanes().count()), (1, 2));
    });
}

#[test]
fn an_overrun_ends_a_spread_lane_and_spares_the_receivers_others() {
    in_sim("", || {
        let filter = Filter::udp(Path::unicast(5001).endpoint());
        let mut receivers = PLAIN.frames().spread(filter, 2).unwrap();
        let lane = receivers[0].join(Filter::udp(path().endpoint())).unwrap();
        nic::fault("cq-overrun");
        assert_fails(
            receivers[0].recv_timeout(HANG),
            ErrorKind::Device,
            "spread anew",
        );
        assert!(receivers[0].lanes().eq([lane]));
        path().inject([1], LEN);
        assert_eq!(take_frames(&mut receivers[0]), [path().keyed(1, LEN)]);
    });
}

#[test]
fn receiving_goes_on_when_the_link_is_back() {
    in_sim("", || {
        for kind in KINDS {
            let (device, other) = (kind.open(), Path::unicast(5001));
            let mut frames = joined(kind.frames(), other);
            let mut stream = Stream(listen(kind), Vec::new());
            for (fault, keys) in [("link-down", 0..100), ("link-up", 100..110)] {
                stream.feed(keys);
                other.inject([1], LEN);
                nic::fault(fault);
                assert_eq!(device.is_link_up(), fault == "link-up");
            }
            stream.feed(110..200);
            other.inject([2], LEN);
            assert_eq!(
                take_frames(&mut frames),
                [1, 2].map(|key| other.keyed(key, LEN))
            );
            let report = stream.finish();
            assert_eq!(report.gaps, [(100, 10)]);
            assert!(report.warnings[0].contains("link of sim0"), "{report:?}");
        }
    });
}

#[test]
fn removal_is_an_error_after_what_had_come_and_wakes_sleepers() {
    in_sim("", || {
        let mut ports = (5000..).map(Path::unicast);
        let mut open = |kind: Kind| {
            let paths = [(); 3].map(|()| ports.next().unwrap());
            let blocks = kind
                .blocks(layout().payload_len(LEN))
                .listen(paths[0].endpoint());
            let mut datagrams = kind.datagrams().share_completions(1).build().unwrap();
            datagrams.join(paths[1].endpoint()).unwrap();
            let frames = joined(kind.frames(), paths[2]);
            paths.iter().for_each(|path| path.inject(0..20, LEN));
            (blocks.unwrap(), datagrams, frames)
        };
        let (asleep, late) = (KINDS.map(&mut open), KINDS.map(&mut open));
        let device = PLAIN.open();
        fn until_removed(mut next: impl FnMut() -> rawlane::Result<usize>) {
            let mut count = 0;
            while count < 20 {
                count += next().unwrap();
            }
            assert_eq!(count, 20);
            assert_fails(next(), ErrorKind::Device, "has been removed");
        }
        let start = |(mut blocks, mut datagrams, mut frames): (
            Receiver,
            rawlane::datagrams::Receiver,
            rawlane::frames::Receiver,
        )| {
            [
                thread::spawn(move || {
                    until_removed(|| Ok(blocks.recv_timeout(HANG)?.unwrap().len()));
                    assert!(blocks.is_finished());
                }),
                thread::spawn(move || {
                    until_removed(|| Ok(datagrams.recv_timeout(HANG)?.unwrap().len()))
                }),
                thread::spawn(move || {
                    until_removed(|| Ok(frames.recv_timeout(HANG)?.unwrap().len()));
                    assert!(!frames.arm().unwrap());
                    assert_fails(
                        frames.recv_timeout(HANG),
                        ErrorKind::Device,
                        "has been removed",
                    );
                    assert_fails(
                        frames.join(Filter::all()),
                        ErrorKind::Device,
                        "has been removed",
                    );
                }),
            ]
        };
        let asleep = asleep.map(start);
        // Either order is right. This makes it likely that they sleep.
        thread::sleep(Duration::from_millis(100));
        nic::fault("remove");
        for thread in asleep.into_iter().chain(late.map(start)).flatten() {
            thread.join().unwrap();
        }
        assert!(!device.is_link_up());
    });
}

#[test]
fn a_new_pattern_does_not_hide_an_overrun() {
    on_every_card(|kind| {
        let mut receiver = joined(kind.frames(), Path::unicast(5000));
        nic::fault("cq-overrun");
        let pattern = rawlane::Pattern::default();
        assert_fails(
            receiver.set_pattern(pattern.clone()),
            ErrorKind::Reset,
            "overran",
        );
        receiver.set_pattern(pattern).unwrap();
        assert_eq!(receiver.counts().resets, 1);
    });
}
