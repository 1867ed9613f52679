//! Prediction never changes a result. Each stream is received three ways: predicted and copied,
//! predicted and landed, and with every packet read in full, which a tap brings about.

use fastrand::Rng;

use super::*;
use crate::SourceField;

const LEN: usize = 32;
/// Enough for anything to be learned with a window of [`WINDOW`].
const CLEAN_START: u64 = 700;
const WINDOW: usize = 64;

struct Stream {
    name: &'static str,
    layout: Layout,
    /// The datagrams that a sender sends for each number, the data last.
    encode: Box<dyn Fn(u64) -> Vec<Vec<u8>>>,
}

fn stream(name: &'static str, layout: Layout, header: impl Fn(u64) -> Vec<u8> + 'static) -> Stream {
    let encode = move |n| vec![[header(n), payload(n, LEN)].concat()];
    Stream {
        name,
        layout,
        encode: Box::new(encode),
    }
}

fn be(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn le(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn rtp_header(n: u64) -> Vec<u8> {
    let mut header = rtp(65_000 + n, 6, n % 9 == 8, &[]);
    header[4..8].copy_from_slice(&(n as u32 / 9 * 1501).to_be_bytes());
    header
}

/// The step is 3,333,333,333 and a third picoseconds, or else 48 ticks of 12,000 a second.
fn vita49(n: u64, stream: u32, kinds: u32) -> Vec<u8> {
    let (seconds, fraction) = match kinds {
        0x60 => (n / 300, n % 300 * 10_000_000_000 / 3),
        _ => (n / 250, n % 250 * 48),
    };
    let mut words = vec![
        0x1800_0000 | (kinds | n as u32 & 15) << 16,
        stream,
        0x6a_621e,
        0,
    ];
    if kinds != 0 {
        words.extend([
            1000 + seconds as u32,
            (fraction >> 32) as u32,
            fraction as u32,
        ]);
    }
    words[0] |= (words.len() + LEN / 4) as u32;
    be(&words)
}

fn spead(items: &[(u64, u64)]) -> Vec<u8> {
    let pointers = items.iter().map(|(id, value)| id << 48 | value);
    let words = [0x5304_0206 << 32 | items.len() as u64]
        .into_iter()
        .chain(pointers);
    words.flat_map(u64::to_be_bytes).collect()
}

fn heap_items(heap: u64, size: u64, offset: u64, len: u64) -> Vec<(u64, u64)> {
    vec![
        (0x8001, heap),
        (0x8002, size),
        (0x8003, offset),
        (0x8004, len),
    ]
}

/// Heaps of four packets, with a timestamp, an antenna and the data's address.
fn meerkat(n: u64, antenna: u64, heap: u64) -> Vec<u8> {
    let mut items = heap_items(heap, 4 * LEN as u64, n % 4 * LEN as u64, LEN as u64);
    items.extend([(0x9600, n / 4 * 512), (0xc101, antenna), (0x4300, 0)]);
    spead(&items)
}

/// As spead2 cuts a heap: only its first packet has the item, and both ends are short.
fn spead2(n: u64) -> Vec<Vec<u8>> {
    let (heap, part, size) = (1 + n / 8, n % 8, 7 * LEN as u64);
    let (offset, len) = match part {
        0 => (0, LEN as u64 - 8),
        7 => (size - 8, 8),
        _ => (part * LEN as u64 - 8, LEN as u64),
    };
    let mut items = heap_items(heap, size, offset, len);
    items.extend((part == 0).then_some((0x1000, 0)));
    vec![[spead(&items), payload(n, len as usize)].concat()]
}

fn vdif(n: u64, thread: u64) -> Vec<u8> {
    let (second, frame) = (1000 + n as u32 / 100, n as u32 % 100);
    le(&[
        second,
        46 << 24 | frame,
        4 + LEN as u32 / 8,
        (thread as u32) << 16 | 1,
        0,
        0,
        0,
        0,
    ])
}

fn sls(n: u64, module: u64) -> Vec<u8> {
    let (frame, packet) = (1 + n as u32 / 8, n as u32 % 8);
    le(&[
        frame,
        0,
        7,
        packet,
        0,
        0,
        99 * frame,
        0,
        module as u32,
        0,
        0,
        0x0203_0000,
    ])
}

/// Images of ten packets, whose short block id wraps.
fn gvsp(n: u64, is_extended: bool) -> Vec<Vec<u8>> {
    let (block, id) = (65_490 + n as u32 / 10, 1 + n as u32 % 10);
    let header = |block: u32, format: u32, id: u32| match is_extended {
        false => be(&[(block - 1) % 65_535 + 1, format << 24 | id]),
        true => be(&[0, (0x80 | format) << 24, 0, block, id]),
    };
    let image = be(&[1, 0, 0, 0x0108_0001, 10 * LEN as u32, 1, 0, 0, 0]);
    let mut packets = Vec::new();
    if id == 1 {
        packets.extend((n > 0).then(|| [header(block - 1, 2, 11), vec![0; 8]].concat()));
        packets.push([header(block, 1, 0), image].concat());
    }
    packets.push([header(block, 3, id), payload(n, LEN)].concat());
    packets
}

/// One, two and three messages in turn.
fn feed(n: u64, name: &[u8]) -> Vec<Vec<u8>> {
    let (first, count) = (1 + n / 3 * 6 + [0, 1, 3][n as usize % 3], 1 + n as u16 % 3);
    let message = |_| [&[0, 6][..], &payload(n, 6)].concat();
    let messages: Vec<_> = (0..count).flat_map(message).collect();
    vec![[name, &first.to_be_bytes(), &count.to_be_bytes(), &messages].concat()]
}

fn streams() -> Vec<Stream> {
    let preset = Layout::preset;
    let of = |name, layout, encode: fn(u64) -> Vec<Vec<u8>>| Stream {
        name,
        layout,
        encode: Box::new(encode),
    };
    let words = |words: [u64; 3]| words.map(u64::to_be_bytes).concat();
    let by_timestamp = preset(Format::Spead).key(field("42:u48be")).step(512);
    let by_items = preset(Format::Spead).key(field("item:0x1600")).step(512);
    vec![
        stream("plain", spelled(8, "0:u64be"), |n| {
            (5 + n).to_be_bytes().into()
        }),
        stream("short key", spelled(4, "1:u16le&0x3ff0"), |n| {
            le(&[(n as u32) << 12])
        }),
        stream("key in the payload", spelled(4, "8:u64be"), move |n| {
            words([n / 7, n, 0])
        }),
        stream("step", spelled(24, "12:u32be").step(48), move |n| {
            words([0, 48 * n, 0])
        }),
        stream(
            "outer",
            spelled(24, "15:u8").step(2).outer(field("6:u16be"), 20),
            move |n| words([n / 20, n % 20 * 2, 0]),
        ),
        stream(
            "match",
            spelled(24, "0:u64be")
                .matching(field("20:u32be"), 9)
                .trailer_len(2),
            move |n| words([n, n / 3, 9]),
        ),
        stream(
            "sources",
            spelled(24, "0:u64be").source(field("15:u8")),
            move |n| words([n / 3, n * 2 % 3, 0]),
        ),
        stream("no key", Layout::unkeyed().payload_len(LEN + 2), |_| {
            vec![7; 2]
        }),
        of(
            "count",
            spelled(16, "6:u64be").count(field("14:u16be")),
            |n| feed(n, b"a feed"),
        ),
        stream("rtp", Layout::rtp(), rtp_header),
        stream("rtp extension", Layout::rtp(), |n| {
            [
                &[0x91],
                &rtp_header(n)[1..],
                &be(&[5, 0xbede_0001, n as u32]),
            ]
            .concat()
        }),
        of("rtp of any length", Layout::rtp(), |n| {
            vec![[rtp_header(n), payload(n, 8 + n as usize * 7 % 30)].concat()]
        }),
        of("rtp audio", Layout::rtp(), |n| {
            let mut packet = rtp(n, 6, false, &payload(n, [32, 32, 16][n as usize % 3]));
            packet[4..8].copy_from_slice(&(n as u32 / 3 * 20 + n as u32 % 3 * 8).to_be_bytes());
            vec![packet]
        }),
        stream("st2110-20", preset(Format::St2110_20), |n| {
            let (high, line) = ((65_000 + n as u32) >> 16, n as u32 % 45);
            let start = rtp(65_000 + n, 6, line == 44, &[]);
            [start, be(&[high << 16 | LEN as u32, line << 16])].concat()
        }),
        of("rtp beside repair packets", Layout::rtp(), |n| {
            let repair = [
                &[0x80, 110][..],
                &rtp(9000 + n / 100, 6, false, &[1; LEN])[2..],
            ]
            .concat();
            let own = [rtp_header(n), payload(n, LEN)].concat();
            (n % 100 == 50)
                .then_some(repair)
                .into_iter()
                .chain([own])
                .collect()
        }),
        of("difi in link frames", preset(Format::Difi), |n| {
            let start = be(&[(n as u32) << 20 | (12 + LEN as u32 / 4), 0x4000_0002, 1]);
            vec![
                [
                    b"VRLP".into(),
                    start,
                    vita49(n, 1, 0x60),
                    payload(n, LEN),
                    b"VEND".into(),
                ]
                .concat(),
            ]
        }),
        stream("difi out of phase", preset(Format::Difi), |n| {
            let mut header = vita49(n / 2, n as u32 % 2, 0x60);
            let time = u64::from_be_bytes(*header.last_chunk().unwrap()) + n % 2 * 1_700_000_000;
            header[20..].copy_from_slice(&time.to_be_bytes());
            header
        }),
        stream(
            "sources out of phase",
            spelled(24, "6:u16be").step(16).source(field("15:u8")),
            move |n| words([8 * n, n % 2, 0]),
        ),
        stream(
            "spead items",
            by_items.clone().source(field("item:0x4101")),
            |n| meerkat(n / 2, n % 2, n / 8 * 2 + n % 2),
        ),
        stream("spead items in the first packet", by_items, |n| {
            let mut items =
                heap_items(n / 32 * 7, 32 * LEN as u64, n % 32 * LEN as u64, LEN as u64);
            items.extend((n % 32 == 0).then_some((0x9600, n / 32 * 512)));
            spead(&items)
        }),
        stream("sls in part and in turn", preset(Format::Sls), |n| {
            let mut header = sls(n / 8 * 16 + n % 8, 0);
            header[12] += 48;
            header
        }),
        of("gvsp padded", preset(Format::Gvsp), |n| {
            let (block, id) = (1 + n as u32 / 40, 1 + n as u32 % 40);
            let leader = be(&[
                block,
                1 << 24,
                1,
                0,
                0,
                0x0108_0001,
                40 * LEN as u32 - 5,
                1,
                0,
                0,
                0,
            ]);
            let own = [be(&[block, 3 << 24 | id]), payload(n, LEN)].concat();
            (id == 1)
                .then_some(leader)
                .into_iter()
                .chain([own])
                .collect()
        }),
        stream("difi", preset(Format::Difi), |n| vita49(n, 1, 0x60)),
        stream("difi streams", preset(Format::Difi), |n| {
            vita49(n / 2, n as u32 % 2, 0x60)
        }),
        stream("vita49 ticks", preset(Format::Vita49), |n| {
            vita49(n, 1, 0x50)
        }),
        stream("vita49 count", preset(Format::Vita49), |n| vita49(n, 1, 0)),
        stream("vita49 counts", preset(Format::Vita49), |n| {
            vita49(n / 2, n as u32 % 2, 0)
        }),
        stream("spead", preset(Format::Spead), |n| meerkat(n, 0, 1 + n / 4)),
        stream(
            "spead antennas",
            by_timestamp.source(field("50:u48be")),
            |n| meerkat(n / 2, n % 2, n / 8 * 2 + n % 2),
        ),
        stream("spead of one packet", preset(Format::Spead), |n| {
            spead(&heap_items(3 * n, LEN as u64, 0, LEN as u64))
        }),
        of("spead2", preset(Format::Spead), spead2),
        stream("vdif", preset(Format::Vdif).keep_headers(true), |n| {
            vdif(n, 0)
        }),
        stream("vdif threads", preset(Format::Vdif), |n| {
            vdif(n / 3 + 95, n * 2 % 3)
        }),
        stream("vdif behind vtp", preset(Format::Vdif), |n| {
            [&n.to_le_bytes()[..], &vdif(n, 0)].concat()
        }),
        stream("vtp", preset(Format::Vtp).keep_headers(true), |n| {
            [&n.to_le_bytes()[..], &vdif(n / 2, n % 2)].concat()
        }),
        stream("codif", preset(Format::Codif), |n| {
            let (frame, second) = (n as u32 % 100, 5 + n as u32 / 100 * 27);
            let len = LEN as u32 / 8;
            le(&[
                frame,
                second,
                0,
                27 << 16,
                0,
                1,
                0,
                len,
                0,
                0,
                0xfeed_cafe,
                0,
                0,
                0,
                0,
                0,
            ])
        }),
        of("moldudp64", preset(Format::MoldUdp64), |n| {
            feed(n, b"SESSION001")
        }),
        stream("sls", preset(Format::Sls), |n| sls(n, 0)),
        stream("sls modules", preset(Format::Sls), |n| {
            sls(n / 6 * 3 + n % 3, n / 3 % 2)
        }),
        stream("chdr", preset(Format::Chdr), |n| {
            le(&[
                2 | (16 + LEN as u32) << 16,
                (65_000 + n as u32) & 0xffff | 0xe0 << 16,
                8 * n as u32,
                0,
            ])
        }),
        stream("ecpri", preset(Format::Ecpri), |n| {
            be(&[
                0x1000_0004 + LEN as u32,
                3 << 16 | (n as u32 & 0xff) << 8 | 0x80,
            ])
        }),
        stream("avtp", preset(Format::Avtp), |n| {
            let first = 0x0281_0000 | (n as u32 & 0xff) << 8;
            let time = (n as u32).wrapping_mul(125_000);
            be(&[
                first,
                0x0200_0000,
                0x0009_0001,
                time,
                0x0450_0210,
                (LEN as u32) << 16,
            ])
        }),
        of("gvsp", preset(Format::Gvsp), |n| gvsp(n, false)),
        of("gvsp extended", preset(Format::Gvsp), |n| gvsp(n, true)),
    ]
}

/// Gives the share of placed packets that were predicted, when copied and when landed.
#[track_caller]
fn compare(stream: &Stream, datagrams: &[Vec<u8>], context: &str) -> [f64; 2] {
    let builder = || {
        let builder = Receiver::builder(stream.layout.clone()).max_fill(1 << 16);
        let is_short = stream.name.starts_with("vita49 count");
        builder
            .window(if is_short { 4 } else { WINDOW })
            .memory(4 << 20)
    };
    let copy = |builder: ReceiverBuilder| {
        Outcome::of(
            builder.read_datagrams(datagrams.to_vec()).unwrap().pump,
            false,
        )
        .unwrap()
    };
    let (read, copied) = (copy(builder().tap(|_| true)), copy(builder()));
    let mut landing = builder();
    landing.settings.can_wait = true;
    let packets: Vec<Sent> = datagrams.iter().cloned().map(Into::into).collect();
    let landed = by_landing(landing, &packets).unwrap();

    let context = format!("{}, {context}", stream.name);
    // A packet that waits in vain for its heap's items is refused at the next one that is read in full.
    let comparable = |outcome: &Outcome| {
        let mut report = untimed(outcome.report.clone());
        report.warnings.sort();
        Report {
            predicted: 0,
            ..report
        }
    };
    assert_eq!(read.report.predicted, 0);
    assert_eq!(comparable(&copied), comparable(&read), "{context}");
    assert!(copied.present == read.present, "{context}");
    assert!(copied.file == read.file, "{context}");
    // Its slots are narrower on the ring, and so the longest gap that is filled is another.
    if stream.name == "rtp audio" && !context.ends_with("clean") {
        return [copied.report.predicted as f64 / copied.report.outcomes.placed as f64; 2];
    }
    // Blocks are sealed at other times there, which changes only how long duplicates are compared.
    let counts = |of: &Report| (of.outcomes, of.gaps.clone(), of.reordered, of.restarts);
    assert_eq!(counts(&landed.report), counts(&read.report), "{context}");
    [copied, landed].map(|outcome| {
        assert!(outcome.file == read.file, "{context}");
        outcome.report.predicted as f64 / outcome.report.outcomes.placed as f64
    })
}

#[test]
fn every_preset_has_a_stream_here() {
    let name = |stream: Stream| stream.layout.protocol().name;
    let names: Vec<_> = streams().into_iter().map(name).collect();
    assert!(
        Format::ALL
            .iter()
            .all(|format| names.contains(&format.name()))
    );
}

#[test]
fn clean_streams_are_predicted() {
    for stream in streams() {
        let datagrams: Vec<_> = (0..12_000).flat_map(&stream.encode).collect();
        let least = match stream.name {
            "spead2" => 0.7,
            _ => 0.9,
        };
        let shares = compare(&stream, &datagrams, "clean");
        assert!(
            shares.iter().all(|&share| share > least),
            "{}: {shares:?}",
            stream.name
        );
    }
}

/// Each bit is flipped in one packet, and in a few in a row, at every place in a frame in turn.
#[test]
fn no_header_bit_escapes_the_template() {
    const BITS_A_RUN: usize = 16;
    for stream in streams() {
        let sample = (stream.encode)(1).pop().unwrap();
        let bits = 8 * sample.len().saturating_sub(LEN).max(20).min(sample.len());
        for first in (0..bits).step_by(BITS_A_RUN) {
            let mut datagrams: Vec<_> = (0..CLEAN_START).flat_map(&stream.encode).collect();
            let mut n = CLEAN_START;
            for (bit, flipped) in (first..first + BITS_A_RUN).flat_map(|bit| [(bit, 1), (bit, 3)]) {
                for nth in 0..23 {
                    datagrams.extend((stream.encode)(n));
                    let byte = datagrams.last_mut().unwrap().get_mut(bit / 8);
                    byte.into_iter()
                        .for_each(|byte| *byte ^= u8::from(nth < flipped) << (bit % 8));
                    n += 1;
                }
            }
            let shares = compare(&stream, &datagrams, &format!("bits from {first}"));
            assert!(shares[0] > 0.05, "{}: {shares:?}", stream.name);
        }
    }
}

#[test]
fn faults_give_what_full_reading_does() {
    let cases = std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap());
    for (stream, seed) in streams()
        .iter()
        .flat_map(|all| (0..cases).map(move |seed| (all, seed)))
    {
        let mut random = Rng::with_seed(seed);
        let (mut datagrams, mut n) = (Vec::<Vec<u8>>::new(), 0);
        let rarity = [20, 100, 400][random.usize(..3)];
        while datagrams.len() < 2500 {
            datagrams.extend((stream.encode)(n));
            n += 1;
            let last = datagrams.len() - 1;
            let len = datagrams[last].len();
            match random.u32(..8 * rarity) {
                _ if last < CLEAN_START as usize => {}
                0..=2 => drop(datagrams.pop()),
                3 => datagrams.push(datagrams[last - random.usize(..80)].clone()),
                4 => datagrams.swap(last, last - random.usize(..5)),
                5 => datagrams[last].resize(random.usize(..len + 9), 7),
                // A lost frame's header is made from the latest one when its block is sealed, and
                // batches move that moment. A damaged model would show it.
                6 if stream.layout.keeps_headers => {}
                6 => datagrams[last][random.usize(..len)] = random.u8(..),
                7 => n = (n + random.u64(..400)).saturating_sub(200),
                _ => {}
            }
        }
        compare(stream, &datagrams, &format!("seed {seed}"));
    }
}

#[test]
fn a_prediction_holds_only_for_its_sender() {
    let packet = |n: u64| Sent {
        sender: SocketAddr::from(([192, 0, 2, 1 + (n % 3) as u8], 4000)),
        ..Sent::from([&(n / 3).to_be_bytes()[..], &payload(n, LEN)].concat())
    };
    let packets = jumbled((0..9000).map(packet).collect(), 3, 1);
    let layout = spelled(8, "0:u64be").source(SourceField::Sender);
    let outcome = receive_with(layout, |builder| builder.window(WINDOW), packets);
    assert!(
        outcome
            .has_file(&file(0..9000, LEN, |_| false))
            .report
            .predicted
            > 1000
    );
}
