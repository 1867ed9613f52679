//! Blocks in memory that the CPU cannot touch. The same traffic into host memory is the reference.

#![allow(unsafe_code)]

use std::io::{self, Cursor};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rawlane::ErrorKind::{Device, InvalidInput, Unavailable};
use rawlane::{
    Backend, Block, Capture, DeviceMemory, Fill, Format, Layout, Mover, Pattern, Receiver,
    ReceiverBuilder, Report, SourceField,
};

use crate::common::gpu::{Functions, Gpu, OFFSET};
use crate::common::{capture_of_keys, datagram, in_sim, nic, payload, payloads};
use crate::kinds::*;
use crate::traffic::{Path, Quirk, patterns};

const LEN: usize = 192;
const MEMORY: usize = 6 << 20;

/// Its blocks are cut at a loss.
fn builder(kind: Kind, layout: Layout) -> ReceiverBuilder {
    (Receiver::builder(layout)
        .backend(kind.backend)
        .queue(kind.queue))
    .key_setup(kind.setup)
    .ring(RING)
    .window(64)
    .memory(MEMORY)
    .flush_after(Duration::from_secs(3600))
}

/// A slot's segment, length and header, and its row in each array.
type Slot = (u64, Option<usize>, Option<Vec<u8>>, Vec<Vec<u8>>);

fn receive(
    builder: ReceiverBuilder,
    gpu: Option<&Gpu>,
    (path, frames): (Path, &[Vec<u8>]),
    row_lens: &[usize],
) -> (Vec<Slot>, Report) {
    let (mut receiver, mut slots) = (builder.listen(path.endpoint()).unwrap(), Vec::new());
    let mut add = |block: Block| {
        let array = |(array, &row_len): (usize, &usize)| match gpu {
            Some(gpu) => gpu.bytes(block.array_address(array).unwrap(), block.len() * row_len),
            None => block.array(array).unwrap().to_vec(),
        };
        let arrays: Vec<_> = row_lens.iter().enumerate().map(array).collect();
        for slot in 0..block.len() {
            let rows = arrays.iter().zip(row_lens);
            slots.push((
                block.segment(),
                block.packet_len(slot),
                block.header(slot).map(Vec::from),
                rows.map(|(all, len)| all[slot * len..][..*len].to_vec())
                    .collect(),
            ));
        }
    };
    for burst in frames.chunks(21) {
        burst.iter().for_each(|frame| nic::inject(frame));
        take_blocks(&mut receiver, &mut add);
    }
    finish(&mut receiver, add);
    gpu.inspect(|gpu| gpu.assert_nothing_is_written_outside());
    (slots, receiver.report().clone())
}

/// Gives the report of the device memory, in which the card moves payloads and then the user does.
fn same_as_on_host(
    builder: impl Fn() -> ReceiverBuilder,
    traffic: (Path, &[Vec<u8>]),
    row_lens: &[usize],
) -> Report {
    let (expected, reference) = receive(builder(), None, traffic, row_lens);
    let account = |report: &Report| (report.outcomes, report.gaps.clone(), report.restarts);
    let [report, _] = [false, true].map(|has_functions| {
        let gpu = Gpu::new(MEMORY);
        let builder = builder().device_memory(gpu.memory(has_functions));
        let (slots, report) = receive(builder, Some(&gpu), traffic, row_lens);
        for (index, (slot, expected)) in slots.iter().zip(&expected).enumerate() {
            assert_eq!(slot, expected, "slot {index}, {has_functions}");
        }
        assert_eq!(
            (slots.len(), account(&report)),
            (expected.len(), account(&reference))
        );
        report
    });
    report
}

/// With losses, an outage, swaps, duplicates, other lengths, wrong splits, damage and a restart.
fn disturbed(path: Path, seed: u64) -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(seed);
    let mut frames = Vec::new();
    for key in (5000..5400).chain(5500..5700).chain(0..150) {
        let frame = |len, quirk| path.frame(&datagram(key, len), quirk);
        match rng.usize(..90) {
            _ if !(5100..5650).contains(&key) => frames.push(frame(LEN, Quirk::None)),
            0 => {}
            1 => frames.extend([frame(LEN, Quirk::None), frame(LEN, Quirk::None)]),
            2 => frames.insert(frames.len() - rng.usize(1..9), frame(LEN, Quirk::None)),
            3 => frames.push(frame(rng.usize(1..2 * LEN), Quirk::None)),
            4 => frames.push(frame(LEN, Quirk::Tagged)),
            5 => frames.push(frame(LEN, Quirk::BadUdpChecksum)),
            _ => frames.push(frame(LEN, Quirk::None)),
        }
    }
    frames
}

#[test]
fn a_disturbed_stream_gives_the_same_blocks_on_every_queue() {
    in_sim("", || {
        let path = Path::unicast(5000);
        for (seed, kind) in (0..).zip(KINDS) {
            let frames = disturbed(path, seed);
            let cut = || builder(kind, layout().payload_len(LEN)).fill(Fill::Byte(0x5a));
            let report = same_as_on_host(cut, (path, &frames), &[LEN]);
            let of = report.outcomes;
            assert!(report.lost > 100 && report.reordered > 0 && report.restarts == 1);
            assert!(of.duplicate > 0 && of.malformed > 0, "{report:?}");
            same_as_on_host(|| kind.blocks(layout()), (path, &frames), &[LEN]);
        }
    });
}

#[test]
fn patterns_payloads_of_any_length_and_checksums_that_the_card_leaves() {
    in_sim("", || {
        let [_, v6, ..] = Path::all();
        let frames = disturbed(v6, 7);
        let [pieces, _] = patterns();
        let dealt = layout().pattern(Pattern::new(pieces).unwrap());
        for kind in [PLAIN, UMR] {
            same_as_on_host(|| kind.blocks(dealt.clone()), (v6, &frames), &[127, 64, 1]);
        }
        let given = || VERBS.blocks(layout().payload_len(LEN));
        same_as_on_host(given, (v6, &frames[..250]), &[LEN]);

        let frames: Vec<_> = (0..200)
            .map(|key| v6.keyed(key, 1 + key as usize * 37 % 300))
            .collect();
        let mut probe = PLAIN.blocks(layout()).listen(v6.endpoint()).unwrap();
        frames[..60].iter().for_each(|frame| nic::inject(frame));
        let mut slot_len = 0;
        finish(&mut probe, |block| slot_len = block.payload_len());
        same_as_on_host(|| PLAIN.blocks(layout()), (v6, &frames), &[slot_len]);
    });
}

#[test]
fn a_clean_stream_lands_in_place_and_is_flushed() {
    in_sim("", || {
        let path = Path::unicast(5000);
        let frames: Vec<_> = (0..1024).map(|key| path.keyed(key, LEN)).collect();
        let given = || PLAIN.blocks(layout().payload_len(LEN));
        let report = same_as_on_host(given, (path, &frames), &[LEN]);
        assert!(report.copied < 128, "{report:?}");
    });
}

/// One of the four packets of a heap.
fn spead(heap: u64, part: u64, source: u64) -> Vec<u8> {
    let (len, mut packet) = (LEN as u64, vec![0x53, 4, 2, 6, 0, 0, 0, 5]);
    for (id, value) in [(1, heap), (2, 4 * len), (3, part * len), (4, len)] {
        packet.extend((1 << 63 | id << 48 | value).to_be_bytes());
    }
    packet.extend((0x1000_u64 << 48).to_be_bytes());
    packet.extend(payload(heap << 16 | part << 8 | source, LEN));
    packet
}

#[test]
fn heaps_of_several_senders_are_surveyed_and_make_the_same_rows() {
    in_sim("", || {
        let (mut frames, mut rng) = (Vec::new(), Rng::with_seed(1));
        for (heap, source, part) in (16..16 + 1600).map(|n| (n / 16, n / 4 % 4, n % 4)) {
            let from = Path::new(&format!("192.0.2.{}:1234", 10 + source), "192.0.2.1:5000");
            let is_lost = heap > 30 && (rng.usize(..50) == 0 || (source, heap / 10) == (2, 6));
            frames.extend((!is_lost).then(|| from.frame(&spead(heap, part, source), Quirk::None)));
        }
        let layout = Layout::preset(Format::Spead).source(SourceField::Sender);
        let traffic = (Path::unicast(5000), &frames[..]);
        let report = same_as_on_host(|| PLAIN.blocks(layout.clone()), traffic, &[LEN]);
        assert_eq!(
            (report.sources.len(), report.outcomes.placed),
            (4, frames.len() as u64)
        );
    });
}

fn listening(memory: DeviceMemory) -> rawlane::Result<Receiver> {
    let builder = PLAIN.blocks(layout().payload_len(LEN));
    builder
        .device_memory(memory)
        .listen(Path::unicast(5000).endpoint())
}

fn send(receiver: &mut Receiver, keys: impl Iterator<Item = u64>, mut each: impl FnMut(Block)) {
    for burst in keys.collect::<Vec<_>>().chunks(21) {
        Path::unicast(5000).inject(burst.iter().copied(), LEN);
        take_blocks(receiver, &mut each);
    }
}

#[test]
fn a_repeated_key_is_a_duplicate_unless_a_silence_came_before_a_run_of_them() {
    in_sim("", || {
        let gpu = Gpu::new(MEMORY);
        let (mut receiver, mut bytes) = (listening(gpu.memory(false)).unwrap(), Vec::new());
        let mut add = |block| bytes.extend(gpu.payload(&block));
        send(&mut receiver, (0..20).chain([18]).chain(20..30), &mut add);
        thread::sleep(Duration::from_millis(500));
        send(&mut receiver, 2..100, &mut add);
        finish(&mut receiver, add);
        let report = receiver.report();
        assert_eq!((report.outcomes.duplicate, report.restarts), (1, 1));
        assert!(bytes == payloads((0..30).chain(2..100), LEN));
    });
}

#[test]
fn a_block_stays_until_another_thread_gives_it_back_and_the_memory_until_then() {
    in_sim("", || {
        let (gpu, owner, mut held) = (Gpu::new(256 << 10), Arc::new(()), Vec::new());
        let mut receiver = listening(gpu.memory(false).owned_by(Arc::clone(&owner))).unwrap();
        send(&mut receiver, (0..32).chain(64..200), |block| {
            held.push(block)
        });
        held.truncate(2);
        // Twice through the memory.
        send(&mut receiver, 200..3000, drop);
        finish(&mut receiver, drop);
        assert_eq!(receiver.report().outcomes.overrun, 0);
        drop(receiver);
        assert!(gpu.payload(&held[0]) == payloads(0..32, LEN));
        assert!(gpu.payload(&held[1]) == [0; 32 * LEN]);
        assert!(held[0].packet(0).is_none() && held[0].write_to(&mut Vec::new()).is_err());
        assert_eq!(Arc::strong_count(&owner), 2);
        thread::spawn(move || drop(held)).join().unwrap();
        assert_eq!(Arc::strong_count(&owner), 1);
    });
}

#[test]
fn copies_are_made_again_after_their_queue_has_failed() {
    in_sim("", || {
        let gpu = Gpu::new(MEMORY);
        let (mut receiver, mut bytes) = (listening(gpu.memory(false)).unwrap(), Vec::new());
        let mut add = |block| bytes.extend(gpu.payload(&block));
        let mut expected = Vec::new();
        for (round, fault) in
            (0..).zip(["send-error", "send-error:3", "cq-overrun", "send-error:2"])
        {
            nic::fault(fault);
            // An overrun stops the receive queue too, which is replaced before more comes.
            while fault == "cq-overrun" && receiver.report().warnings.is_empty() {
                take_blocks(&mut receiver, &mut add);
            }
            take_blocks(&mut receiver, &mut add);
            let keys = round * 200..round * 200 + 200;
            send(
                &mut receiver,
                keys.clone().filter(|key| key % 200 != 50),
                &mut add,
            );
            expected.extend(keys.flat_map(|key| match key % 200 {
                50 => vec![0; LEN],
                _ => payload(key, LEN),
            }));
        }
        finish(&mut receiver, add);
        assert!(bytes == expected, "{:?}", receiver.report());
    });
}

/// Once its flag is set, its fill does nothing, or fails.
struct Broken(Functions, Arc<AtomicBool>, Option<io::ErrorKind>);

impl Mover for Broken {
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the caller's.
        unsafe { self.0.write(to, bytes) }
    }

    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        // SAFETY: the caller's.
        unsafe { self.0.copy(to, from, len) }
    }

    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        match self.1.load(SeqCst) {
            true => self.2.map_or(Ok(()), |kind| Err(kind.into())),
            // SAFETY: the caller's.
            false => unsafe { self.0.fill(to, len, byte) },
        }
    }

    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        // SAFETY: the caller's.
        unsafe { self.0.read(from, into) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[test]
fn no_block_is_delivered_once_a_move_has_failed() {
    in_sim("--no-roce", || {
        let (gpu, is_broken, mut bytes) = (Gpu::new(MEMORY), Arc::default(), Vec::new());
        assert_fails(
            listening(gpu.memory(false)),
            Unavailable,
            "or give a mover of your own",
        );
        let functions = Functions(gpu.clone(), Vec::new());
        let mover = Broken(
            functions,
            Arc::clone(&is_broken),
            Some(io::ErrorKind::OutOfMemory),
        );
        let mut receiver = listening(gpu.memory(false).moved_by(mover)).unwrap();
        send(&mut receiver, 0..200, |block| {
            bytes.extend(gpu.payload(&block))
        });
        assert!(bytes == payloads(0..192, LEN));
        is_broken.store(true, SeqCst);
        Path::unicast(5000).inject(201..220, LEN);
        receiver.stop();
        assert_fails(receiver.recv(), Device, "from key 192 on");
        assert!(receiver.recv().unwrap().is_none() && receiver.is_finished());
        let report = receiver.report();
        assert!(!report.complete && report.warnings.concat().contains("out of memory"));
    });
}

#[test]
fn the_test_pattern_finds_memory_that_is_not_what_it_is_said_to_be() {
    in_sim("", || {
        let (gpu, other) = (Gpu::new(MEMORY), Gpu::new(MEMORY));
        let idle = Broken(
            Functions(gpu.clone(), Vec::new()),
            Arc::new(true.into()),
            None,
        );
        let refused = listening(gpu.memory(false).moved_by(idle));
        assert_fails(
            refused,
            Device,
            "your functions failed to write a test pattern",
        );
        // The card and the functions reach different bytes.
        let (file, address) = (&*other.file, gpu.address);
        let memory = DeviceMemory::dmabuf(file, OFFSET, MEMORY, address).unwrap();
        let refused = listening(memory.moved_by(Functions(gpu, Vec::new())));
        assert_fails(refused, Device, "the card failed to write a test pattern");
    });
}

#[test]
fn a_pointer_is_registered_as_it_is() {
    in_sim("", || {
        let gpu = Gpu::new(MEMORY);
        // SAFETY: the card refuses it.
        let unknown = unsafe { DeviceMemory::pointer(gpu.address, MEMORY) }.unwrap();
        assert_fails(listening(unknown), Unavailable, "nvidia-peermem");

        let mapping = memmap2::MmapOptions::new().map_raw(&*gpu.file).unwrap();
        let address = mapping.as_mut_ptr().expose_provenance() as u64 + OFFSET;
        let (gpu, mut bytes) = (Gpu { address, ..gpu }, Vec::new());
        // SAFETY: the mapping is kept, and has no references.
        let memory = unsafe { DeviceMemory::pointer(address, MEMORY) }.unwrap();
        let mut receiver = listening(memory.owned_by(mapping)).unwrap();
        let mut add = |block| bytes.extend(gpu.payload(&block));
        send(
            &mut receiver,
            (0..100).chain([101, 100]).chain(102..200),
            &mut add,
        );
        finish(&mut receiver, add);
        assert!(bytes == payloads(0..200, LEN));
    });
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    in_sim("", || {
        let (gpu, endpoint) = (Gpu::new(MEMORY), Path::unicast(5000).endpoint());
        let refuses = |builder: ReceiverBuilder, text| {
            assert_fails(
                builder.device_memory(gpu.memory(false)).listen(endpoint),
                InvalidInput,
                text,
            );
        };
        let inside = Layout::new(4, "4:u32be".parse().unwrap()).unwrap();
        refuses(PLAIN.blocks(inside), "header_len() of at least 8");
        refuses(
            PLAIN.blocks(layout().keep_headers(true)),
            "leave out keep_headers()",
        );
        refuses(
            PLAIN.blocks(layout()).backend(Backend::Socket),
            "the socket back end cannot",
        );
        refuses(
            PLAIN.blocks(layout()).share("gpu").unwrap(),
            "cannot be shared",
        );
        let capture = Capture::from_reader(Cursor::new(capture_of_keys(0..9, LEN))).unwrap();
        let builder = Receiver::builder(layout()).device_memory(gpu.memory(true));
        assert_fails(builder.read(capture), InvalidInput, "this is a capture");

        let part = |offset, len, address| DeviceMemory::dmabuf(&*gpu.file, offset, len, address);
        for len in [1, 4096] {
            let small = part(OFFSET, len, gpu.address).unwrap();
            assert_fails(
                listening(small),
                InvalidInput,
                "give 1 MiB of device memory",
            );
        }
        assert_fails(part(OFFSET, 0, gpu.address), InvalidInput, "true length");
        assert_fails(part(0, 4096, u64::MAX - 4095), InvalidInput, "true length");
        assert_fails(
            part(OFFSET, 2 * MEMORY, gpu.address),
            InvalidInput,
            "too small",
        );
        assert_fails(part(0, MEMORY, gpu.address), InvalidInput, "equal modulo");
        let odd = part(OFFSET + 8, MEMORY, gpu.address + 8).unwrap();
        assert_fails(listening(odd), InvalidInput, "a multiple of 64");
        let file = tempfile::tempfile().unwrap();
        file.set_len(MEMORY as u64).unwrap();
        let plain = DeviceMemory::dmabuf(file, 0, MEMORY, 0).unwrap();
        assert_fails(listening(plain), Unavailable, "is a dma-buf");
    });
}
