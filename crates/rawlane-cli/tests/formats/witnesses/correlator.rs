//! A correlator's input, as spead2 sends it from `antennas.py`.

use std::time::Duration;

use rawlane::{Backend, Block, Format, Layout, Receiver, SourceField};

use crate::common::gpu::Gpu;
use crate::common::*;

const ANTENNAS: usize = 16;
const STEP: u64 = 524_288;
const HEAP_BYTES: usize = 4096;
const PARTS: usize = 4;
/// In heaps. Neither end is at a chunk's.
const CHUNK: u64 = 16;
const FIRST: u64 = 1_000_003;
const HEAPS: u64 = 480;

fn was_sent(heap: u64, antenna: usize) -> bool {
    match antenna {
        5 => heap - FIRST >= HEAPS / 4,
        11 => !(HEAPS / 2..HEAPS / 2 + 40).contains(&(heap - FIRST)),
        _ => true,
    }
}

/// Checks the chunk that starts with this heap, and gives the heap after it.
fn check(block: &Block, payload: &[u8], first: u64) -> u64 {
    let end = (first + 1).next_multiple_of(CHUNK).min(FIRST + HEAPS);
    assert_eq!(
        (block.sources(), block.packets_per_frame()),
        (ANTENNAS, PARTS)
    );
    assert_eq!(block.first_key(), first * PARTS as u64);
    assert_eq!(
        payload.len(),
        (end - first) as usize * ANTENNAS * HEAP_BYTES
    );
    for (index, bytes) in payload.chunks(HEAP_BYTES).enumerate() {
        let (heap, antenna) = (first + (index / ANTENNAS) as u64, index % ANTENNAS);
        let is_there = was_sent(heap, antenna);
        let word = (heap << 32 | antenna as u64) * u64::from(is_there);
        assert!(
            bytes == word.to_be_bytes().repeat(HEAP_BYTES / 8),
            "heap {heap} of {antenna}"
        );
        assert_eq!(block.present()[index * PARTS..][..PARTS], [is_there; PARTS]);
        let timestamp = block.items(index * PARTS).find(|&(id, _)| id == 0x1600);
        assert_eq!(timestamp, is_there.then_some((0x1600, heap * STEP)));
    }
    end
}

#[test]
#[ignore = "needs the programs that scripts/witnesses installs"]
fn spead2_s_16_antennas_give_exact_chunks() {
    in_sim("--lossless --strict", || {
        let folder = std::env::var("RAWLANE_WITNESSES").expect("run scripts/witnesses");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/antennas.py");
        for (threads, is_on_device) in [(1, false), (2, false), (1, true), (2, true)] {
            let layout = (Layout::preset(Format::Spead).key("item:0x1600".parse().unwrap()))
                .step(STEP)
                .source("item:0x4101".parse::<SourceField>().unwrap())
                .sources("0-15".parse().unwrap());
            let mut builder = (Receiver::builder(layout).backend(Backend::Mlx5))
                .threads(threads)
                .window(256)
                .ring(2048)
                .block_packets(CHUNK as usize * ANTENNAS * PARTS)
                .flush_after(Duration::MAX);
            let gpu = is_on_device.then(|| Gpu::new(160 << 20));
            if let Some(gpu) = &gpu {
                builder = builder.device_memory(gpu.memory(false));
            }
            let groups = "udp://239.10.0.0+15:7148".parse().unwrap();
            let (mut receiver, scratch) = (builder.listen_to(groups).unwrap(), Scratch::new());
            let mut senders = scratch.start(&format!(
                "sim --peer -- '{folder}/python/bin/python' '{script}' {FIRST} {HEAPS}"
            ));
            let pairs =
                (FIRST..FIRST + HEAPS).flat_map(|heap| (0..ANTENNAS).map(move |one| (heap, one)));
            let sent = PARTS * pairs.filter(|&(heap, one)| was_sent(heap, one)).count();
            let mut next = FIRST;
            // On a busy host the senders are slow, so only a standstill counts as a hang.
            while !receiver.is_finished() {
                let before = receiver.report().received;
                wait_until("more packets have come", || {
                    while let Some(block) =
                        receiver.recv_timeout(Duration::from_millis(20)).unwrap()
                    {
                        let on_device = gpu.as_ref().map(|gpu| gpu.payload(&block));
                        next = check(
                            &block,
                            on_device.as_deref().unwrap_or(block.payload()),
                            next,
                        );
                    }
                    let report = receiver.report();
                    assert_eq!(report.unplaced, 0, "{report:?}");
                    if senders.has_ended() && report.outcomes.placed == sent as u64 {
                        receiver.stop();
                    }
                    receiver.is_finished() || receiver.report().received > before
                });
            }
            senders.finish().exits(0);
            let report = receiver.report();
            assert_eq!(
                (next, report.unplaced, report.restarts),
                (FIRST + HEAPS, 0, 0)
            );
            assert!(report.hit_rate > 0.25, "{report:?}");
        }
    });
}
