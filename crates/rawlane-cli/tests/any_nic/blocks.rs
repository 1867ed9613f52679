//! Conformance of the block level: the same traffic gives the same blocks and the same report as a
//! naive model and a capture of it do, which is what the cards are held to.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::time::{Duration, SystemTime};

use rawlane::{
    Backend, Block, Capture, Device, Endpoint, Layout, Pattern, Receiver, ReceiverBuilder, Report,
    datagrams,
};

use crate::common::{datagram, payload, payloads, wait_until};
use crate::network::*;
use crate::traffic::{Path, Quirk, deal, pcap};

on_both!(
    a_clean_stream,
    a_stream_with_every_fault,
    a_pattern_deals_payloads_out,
    a_pattern_reorders_and_repeats,
    a_backup_leg_fills_the_holes,
    senders_are_told_apart,
    damaged_packets_are_not_placed,
    fragments_are_reassembled_by_the_kernel,
);

const KEYS: std::ops::Range<u64> = 1005..1400;
/// The first packets get their outcome only when they have shown the payloads' length.
const SAMPLE: usize = 80;
/// A key, a length and a quirk.
type Packet = (u64, usize, Quirk);

/// Each version of IP, to this host and to a group. IPv6's group is for one sender.
fn paths() -> [(Path, Endpoint); 4] {
    let any = |path: Path| (path, path.endpoint());
    let specific = Path::new("[2001:db8::9]:1234", "[ff35::1]:5000");
    [
        any(Path::unicast(5000)),
        any(Path::new("192.0.2.9:1234", "239.1.2.3:5000")),
        any(Path::new("[2001:db8::9]:1234", "[2001:db8::1]:5000")),
        (specific, specific.source_specific()),
    ]
}

/// Its blocks depend on the packets alone, and not on the clock.
fn builder(layout: Layout) -> ReceiverBuilder {
    let builder = Receiver::builder(layout)
        .window(64)
        .block_packets(32)
        .memory(16 << 20);
    builder.flush_after(Duration::from_secs(3600))
}

#[derive(Default, PartialEq)]
struct Output {
    /// The first key, the presence map and the arrays of each block.
    blocks: Vec<(u64, Vec<bool>, Vec<Vec<u8>>)>,
    file: Vec<u8>,
}

impl Output {
    fn add(&mut self, block: Block) {
        block.write_to(&mut self.file).unwrap();
        let arrays = (0..).map_while(|array| block.array(array).map(Vec::from));
        (self.blocks).push((block.first_key(), block.present().into(), arrays.collect()));
    }
}

/// Sends the frames in bursts that the smallest socket buffer holds. `uncounted` of them get no outcome.
fn receive_live(
    network: &Network,
    mut receiver: Receiver,
    frames: &[Vec<u8>],
    uncounted: usize,
) -> (Output, Report) {
    let (cable, mut output) = (network.cable(), Output::default());
    stay_on_this_core();
    for (sent, frame) in (1_usize..).zip(frames) {
        cable.send(frame);
        if sent % 8 == 0 {
            let due = if sent < 2 * SAMPLE {
                0
            } else {
                sent.saturating_sub(uncounted)
            };
            receive(&mut receiver, due, |block| output.add(block));
        }
    }
    receive(&mut receiver, frames.len() - uncounted, |block| {
        output.add(block)
    });
    finish(&mut receiver, |block| output.add(block));
    (output, receiver.report().clone())
}

fn read(layout: Layout, frames: &[Vec<u8>]) -> (Output, Report) {
    let capture = Capture::from_reader(Cursor::new(pcap(frames))).unwrap();
    let (mut receiver, mut output) = (builder(layout).read(capture).unwrap(), Output::default());
    while let Some(block) = receiver.recv().unwrap() {
        output.add(block);
    }
    (output, receiver.report().clone())
}

/// The file, and the packets that are placed, duplicate, malformed, lost and reordered.
fn model(packets: &[Packet], full: usize) -> (Vec<u8>, [u64; 5]) {
    let (mut placed, mut duplicate, mut malformed, mut reordered) = (BTreeMap::new(), 0, 0, 0);
    for &(key, len, _) in packets {
        if len > full {
            malformed += 1;
        } else if placed.insert(key, payload(key, len)).is_some() {
            duplicate += 1;
        } else if placed.keys().last() > Some(&key) {
            reordered += 1;
        }
    }
    let row = |key| deal(&[(0, full)], placed.get(&key).map_or(&[], |bytes| bytes)).concat();
    let (file, placed) = (KEYS.flat_map(row).collect(), placed.len() as u64);
    (
        file,
        [
            placed,
            duplicate,
            malformed,
            KEYS.end - KEYS.start - placed,
            reordered,
        ],
    )
}

fn conforms(network: &Network, backend: Backend, layout: &Layout, packets: &[Packet], len: usize) {
    let (file, counts) = model(packets, len);
    for (path, endpoint) in paths() {
        println!("{len} bytes to {endpoint}");
        let frame = |&(key, len, quirk): &Packet| path.frame(&datagram(key, len), quirk);
        let frames: Vec<_> = packets.iter().map(frame).collect();
        let receiver = builder(layout.clone())
            .backend(backend)
            .listen(endpoint)
            .unwrap();
        let (output, report) = receive_live(network, receiver, &frames, 0);
        let of = report.outcomes;
        assert_eq!(
            [
                of.placed,
                of.duplicate,
                of.malformed,
                report.lost,
                report.reordered
            ],
            counts
        );
        assert_eq!(
            (&*report.backend, report.host_drops),
            (backend.name(), Some(0))
        );
        assert!(output.file == file, "the file is not the model's");

        let (captured, reference) = read(layout.clone(), &frames);
        assert!(output == captured, "the blocks are not the capture's");
        assert_eq!(
            (report.outcomes, &report.gaps),
            (reference.outcomes, &reference.gaps)
        );
        let warnings = |report: Report| {
            let all = report.warnings.into_iter();
            BTreeSet::from_iter(all.filter(|one| !one.contains("rmem_max")))
        };
        assert_eq!(warnings(report), warnings(reference));
    }
}

fn clean(len: usize) -> Vec<Packet> {
    KEYS.map(|key| (key, len, Quirk::None)).collect()
}

fn a_clean_stream(network: &Network, backend: Backend) {
    for len in SIZES {
        conforms(network, backend, &layout(), &clean(len), len);
    }
}

fn a_stream_with_every_fault(network: &Network, backend: Backend) {
    for len in SIZES {
        let change = |packet @ (key, ..): Packet| match key % 23 {
            _ if !(1090..1390).contains(&key) => vec![packet],
            _ if (1200..1240).contains(&key) => vec![],
            1 => vec![],
            5 => vec![packet; 3],
            9 => vec![(key, len / 3, Quirk::None)],
            13 => vec![(key, len + 1, Quirk::None)],
            17 => vec![(key, len, Quirk::Options)],
            _ => vec![packet],
        };
        let mut packets: Vec<_> = clean(len).into_iter().flat_map(change).collect();
        for at in (90..packets.len() - 20).step_by(17) {
            packets.swap(at, at + 1 + at % 11);
        }
        conforms(network, backend, &layout().payload_len(len), &packets, len);
    }
}

fn a_pattern_deals_payloads_out(network: &Network, backend: Backend) {
    let pattern = Pattern::new([(1, 500), (0, 24), (1, 500)]).unwrap();
    conforms(
        network,
        backend,
        &layout().pattern(pattern),
        &clean(1024),
        1024,
    );
}

fn a_pattern_reorders_and_repeats(network: &Network, backend: Backend) {
    let path = Path::unicast(5000);
    let len = |key| match key {
        1200 => None,
        1250 => Some(300),
        1300 => Some(1280),
        _ => Some(1024),
    };
    let frames = Vec::from_iter(KEYS.filter_map(|key| Some(path.keyed(key, len(key)?))));
    let sent = Vec::from_iter(KEYS.flat_map(|key| {
        let mut bytes = payload(key, len(key).unwrap_or(0));
        bytes.resize(bytes.len().max(1024), 0);
        bytes
    }));
    // A socket scatters the first, and copies the second.
    for half in [128, 16] {
        let pattern = Pattern::with_offsets([(0, half, half), (0, half, 0)]).unwrap();
        let builder = builder(layout().pattern(pattern)).backend(backend);
        let receiver = builder.listen(path.endpoint()).unwrap();
        let swapped =
            (sent.chunks(2 * half)).flat_map(|turn| [&turn[half..], &turn[..half]].concat());
        assert!(receive_live(network, receiver, &frames, 0).0.file == Vec::from_iter(swapped));
    }
}

fn a_backup_leg_fills_the_holes(network: &Network, backend: Backend) {
    let legs = [
        Path::unicast(5000),
        Path::new("192.0.2.9:1234", "239.1.2.3:5002"),
    ];
    let builder = builder(layout())
        .backend(backend)
        .backup(legs[1].endpoint(), None);
    let is_sent = |&(key, leg): &(u64, usize)| key % 7 != [2, 5][leg];
    let sent = KEYS.flat_map(|key| [(key, 0), (key, 1)]).filter(is_sent);
    let frames: Vec<_> = sent.map(|(key, leg)| legs[leg].keyed(key, 1024)).collect();
    let receiver = builder.listen(legs[0].endpoint()).unwrap();
    let (output, report) = receive_live(network, receiver, &frames, 0);
    assert!(output.file == payloads(KEYS, 1024));
    assert_eq!((report.lost, report.received), (0, frames.len() as u64));
    assert_eq!(report.host_drops, Some(0));
}

fn damaged_packets_are_not_placed(network: &Network, backend: Backend) {
    for (path, endpoint) in paths() {
        let quirk = |key| match key {
            1200 => Quirk::BadUdpChecksum,
            1300 => Quirk::BadIpChecksum,
            _ => Quirk::None,
        };
        let frames: Vec<_> = KEYS
            .map(|key| path.frame(&datagram(key, 1024), quirk(key)))
            .collect();
        // The kernel discards them before a socket's reader sees them.
        let seen = if backend == Backend::Xdp { 2 } else { 0 };
        let receiver = builder(layout()).backend(backend).listen(endpoint).unwrap();
        let (_, report) = receive_live(network, receiver, &frames, 2 - seen);
        assert_eq!((report.lost, report.outcomes.malformed), (2, seen as u64));
    }
}

fn fragments_are_reassembled_by_the_kernel(network: &Network, backend: Backend) {
    network.set_mtu(1500);
    for (path, endpoint) in paths() {
        let mut receiver = builder(layout()).backend(backend).listen(endpoint).unwrap();
        let socket = network.far(|| std::net::UdpSocket::bind(path.source).unwrap());
        let mut file = Vec::new();
        let mut keep = |block: Block| block.write_to(&mut file).unwrap();
        for key in 0..100 {
            socket
                .send_to(&datagram(key, 8192), path.destination)
                .unwrap();
            receive(&mut receiver, 0, &mut keep);
        }
        receive(&mut receiver, 100, &mut keep);
        finish(&mut receiver, &mut keep);
        assert!(file == payloads(0..100, 8192));
        let is_named = receiver
            .report()
            .warnings
            .iter()
            .any(|one| one.contains("come as IP fragments"));
        assert_eq!(is_named, backend == Backend::Xdp);
    }
}

fn senders_are_told_apart(network: &Network, backend: Backend) {
    let paths = ["192.0.2.8:1234", "192.0.2.9:1234"].map(|from| Path::new(from, "239.1.2.3:5000"));
    let frames: Vec<_> = KEYS
        .flat_map(|key| paths.map(|path| path.keyed(key, 64)))
        .collect();
    let layout = layout().source(rawlane::SourceField::Sender);
    let receiver = builder(layout.clone())
        .window(16)
        .backend(backend)
        .listen(paths[0].endpoint());
    let (output, report) = receive_live(network, receiver.unwrap(), &frames, 0);
    assert!(output.file == payloads(KEYS.flat_map(|key| [key, key]), 64));
    assert_eq!(report.sources.len(), 2);
}

/// Sends each run as one message, which a socket gets merged.
fn receive_runs(network: &Network, layout: &Layout, runs: &[Vec<Vec<u8>>]) -> (Output, Report) {
    let listening = builder(layout.clone())
        .backend(Backend::Socket)
        .listen(UNICAST.parse().unwrap());
    let (mut receiver, mut output) = (listening.unwrap(), Output::default());
    let (device, mut sender, to) = network.far(|| {
        let device = Device::open("far", Backend::Socket).unwrap();
        let mut sender = datagrams::Sender::builder(&device).build().unwrap();
        let to = sender.resolve("192.0.2.1:5000".parse().unwrap()).unwrap();
        (device, sender, to)
    });
    stay_on_this_core();
    let mut sent = 0;
    for some in runs.chunks(3) {
        for run in some {
            let mut burst: Vec<_> = run
                .iter()
                .map(|one| device.register(one.clone()).unwrap())
                .collect();
            sent += sender.send(&mut burst, &to).unwrap();
            sender.flush(HANG, |_, result| result.unwrap()).unwrap();
        }
        receive(
            &mut receiver,
            if sent < SAMPLE { 0 } else { sent },
            |block| output.add(block),
        );
    }
    finish(&mut receiver, |block| output.add(block));
    (output, receiver.report().clone())
}

#[test]
fn a_socket_lands_a_clean_stream_in_place() {
    as_anyone(|network| {
        for (len, run) in [(1024, 1), (1024, 50), (8192, 7), (600, 64)] {
            let all: Vec<_> = (0..2000).map(|key| datagram(key, len)).collect();
            let runs: Vec<_> = all.chunks(run).map(Vec::from).collect();
            let (output, report) = receive_runs(network, &layout(), &runs);
            assert!(output.file == payloads(0..2000, len));
            assert!(
                report.hit_rate > 0.75,
                "{len} bytes in runs of {run}: {report:?}"
            );
        }
    });
}

#[test]
fn merged_runs_of_any_shape_give_what_a_capture_does() {
    as_anyone(|network| {
        let plain = layout().payload_len(1024);
        let dealt = (plain.clone()).pattern(Pattern::new([(1, 500), (0, 24), (1, 500)]).unwrap());
        for (seed, layout) in (0..12).zip([plain, dealt].iter().cycle()) {
            let (mut dice, mut runs, mut key) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
            while key < 3000 {
                // Stretches with and without merging, which are clean for long enough to land.
                let count = if key / 500 % 2 == 1 && dice.u8(..30) > 0 {
                    1
                } else {
                    dice.u64(1..50)
                };
                let is_odd = key > 200 && dice.u64(..400) < count;
                let [len, last_len] = match dice.u8(..4) {
                    0 if is_odd => [1024, 7],
                    1 if is_odd => [1025, 1024],
                    2 if is_odd => [508, 508],
                    _ => [1024, 1024],
                };
                key = key + u64::from(is_odd) * dice.u64(..5) - 2 * u64::from(is_odd);
                let len_of = |index| if index + 1 == count { last_len } else { len };
                runs.push(
                    (0..count)
                        .map(|index| datagram(key + index, len_of(index)))
                        .collect(),
                );
                key += count;
            }
            let (output, report) = receive_runs(network, layout, &runs);
            let frame = |datagram: &Vec<u8>| Path::unicast(5000).frame(datagram, Quirk::None);
            let frames: Vec<_> = runs.iter().flatten().map(frame).collect();
            let (captured, reference) = read(layout.clone(), &frames);
            assert!(output == captured, "seed {seed}");
            assert_eq!(report.outcomes, reference.outcomes);
            assert!(
                report.hit_rate > 0.1 && report.copied > 300,
                "seed {seed}: {report:?}"
            );
        }
    });
}

#[test]
fn blocks_have_the_kernel_s_times() {
    as_anyone(|network| {
        let cable = network.cable();
        let listen = || {
            builder(layout())
                .backend(Backend::Socket)
                .timestamps(true)
                .listen(UNICAST.parse().unwrap())
        };
        let mut receiver = listen().unwrap();
        let (mut keys, mut is_earlier) =
            ((0..).map(|key| Path::unicast(5000).keyed(key, 64)), false);
        // The kernel takes a moment to start stamping.
        wait_until("a packet's time is before its reading", || {
            let nanoseconds = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
            let start = nanoseconds();
            keys.by_ref().take(128).for_each(|frame| cable.send(&frame));
            let sending = start..nanoseconds();
            receive(&mut receiver, 0, |block| {
                is_earlier |= block
                    .timestamps()
                    .unwrap()
                    .iter()
                    .all(|time| sending.contains(time));
            });
            is_earlier
        });
    });
}
