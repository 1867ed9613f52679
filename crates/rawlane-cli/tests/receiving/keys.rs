//! Interleaved keys, set up by either route.

use std::time::Duration;

use rawlane::frames::{Filter, HeldFrame, Receiver};
use rawlane::{ErrorKind, Pattern};

use crate::common::{in_manual_sim, in_sim, nic};
use crate::kinds::*;
use crate::traffic::{Path, Pieces, deal, patterns};

fn path() -> Path {
    Path::unicast(5000)
}

fn pattern() -> Pattern {
    Pattern::new(patterns()[0].clone()).unwrap()
}

fn hold_one(receiver: &mut Receiver, key: u64) -> HeldFrame {
    nic::inject(&path().keyed(key, 300));
    let batch = receiver.recv_timeout(Duration::ZERO).unwrap().unwrap();
    batch.iter().next().unwrap().hold()
}

#[track_caller]
fn assert_is_dealt(held: &HeldFrame, key: u64, pieces: &Pieces) {
    let sent = path().keyed(key, 300);
    assert!(
        (0..)
            .map_while(|array| held.row(array))
            .eq(&deal(pieces, &sent))
    );
    assert_eq!(
        held.bytes(),
        &sent[pieces.iter().map(|piece| piece.1).sum()..]
    );
}

#[test]
fn a_new_pattern_takes_over_and_held_frames_keep_the_old() {
    in_sim("", || {
        for (kind, is_shared) in KINDS
            .into_iter()
            .chain([STRIDING_DEVX])
            .flat_map(|kind| [(kind, false), (kind, true)])
        {
            let builder = kind.frames().max_frame_len(500);
            let builder = if is_shared {
                builder.share_completions(2)
            } else {
                builder
            };
            let mut receiver = joined(builder, Path::unicast(5001));
            let lane = receiver.join(Filter::udp(path().endpoint())).unwrap();
            let [coarse, fine] = patterns();
            let mut held = Vec::new();
            for pieces in [&coarse, &fine, &Vec::new(), &fine, &coarse] {
                path().inject(0..3, 300);
                receiver
                    .set_pattern(Pattern::new(pieces.clone()).unwrap())
                    .unwrap();
                for _ in 0..150 {
                    let key = held.len() as u64;
                    held.push((hold_one(&mut receiver, key), key, pieces.clone()));
                }
            }
            assert_eq!(
                (receiver.counts().purged, receiver.lanes().last()),
                (15, Some(lane))
            );
            drop(receiver);
            for (frame, key, pieces) in &held {
                assert_is_dealt(frame, *key, pieces);
            }
        }
    });
}

#[test]
fn a_piece_past_16_bits_is_refused() {
    assert_fails(
        Pattern::new([(0, 65_536)]),
        ErrorKind::InvalidInput,
        "16 bits",
    );
    assert_fails(
        Pattern::new([(0, 65_535), (1, 1), (0, 1)]),
        ErrorKind::InvalidInput,
        "16 bits",
    );
}

#[track_caller]
fn assert_has_no_key(kind: Kind, error: ErrorKind, fix: &str) {
    let builder = kind.frames().max_frame_len(500).pattern(pattern());
    assert_fails(
        builder
            .build()
            .unwrap()
            .join(Filter::udp(path().endpoint())),
        error,
        fix,
    );
    if kind != STRIDING {
        let blocks = kind.blocks(layout().pattern(pattern()));
        assert_fails(blocks.listen(path().endpoint()), error, fix);
    }
}

#[track_caller]
fn assert_deals(kind: Kind) {
    let mut receiver = joined(kind.frames().max_frame_len(500).pattern(pattern()), path());
    assert_is_dealt(&hold_one(&mut receiver, 1), 1, &patterns()[0]);
}

#[test]
fn without_roce_only_devx_sets_a_key_up() {
    in_sim("--no-roce", || {
        assert_has_no_key(UMR, ErrorKind::Unavailable, "key_setup(KeySetup::Devx)");
        assert_has_no_key(
            STRIDING,
            ErrorKind::Unavailable,
            "key_setup(KeySetup::Devx)",
        );
        [DEVX, STRIDING_DEVX, PLAIN, VERBS_INTERLEAVED]
            .into_iter()
            .for_each(assert_deals);
    });
}

#[test]
fn a_refused_pattern_leaves_the_lanes_running() {
    in_sim("--no-roce", || {
        let mut receiver = joined(STRIDING.frames().max_frame_len(500), path());
        path().inject([1], 300);
        assert_fails(
            receiver.set_pattern(pattern()),
            ErrorKind::Unavailable,
            "RoCE",
        );
        let wide = Pattern::new([(0, 501)]).unwrap();
        assert_fails(
            receiver.set_pattern(wide),
            ErrorKind::InvalidInput,
            "takes 501",
        );
        assert_eq!(take_frames(&mut receiver), [path().keyed(1, 300)]);
    });
}

#[test]
fn without_devx_there_are_no_keys_and_no_shared_completions() {
    in_sim("--no-devx", || {
        for kind in [UMR, DEVX, STRIDING] {
            assert_has_no_key(
                kind,
                ErrorKind::Unavailable,
                "DevX; use queue(Queue::Plain)",
            );
        }
        [PLAIN, VERBS_INTERLEAVED]
            .into_iter()
            .for_each(assert_deals);
        for kind in [PLAIN, STRIDING] {
            let mut shared = kind.frames().share_completions(2).build().unwrap();
            assert_fails(
                shared.join(Filter::all()),
                ErrorKind::Unavailable,
                "do not share",
            );
        }
        let mut shared = joined(VERBS.frames().share_completions(2), path());
        assert_is_dealt(&hold_one(&mut shared, 1), 1, &Vec::new());
    });
}

#[test]
fn a_request_that_never_completes_times_out() {
    in_manual_sim("", || {
        assert_has_no_key(
            UMR,
            ErrorKind::Device,
            "within 2 s; try key_setup(KeySetup::Devx)",
        );
        nic::step();
        assert_deals(DEVX);
    });
}

#[test]
fn a_key_is_invalidated_before_it_takes_a_new_pattern() {
    in_sim("", || {
        let mut receiver = joined(UMR.frames().pattern(pattern()), path());
        // The software NIC would let the new pattern replace the old, so count the requests.
        nic::fault("send-error:2");
        let changed = receiver.set_pattern(Pattern::new([(0, 64)]).unwrap());
        assert_fails(changed, ErrorKind::Device, "set up an interleaved key");
    });
}
