//! Many queues: by flow rule, by hash, and with shared completions.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::{fs, thread};

use rawlane::frames::Filter;
use rawlane::{Backend, Device, ErrorKind, Pattern, datagrams};

use crate::common::{expect_complaint, in_sim, nic};
use crate::kinds::*;
use crate::traffic::Path;

/// Each kind with its own and with shared completions, of both sizes.
fn builders(lanes: usize) -> impl Iterator<Item = datagrams::ReceiverBuilder> {
    let variant = move |(kind, variant): (Kind, usize)| {
        println!("variant {variant}");
        match (variant, kind.datagrams()) {
            (0, own) => own,
            (1, own) => own.wide_completions(),
            (2, own) => own.share_completions(lanes),
            (_, own) => own.share_completions(lanes).wide_completions(),
        }
    };
    let kinds = [PLAIN, STRIDING, UMR, VERBS].into_iter();
    kinds
        .flat_map(|kind| (0..4).map(move |variant| (kind, variant)))
        .map(variant)
}

#[test]
fn each_sender_to_a_group_gets_its_own_lane() {
    in_sim("", || {
        for builder in builders(4) {
            let mut receiver = builder.build().unwrap();
            let v4 = |host| Path::new(&format!("192.0.2.{host}:1"), "232.1.2.3:5000");
            let v6 = |host| Path::new(&format!("[2001:db8::{host}]:1"), "[ff35::1]:5000");
            let paths = [v4(7), v4(8), v6(7), v6(8), v4(9), v6(9)];
            let lanes = [0, 1, 2, 3].map(|n| receiver.join(paths[n].source_specific()).unwrap());
            for key in 0..60 {
                paths[key % 6].inject([key as u64], 100);
            }
            let mut keys = take_keys(&mut receiver);
            keys.sort_by_key(|&(key, _)| key);
            let expected = (0..60).filter_map(|key| Some((key as u64, *lanes.get(key % 6)?)));
            assert_eq!(keys, expected.collect::<Vec<_>>());
        }
    });
}

#[test]
fn groups_are_joined_and_left_while_others_run() {
    in_sim("", || {
        let is_member =
            |(file, group): (&str, &str)| fs::read_to_string(file).unwrap().contains(group);
        let groups = [
            (Path::all()[0], ("/proc/net/igmp", "030201EF")),
            (
                Path::new("[2001:db8::9]:1", "[ff15::1]:5000"),
                ("/proc/net/igmp6", "ff150000"),
            ),
        ];
        for builder in builders(2) {
            let mut receiver = builder.build().unwrap();
            let steady = Path::unicast(6000);
            let steady_lane = receiver.join(steady.endpoint()).unwrap();
            for (path, membership) in groups {
                steady.inject([1], 100);
                let lane = receiver.join(path.endpoint()).unwrap();
                assert!(is_member(membership));
                path.inject([2], 100);
                let mut keys = take_keys(&mut receiver);
                keys.sort_by_key(|&(key, _)| key);
                assert_eq!(keys, [(1, steady_lane), (2, lane)]);
                steady.inject([3], 100);
                receiver.leave(lane).unwrap();
                assert!(!is_member(membership));
                path.inject([4], 100);
                assert_eq!(take_keys(&mut receiver), [(3, steady_lane)]);
                assert_fails(
                    receiver.leave(lane),
                    ErrorKind::InvalidInput,
                    "has been left",
                );
            }
        }
    });
}

#[test]
fn many_lanes_share_completions_in_the_order_of_the_wire() {
    in_sim("", || {
        for kind in [PLAIN, STRIDING, UMR, VERBS] {
            let builder = kind.frames().ring(8).max_frame_len(200);
            let mut receiver = builder.share_completions(100).build().unwrap();
            let paths: Vec<_> = (5000..5100).map(Path::unicast).collect();
            for path in &paths {
                receiver.join(Filter::udp(path.endpoint())).unwrap();
            }
            assert_fails(
                receiver.join(Filter::all()),
                ErrorKind::InvalidInput,
                "room for 100",
            );
            let mut random = fastrand::Rng::with_seed(1);
            for round in 0..20 {
                let mut frames: Vec<_> = (0..400)
                    .map(|n| paths[n % 100].keyed(round + n as u64, 100))
                    .collect();
                random.shuffle(&mut frames);
                frames.iter().for_each(|frame| nic::inject(frame));
                assert!(take_frames(&mut receiver) == frames);
            }
        }
    });
}

#[test]
fn leaving_and_resetting_purge_only_that_lane_wherever_the_ring_wraps() {
    in_sim("", || {
        for (kind, variant) in KINDS
            .into_iter()
            .flat_map(|kind| [0, 1, 2].map(|n| (kind, n)))
        {
            let builder = kind.frames().ring(16).max_frame_len(200);
            let builder = match variant {
                0 => builder,
                1 => builder.share_completions(3),
                _ => builder.share_completions(3).wide_completions(),
            };
            let mut receiver = builder.build().unwrap();
            let paths = [5000, 5001, 5002].map(Path::unicast);
            let filters = paths.map(|path| Filter::udp(path.endpoint()));
            let mut lanes = filters.map(|filter| receiver.join(filter).unwrap());
            let (mut random, mut purged) = (fastrand::Rng::with_seed(2), 0);
            // A striding ring's completions go round far more slowly.
            for round in 0..if kind == STRIDING { 700 } else { 60 } {
                let doomed = random.usize(..3);
                let mut sent: Vec<_> = (0..23)
                    .map(|n| (n % 3, paths[n % 3].keyed(random.u64(..), 100)))
                    .collect();
                random.shuffle(&mut sent);
                sent.iter().for_each(|(_, frame)| nic::inject(frame));
                if round % 4 == 0 {
                    receiver.leave(lanes[doomed]).unwrap();
                    lanes[doomed] = receiver.join(filters[doomed]).unwrap();
                } else {
                    receiver.reset(lanes[doomed]).unwrap();
                }
                sent.retain(|&(lane, _)| lane != doomed);
                purged += 23 - sent.len() as u64;
                let mut expected: Vec<_> = sent.into_iter().map(|(_, frame)| frame).collect();
                let mut frames = take_frames(&mut receiver);
                if variant == 0 {
                    // By port: only shared completions keep the order between lanes.
                    frames.sort_by_key(|frame| frame[37]);
                    expected.sort_by_key(|frame| frame[37]);
                }
                assert!(frames == expected, "variant {variant}, round {round}");
                assert_eq!(receiver.counts().purged, purged);
            }
        }
    });
}

fn from_port(mut path: Path, port: u64) -> Path {
    path.source.set_port(port as u16);
    path
}

#[test]
fn a_hash_spreads_senders_over_threads() {
    const SENDERS: u64 = 100;
    in_sim("", || {
        for (kind, path, count) in [PLAIN, STRIDING, UMR, VERBS].into_iter().flat_map(|kind| {
            [
                (kind, Path::all()[0], 4),
                (kind, Path::all()[1], 3),
                (kind, Path::all()[0], 1),
            ]
        }) {
            let receivers = kind
                .datagrams()
                .ring(512)
                .spread(path.endpoint(), count)
                .unwrap();
            let start = Barrier::new(count + 1);
            let shares: Vec<_> = thread::scope(|scope| {
                let start = &start;
                let work = |mut receiver| {
                    scope.spawn(move || {
                        let mut keys = Vec::new();
                        for _ in 0..10 {
                            start.wait();
                            keys.extend(take_keys(&mut receiver));
                        }
                        keys
                    })
                };
                let threads: Vec<_> = receivers.into_iter().map(work).collect();
                for key in 0..10 * SENDERS {
                    from_port(path, 1000 + key % SENDERS).inject([key], 100);
                    if key % SENDERS == SENDERS - 1 {
                        start.wait();
                    }
                }
                threads.into_iter().map(|one| one.join().unwrap()).collect()
            });
            let (mut homes, mut all) = (BTreeMap::new(), Vec::new());
            for (home, share) in shares.iter().enumerate() {
                assert!(!share.is_empty() && share.is_sorted_by_key(|&(key, _)| key));
                for &(key, _) in share {
                    assert_eq!(*homes.entry(key % SENDERS).or_insert(home), home);
                    all.push(key);
                }
            }
            all.sort();
            assert!(all.into_iter().eq(0..10 * SENDERS));
        }
    });
}

#[test]
fn spread_receivers_outlive_one_that_is_dropped_or_reset() {
    in_sim("", || {
        let path = Path::all()[0];
        let send = || (0..30).for_each(|key| from_port(path, 1000 + key).inject([key], 100));
        for kind in KINDS {
            let mut receivers = kind
                .frames()
                .spread(Filter::udp(path.endpoint()), 3)
                .unwrap();
            send();
            let shares: Vec<_> = receivers.iter_mut().map(take_frames).collect();
            assert_fails(
                receivers[0].set_pattern(Pattern::default()),
                ErrorKind::InvalidInput,
                "spread anew",
            );
            receivers.pop();
            let lane = receivers[0].lanes().next().unwrap();
            receivers[0].reset(lane).unwrap();
            for _ in 0..20 {
                send();
                assert!(
                    receivers
                        .iter_mut()
                        .map(take_frames)
                        .eq(shares[..2].to_vec())
                );
            }
        }
    });
}

#[test]
fn a_card_with_only_version_0_completions_is_refused() {
    in_sim("--cqe-version 0", || {
        let refused = Device::open("sim0", Backend::Mlx5);
        assert_fails(refused, ErrorKind::Unavailable, "version 0");
        let fallback = Device::open("sim0", Backend::Auto).unwrap();
        assert!(fallback.backend_reason().unwrap().contains("version 0"));
        // Plain verbs has no query for the version, so it can only name the likely cause.
        expect_complaint("needs CQE version 1");
        let joined = VERBS.frames().build().unwrap().join(Filter::all());
        assert_fails(joined, ErrorKind::Unavailable, "version 0");
    });
}

#[test]
fn a_lane_that_could_get_nothing_is_refused() {
    crate::common::in_sim("", || {
        let mut receivers = [(); 2].map(|()| PLAIN.frames().ring(4).build().unwrap());
        let mut join = |receiver: usize, address: &str| {
            receivers[receiver].join(Filter::udp(address.parse().unwrap()))
        };
        for elsewhere in ["udp://192.0.2.255:5000", "udp://255.255.255.255:5000"] {
            assert_fails(
                join(0, elsewhere),
                ErrorKind::Unavailable,
                "not an address of this host",
            );
        }

        crate::common::expect_complaint("queues can have flows");
        let mut lanes = (1536..2000).map(|kind| receivers[0].join(Filter::ether_type(kind)));
        assert_fails(
            lanes.find(Result::is_err).unwrap(),
            ErrorKind::Unavailable,
            "no room",
        );
    });
}
