//! What `send` writes, `recv` gives back: every preset, with random parameters and faults.

use std::collections::BTreeSet;

use fastrand::Rng;
use rawlane::Format;
use serde_json::json;

use crate::common::*;

/// Starts each piece, before its number, so that the test can see which pieces a capture has.
const TAG: [u8; 6] = [0xa5, 0x5a, 0xc3, 0x3c, 0x96, 0x69];
const SEEDS: u64 = 8;

/// A stream, as the options that both commands get and those that only `send` does.
#[derive(Debug, Default)]
struct Case {
    shared: String,
    sending: String,
    /// The payloads' lengths, or the messages' with their prefixes.
    lens: Vec<usize>,
    /// The packets of a key's row, or of a picture.
    row: usize,
    is_feed: bool,
    first_key: Option<u64>,
}

impl Case {
    fn option(&mut self, option: &str) {
        self.shared += &format!(" {option}");
    }

    fn sender_option(&mut self, option: &str) {
        self.sending += &format!(" {option}");
    }

    /// About 600 packets, in rows of these lengths for each source.
    fn rows(&mut self, sources: usize, frame: &[usize]) {
        self.row = sources * frame.len();
        self.lens = frame.repeat(sources * (600 / self.row).max(14));
    }

    /// A random payload length that is a multiple of `unit`.
    fn payload_len(&mut self, random: &mut Rng, unit: usize) -> usize {
        let len = unit * random.usize(12_usize.div_ceil(unit)..=(300 / unit).max(2));
        self.option(&format!("--payload-len {len}"));
        len
    }

    /// Tells how many. `field` is for a format that has no numbers of its own for them.
    fn sources(&mut self, random: &mut Rng, field: &str) -> usize {
        let (first, count) = (random.usize(..50), random.usize(1..=4));
        if count > 1 {
            self.option(&format!("{field} --sources {first}-{}", first + count - 1));
        }
        count
    }

    /// Near `wrap`, and a multiple of `keys`.
    fn first_key(&mut self, random: &mut Rng, wrap: u64, keys: usize) {
        let key = wrap.saturating_sub(random.u64(4..200)).max(3) * keys as u64;
        self.sender_option(&format!("--first-key {key}"));
        self.first_key = Some(key);
    }

    fn trailer(&mut self, random: &mut Rng, unit: usize) {
        if random.u8(..3) == 0 {
            self.option(&format!("--trailer-len {}", unit * random.usize(1..4)));
        }
    }

    fn frames(&mut self, random: &mut Rng, source: &str, wrap: u64) {
        let (len, parts) = (self.payload_len(random, 1), random.usize(1..=12));
        self.option(&format!("--packets-per-frame {parts}"));
        let sources = if source == "none" {
            1
        } else {
            self.sources(random, source)
        };
        self.first_key(random, wrap, parts);
        self.rows(sources, &vec![len; parts]);
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn case(format: Option<Format>, random: &mut Rng) -> Case {
    let mut case = Case::default();
    if let Some(format) = format {
        case.option(&format!("--format {format}"));
    }
    match format.map_or("", Format::name) {
        "" => {
            let (key, wrap) = pick(
                random,
                &[
                    ("0:u64be", 1 << 40),
                    ("1:u16le", 1 << 16),
                    ("'0:u32be&0x0ffff0'", 1 << 16),
                    ("0:u32le --seq-step 480", 1 << 20),
                    ("0:u8 --seq-step 2 --seq-outer '2:u16be*50'", 30_000),
                ],
            );
            case.option(&format!(
                "--header-len 13 --seq {key} --match 8:u16le=0xbeef"
            ));
            let (len, sources) = (
                case.payload_len(random, 1),
                case.sources(random, "--source 11:u8"),
            );
            case.trailer(random, 3);
            case.first_key(random, wrap, 1);
            case.rows(sources, &[len]);
        }
        "rtp" => {
            let (content, unit) = pick(
                random,
                &[
                    ("", 1),
                    ("--encoding mp2t --rate 7M", 188),
                    ("--encoding L16 --sample-rate 44100", 4),
                    ("--encoding L24 --channels 3 --payload-type 101", 9),
                ],
            );
            case.sender_option(content);
            let len = case.payload_len(random, unit);
            case.trailer(random, 1);
            case.first_key(random, 1 << 16, 1);
            case.rows(1, &[len]);
        }
        "st2110-20" => {
            let (content, width, line) = pick(
                random,
                &[
                    ("--sample-bits 8", 64, &[128][..]),
                    ("--fps 60000/1001", 1280, &[800; 4]),
                    ("--encoding rgb", 600, &[900; 2]),
                    ("", 1366, &[1140, 1140, 1135]),
                ],
            );
            let height = random.usize(2..12);
            case.sender_option(&format!("{content} --image-size {width}x{height}"));
            case.first_key(random, 1 << 16, 1);
            case.rows(1, &line.repeat(height));
        }
        "vita49" | "difi" => {
            let (bits, unit) = pick(random, &[(8, 4), (12, 12), (16, 4)]);
            let rate = pick(random, &["3k", "1M", "30.72M", "2.5G"]);
            case.sender_option(&format!("--sample-bits {bits} --sample-rate {rate}"));
            let (len, sources) = (case.payload_len(random, unit), case.sources(random, ""));
            case.trailer(random, 4);
            case.first_key(random, 16, 1);
            case.rows(sources, &[len]);
        }
        "spead" => {
            let source = pick(
                random,
                &[
                    "--source item:0x4101",
                    "--source item:0x4101 --seq item:0x1600 --seq-step 4096",
                ],
            );
            case.frames(random, source, 1 << 30);
        }
        "sls" => case.frames(random, "", 1 << 32),
        "gvsp" if random.bool() => case.frames(random, "none", 0xffff),
        "gvsp" => {
            let (len, height) = (case.payload_len(random, 32), random.usize(3..20));
            case.sender_option(&format!("--sample-bits 16 --image-size 40x{height}"));
            let image = vec![0_u8; 80 * height];
            let parts: Vec<_> = image.chunks(len).map(<[u8]>::len).collect();
            case.rows(1, &parts);
        }
        name @ ("vdif" | "vtp" | "codif") => {
            case.option(&format!(
                "--frame-rate {}",
                pick(random, &[25, 100, 31_250])
            ));
            case.sender_option(pick(random, &["", "--sample-bits 8 --channels 4"]));
            let len = case.payload_len(random, 8);
            let sources = if name == "vtp" {
                1
            } else {
                case.sources(random, "")
            };
            case.trailer(random, 8);
            case.first_key(random, 31_250 * 1000, 1);
            case.rows(sources, &[len]);
        }
        "chdr" => {
            case.option(&format!(
                "--bus-width {}",
                pick(random, &[64, 128, 256, 512])
            ));
            let (len, sources) = (case.payload_len(random, 4), case.sources(random, ""));
            case.first_key(random, 1 << 16, 1);
            case.rows(sources, &[len]);
        }
        name @ ("ecpri" | "avtp") => {
            let (content, unit) = match name {
                "ecpri" => ("", 1),
                _ => pick(random, &[("", 4), ("--sample-bits 24 --channels 3", 9)]),
            };
            case.sender_option(content);
            let (len, sources) = (case.payload_len(random, unit), case.sources(random, ""));
            case.first_key(random, 1 << 8, 1);
            case.rows(sources, &[len]);
        }
        "moldudp64" => {
            case.sender_option(&format!("--payload-len {}", random.usize(60..400)));
            case.first_key(random, 1 << 32, 1);
            case.lens = (0..1500).map(|_| random.usize(12..90)).collect();
            (case.row, case.is_feed) = (1, true);
        }
        other => panic!("{other} needs a case here"),
    }
    case
}

fn pieces(case: &Case, random: &mut Rng) -> Vec<Vec<u8>> {
    let piece = |(number, &len): (usize, &usize)| {
        let prefix = (len as u16 - 2).to_be_bytes();
        let mut piece = [&prefix[..], &TAG, &(number as u32).to_be_bytes()].concat();
        piece.resize_with(len, || random.u8(1..));
        piece
    };
    case.lens.iter().enumerate().map(piece).collect()
}

/// The numbers of the pieces in a capture, in its order.
fn on_the_wire(capture: &[u8]) -> Vec<usize> {
    let tagged = capture.windows(10).filter(|window| window[..6] == TAG);
    tagged
        .map(|window| u32::from_be_bytes(window[6..].try_into().unwrap()) as usize)
        .collect()
}

fn round_trip(format: Option<Format>, seed: u64) {
    let (scratch, mut random) = (Scratch::new(), Rng::with_seed(seed));
    let case = case(format, &mut random);
    let pieces = pieces(&case, &mut random);
    scratch.write("in", &pieces.concat());
    let faults = match seed {
        0 => String::new(),
        _ => ["drop", "reorder", "duplicate"]
            .map(|fault| format!(" --{fault} {}%", random.u8(1..5)))
            .concat(),
    };
    let send = format!(
        "send in wire.pcapng {} {}{faults}",
        case.shared, case.sending
    );
    println!("{send}");
    // No receiver can know of a packet that is lost before the first that comes, or after the last.
    let wire = (0..).find_map(|seed| {
        scratch
            .run(&format!("{send} --seed {seed} --report sent.json --force"))
            .exits(0);
        let wire = on_the_wire(&scratch.read("wire.pcapng"));
        let has_one_of = |row: std::ops::Range<usize>| wire.iter().any(|piece| row.contains(piece));
        let (all, row) = (
            pieces.len(),
            if format == Some(Format::St2110_20) {
                1
            } else {
                case.row
            },
        );
        (has_one_of(0..row) && has_one_of(all - row..all)).then_some(wire)
    });
    let came: BTreeSet<_> = wire.unwrap().into_iter().collect();
    let recv = format!(
        "recv wire.pcapng {} -o out --report report.json",
        case.shared
    );
    scratch.run(&recv).exits(0);

    let (sent, report) = (scratch.json("sent.json"), scratch.ledger("report.json"));
    let count = |name: &str| sent[name].as_u64().unwrap();
    let lost = pieces.len() - came.len();
    assert!(case.is_feed || lost as u64 == count("dropped"), "{sent}");
    assert_eq!(
        seed > 0,
        count("dropped") + count("reordered") + count("duplicated") > 0
    );
    // A feed's delivered messages cannot be compared with their repeats, which are therefore kept.
    let is_of_repeats = |warning: &serde_json::Value| {
        let is_kept = warning.as_str().unwrap().contains("kept in");
        is_kept && case.is_feed && count("duplicated") > 0
    };
    let warnings = report["warnings"].as_array().unwrap();
    assert!(warnings.iter().all(is_of_repeats), "{report}");
    let expected = json!({
        "received": count("sent") + count("control"),
        "outcomes": {
            "placed": count("sent") - count("duplicated"),
            "duplicate": count("duplicated"),
            "control": count("control"),
        },
        "lost": lost,
        "reordered": count("reordered"),
        "restarts": 0,
        "unplaced": 0,
    });
    assert_reports(&report, expected);
    if let Some(key) = case
        .first_key
        .filter(|_| !case.shared.contains("item:0x1600"))
    {
        assert_eq!(report["first_key"], key);
    }
    let written = |(number, piece): (usize, &Vec<u8>)| match came.contains(&number) {
        true => piece.clone(),
        false => vec![0; if case.is_feed { 0 } else { piece.len() }],
    };
    let written: Vec<_> = pieces.iter().enumerate().flat_map(written).collect();
    scratch.assert_holds("out", &written);
}

macro_rules! round_trips {
    ($($name:ident: $format:expr,)*) => {
        $(#[test]
        fn $name() {
            let seeds = std::env::var("RAWLANE_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
            (0..seeds).for_each(|seed| round_trip($format, seed));
        })*

        #[test]
        fn every_preset_has_a_round_trip() {
            let tested: Vec<_> = [$($format),*].into_iter().flatten().collect();
            assert_eq!(tested, Format::ALL);
        }
    };
}

round_trips! {
    spelled_out: None::<Format>,
    rtp: Some(Format::Rtp),
    st2110_20: Some(Format::St2110_20),
    vita49: Some(Format::Vita49),
    difi: Some(Format::Difi),
    spead: Some(Format::Spead),
    vdif: Some(Format::Vdif),
    vtp: Some(Format::Vtp),
    codif: Some(Format::Codif),
    moldudp64: Some(Format::MoldUdp64),
    sls: Some(Format::Sls),
    chdr: Some(Format::Chdr),
    gvsp: Some(Format::Gvsp),
    ecpri: Some(Format::Ecpri),
    avtp: Some(Format::Avtp),
}
