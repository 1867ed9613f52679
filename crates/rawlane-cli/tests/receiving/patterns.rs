//! Patterns that reorder and repeat. Every way to receive gives what a naive model does.

use std::io::Cursor;
use std::time::Duration;

use rawlane::frames::Filter;
use rawlane::{
    Backend, Block, Capture, ErrorKind, Layout, Pattern, Receiver, ReceiverBuilder, Report,
    SourceField,
};

use crate::common::gpu::Gpu;
use crate::common::{datagram, in_sim, nic, payload, payloads, wait_until};
use crate::kinds::*;
use crate::traffic::{Path, Quirk, deal, pcap};

/// The text, and each piece's array, length and offset.
type Case = (&'static str, &'static [(usize, usize, usize)]);

const SWAP: Case = ("0:512@512,0:512@0", &[(0, 512, 512), (0, 512, 0)]);
const TURNS: Case = ("0:64,1:64", &[(0, 64, 0), (1, 64, 0)]);
const BOTH: Case = ("1:8@24,0:32,1:24@0", &[(1, 8, 24), (0, 32, 0), (1, 24, 0)]);
const LEN: usize = 4096;

/// The arrays that these payloads make, back to back.
fn model((_, pieces): Case, payloads: &[u8]) -> Vec<Vec<u8>> {
    let mut arrays = vec![Vec::new(); pieces.iter().map(|piece| piece.0 + 1).max().unwrap()];
    for mut turn in payloads.chunks(pieces.iter().map(|piece| piece.1).sum()) {
        let starts = Vec::from_iter(arrays.iter().map(Vec::len));
        for &(array, len, offset) in pieces {
            let (array, start) = (&mut arrays[array], starts[array] + offset);
            array.resize(array.len().max(start + len), 0);
            array[start..][..len].copy_from_slice(turn.split_off(..len).unwrap());
        }
    }
    arrays
}

fn dealt((text, _): Case) -> Layout {
    layout().pattern(text.parse().unwrap())
}

#[derive(Default)]
struct Arrays(Vec<Vec<u8>>);

impl Arrays {
    fn add(&mut self, block: &Block, gpu: Option<&Gpu>) {
        self.0.resize(block.arrays(), Vec::new());
        for (array, bytes) in self.0.iter_mut().enumerate() {
            let len = block.len() * block.row_len(array).unwrap();
            match gpu {
                Some(gpu) => bytes.extend(gpu.bytes(block.array_address(array).unwrap(), len)),
                None => block.write_array(array, 0..block.len(), bytes).unwrap(),
            }
        }
    }
}

fn receive(
    builder: ReceiverBuilder,
    frames: &[Vec<u8>],
    gpu: Option<&Gpu>,
) -> (Vec<Vec<u8>>, Report) {
    let mut receiver = builder.listen(Path::unicast(5000).endpoint()).unwrap();
    let mut arrays = Arrays::default();
    for (nth, burst) in frames.chunks(16).enumerate() {
        burst.iter().for_each(|frame| nic::inject(frame));
        take_blocks(&mut receiver, |block| arrays.add(&block, gpu));
        // Threads take their own time, and the first 64 packets may wait for the next.
        wait_until("the packets have been taken", || {
            take_blocks(&mut receiver, |block| arrays.add(&block, gpu));
            receiver.report().received as usize + 16 * 12 >= 16 * nth
        });
    }
    finish(&mut receiver, |block| arrays.add(&block, gpu));
    (arrays.0, receiver.report().clone())
}

fn read(layout: Layout, frames: &[Vec<u8>]) -> (Vec<Vec<u8>>, Report) {
    let capture = Capture::from_reader(Cursor::new(pcap(frames))).unwrap();
    let builder = Receiver::builder(layout).window(64).memory(6 << 20);
    let (mut receiver, mut arrays) = (builder.read(capture).unwrap(), Arrays::default());
    while let Some(block) = receiver.recv().unwrap() {
        arrays.add(&block, None);
    }
    (arrays.0, receiver.report().clone())
}

/// The frames of 250 keys, with a loss, a swap and a duplicate near their end, and their payloads.
fn disturbed() -> (Vec<Vec<u8>>, Vec<u8>) {
    let keys = (0..230).chain([231, 233, 232, 234, 234]).chain(235..250);
    let frames = keys.map(|key| Path::unicast(5000).keyed(key, LEN));
    let or_fill = |key| match key {
        230 => vec![0; LEN],
        _ => payload(key, LEN),
    };
    (frames.collect(), (0..250).flat_map(or_fill).collect())
}

#[test]
fn every_queue_and_a_capture_reorder_and_repeat_alike() {
    in_sim("", || {
        let (frames, payloads) = disturbed();
        for case in [SWAP, TURNS, BOTH] {
            let expected = model(case, &payloads);
            assert!(read(dealt(case), &frames).0 == expected, "{case:?}");
            for kind in KINDS {
                let builder = kind.blocks(dealt(case).payload_len(LEN));
                let (arrays, report) = receive(builder, &frames, None);
                assert!(arrays == expected, "{case:?}");
                let is_by_card = [UMR, DEVX].contains(&kind) || (case == SWAP && kind != STRIDING);
                assert_eq!(report.copied < 100, is_by_card, "{case:?} {report:?}");
            }
        }
    });
}

#[test]
fn the_number_of_turns_is_learned_and_device_memory_gets_the_same() {
    in_sim("", || {
        let (frames, payloads) = disturbed();
        // The first is long enough to be taken for the whole payload at first.
        for case in [SWAP, TURNS] {
            let expected = model(case, &payloads);
            let (arrays, report) = receive(UMR.blocks(dealt(case)), &frames, None);
            assert!(
                arrays == expected && report.warnings.is_empty(),
                "{report:?}"
            );
            assert!(case == SWAP || report.copied < 200, "{report:?}");

            let gpu = Gpu::new(6 << 20);
            let builder = UMR
                .blocks(dealt(case))
                .device_memory(gpu.memory(case == TURNS));
            assert!(
                receive(builder, &frames, Some(&gpu)).0 == expected,
                "{case:?}"
            );
            gpu.assert_nothing_is_written_outside();
        }
    });
}

#[test]
fn sources_on_queues_and_threads_of_their_own_give_the_same() {
    in_sim("--lossless", || {
        let bytes = |key: u64, source: u64| payload(key << 8 | source, 1024);
        let rows = || (0..200).flat_map(|key| [(key, 0), (key, 1)]);
        let frame = |(key, source): (u64, u64)| {
            let path = Path::new(&format!("192.0.2.9:{}", 1000 + source), "192.0.2.1:5000");
            path.frame(
                &[&key.to_be_bytes()[..], &bytes(key, source)].concat(),
                Quirk::None,
            )
        };
        let frames = Vec::from_iter(rows().filter(|&one| one != (170, 1)).map(frame));
        let payloads = rows().flat_map(|(key, source)| match (key, source) {
            (170, 1) => vec![0; 1024],
            _ => bytes(key, source),
        });
        let payloads = Vec::from_iter(payloads);
        for (case, kind, threads) in [(SWAP, PLAIN, 2), (BOTH, UMR, 1), (BOTH, PLAIN, 2)] {
            let layout = (dealt(case).payload_len(1024).source(SourceField::Sender))
                .sources("192.0.2.9:1000,192.0.2.9:1001".parse().unwrap());
            let builder = kind.blocks(layout).window(512).ring(512).memory(16 << 20);
            let (arrays, report) = receive(builder.threads(threads), &frames, None);
            assert!(arrays == model(case, &payloads), "{case:?} {report:?}");
        }
    });
}

#[test]
fn payloads_of_other_lengths_lose_nothing() {
    let frames = |len: &dyn Fn(u64) -> usize| {
        Vec::from_iter((0..300).map(|key| Path::unicast(5000).keyed(key, len(key))))
    };
    let padded = |key, len, to| [payload(key, len), vec![0; to - len]].concat();
    // One is short, one is long, and the last ends early.
    let lens = |key| match key {
        100 => (70, 256),
        150 => (300, 320),
        299 => (64, 64),
        _ => (256, 256),
    };
    let (arrays, report) = read(dealt(BOTH), &frames(&|key| lens(key).0));
    let payloads = (0..300).flat_map(|key| padded(key, lens(key).0, lens(key).1));
    assert!(arrays == model(BOTH, &Vec::from_iter(payloads)));
    assert_eq!(report.segments[0].arrays[1].payload_len, None);

    let len = |key| if key < 200 { 256 } else { 512 };
    let (arrays, report) = read(dealt(BOTH), &frames(&len));
    assert!(
        arrays
            == model(
                BOTH,
                &Vec::from_iter((0..300).flat_map(|key| payload(key, len(key))))
            )
    );
    let row_lens = report.segments.iter().map(|one| one.arrays[1].payload_len);
    assert!(row_lens.eq([Some(128), Some(256)]), "{report:?}");

    let (_, report) = read(dealt(BOTH), &frames(&|_| 250));
    assert!(report.warnings[0].contains("add up to 250"), "{report:?}");
    assert_eq!((report.segments.len(), report.outcomes.placed), (1, 300));
}

#[test]
fn no_payload_is_padded_without_a_warning() {
    let cases: [(&[_], _); 6] = [
        (&[(99, 70)], Some("70 bytes is padded, as it ends within")),
        (&[(0, 300)], Some("300 bytes is padded, as it ends within")),
        (&[(70, 320), (80, 64)], Some("64 bytes is padded to 256")),
        (&[(80, 0)], Some("0 bytes is padded to 256")),
        (&[(80, 320)], None),
        (&[(99, 64)], None),
    ];
    for (odd, words) in cases {
        let len = |key| odd.iter().find(|one| one.0 == key).map_or(256, |one| one.1);
        let frames = (0..100).map(|key| Path::unicast(5000).keyed(key, len(key)));
        let mut warnings = read(dealt(BOTH), &Vec::from_iter(frames)).1.warnings;
        let too_long = warnings.extract_if(.., |one| one.contains("longer than its slot"));
        assert_eq!(too_long.count() == 1, odd.iter().any(|one| one.1 > 256));
        assert_eq!(warnings.len(), usize::from(words.is_some()), "{odd:?}");
        assert!(
            words.is_none_or(|words| warnings[0].contains(words)),
            "{warnings:?}"
        );
    }
}

#[test]
fn memory_for_payloads_as_long_as_the_pattern_is_enough() {
    in_sim("", || {
        let frames = Vec::from_iter((0..250).map(|key| Path::unicast(5000).keyed(key, 1024)));
        let builder = || Receiver::builder(dealt(SWAP));
        let expected = model(SWAP, &payloads(0..250, 1024));
        assert!(receive(builder().memory(8 << 20), &frames, None).0 == expected);
        let gpu = Gpu::new(8 << 20);
        let builder = builder().device_memory(gpu.memory(false));
        assert!(receive(builder, &frames, Some(&gpu)).0 == expected);
    });
}

#[test]
fn a_frames_pattern_may_spell_its_repeats_out() {
    in_sim("", || {
        let path = Path::unicast(5000);
        let pieces = [vec![(2, 50)], [(0, 64), (1, 64)].repeat(32)].concat();
        for kind in KINDS.into_iter().chain([STRIDING_DEVX]) {
            let mut receiver = kind.frames().max_frame_len(5000).build().unwrap();
            receiver.join(Filter::udp(path.endpoint())).unwrap();
            for pieces in [&pieces[..], &pieces[..9], &pieces[1..]] {
                let pattern = Pattern::new(pieces.to_vec()).unwrap();
                receiver.set_pattern(pattern.clone()).unwrap();
                for len in [LEN, 1000, LEN + 100] {
                    let sent = path.frame(&datagram(7, len), Quirk::None);
                    nic::inject(&sent);
                    let batch = receiver.recv_timeout(Duration::ZERO).unwrap().unwrap();
                    let frame = batch.iter().next().unwrap();
                    assert!(
                        (0..)
                            .map_while(|array| frame.row(array))
                            .eq(&deal(pieces, &sent))
                    );
                    assert_eq!(frame.bytes(), sent.get(pattern.len()..).unwrap_or_default());
                }
            }
        }
    });
}

#[test]
fn a_pattern_that_does_not_suit_the_layout_is_refused() {
    for (layout, fix) in [
        (
            dealt(TURNS).payload_len(1000),
            "add up to 1000 or to a divisor",
        ),
        (dealt(TURNS).keep_headers(true), "without their headers"),
        (layout().pattern(Pattern::default()), "between 1 and"),
        (
            layout().pattern("0:40000,1:40000".parse().unwrap()),
            "between 1 and",
        ),
    ] {
        let builder = Receiver::builder(layout).backend(Backend::Socket);
        assert_fails(
            builder.read_datagrams([[0; 8]]),
            ErrorKind::InvalidInput,
            fix,
        );
    }
}
