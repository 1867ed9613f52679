//! The search for unknown layouts, on streams whose layout is known by construction.

use std::io::Cursor;

use etherparse::PacketBuilder;
use fastrand::Rng;
use rawlane::Capture;

use super::finding::{self, Finding, Invocation};
use super::survey::Survey;
use crate::pcapng;

/// Each packet has the last byte of its sender's address.
type Packets = Vec<(u8, Vec<u8>)>;

fn inspect(packets: &Packets) -> Finding {
    let mut file = Vec::new();
    pcapng::header(pcapng::RAW_IP, |bytes: &[u8]| file.extend(bytes));
    for (time, (sender, payload)) in (1..).zip(packets) {
        let mut frame = Vec::new();
        let builder = PacketBuilder::ipv4([192, 0, 2, *sender], [239, 1, 2, 3], 9).udp(1234, 5000);
        builder.write(&mut frame, payload).unwrap();
        pcapng::packet(&[&frame], frame.len(), time, |bytes: &[u8]| {
            file.extend(bytes)
        });
    }
    let survey = Survey::new(
        &mut Capture::from_reader(Cursor::new(file)).unwrap(),
        None,
        64 << 20,
        || true,
    );
    let invocation = Invocation {
        source: "-".into(),
        is_live: false,
        options: Vec::new(),
    };
    let finding = finding::each(&survey, 4, &invocation).next();
    finding.unwrap().unwrap()
}

#[track_caller]
fn assert_suggests(packets: &Packets, options: &str, lost: u64) {
    let finding = &inspect(packets);
    assert_eq!(finding.recipe.options.join(" "), options);
    assert_eq!(
        finding.recipe.check.as_ref().unwrap().lost,
        lost,
        "{options}"
    );
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    // Neighbouring seeds give bytes that follow a pattern, which the search would find.
    Rng::with_seed(seed).fork().fork().fill(&mut bytes);
    bytes
}

fn packet(seed: u64, header: &[&[u8]]) -> (u8, Vec<u8>) {
    (1, [&header.concat()[..], &noise(seed, 100)].concat())
}

#[test]
fn any_offset_width_and_byte_order() {
    let mut rng = Rng::with_seed(1);
    for width in [1, 2, 3, 4, 6, 8] {
        for order in ["be", "le"] {
            let offset = rng.usize(..40);
            // All its bytes change on the way, and then it wraps.
            let packets = (0..600_u64).filter(|index| index % 50 != 7).map(|index| {
                let mut number = index.wrapping_sub(300).to_le_bytes()[..width].to_vec();
                if order == "be" {
                    number.reverse();
                }
                packet(index, &[&vec![0xa5; offset], &number, &[0xa5; 3]])
            });
            let kind = format!("u{}{}", 8 * width, if width > 1 { order } else { "" });
            let options = format!(
                "--header-len {} --seq {offset}:{kind}",
                if offset > 16 { 0 } else { offset + width }
            );
            assert_suggests(&packets.collect(), &options, 12);
        }
    }
}

#[test]
fn a_counter_that_starts_at_zero_gets_its_natural_width() {
    let stream =
        |header: fn(u64) -> Vec<u8>, count| (0..count).map(|n| packet(n, &[&header(n)])).collect();
    for count in [5, 100, 1000] {
        assert_suggests(
            &stream(|n| n.to_be_bytes().into(), count),
            "--header-len 8 --seq 0:u64be",
            0,
        );
        let tagged = |n| [*b"TAG!", (n as u32).to_le_bytes(), *b"END."].concat();
        assert_suggests(&stream(tagged, count), "--header-len 0 --seq 4:u32le", 0);
    }
}

#[test]
fn masks_and_steps() {
    type Header = fn(u64, u64) -> Vec<u8>;
    let cases: [(Header, &str); 7] = [
        (|n, _| vec![0xa5, 0x50 | n as u8 & 15], "2 --seq 1:u8&0x0f"),
        (
            |n, any| vec![0xa5, (n as u8) << 3 | any as u8 & 7],
            "0 --seq 1:u8&0xf8",
        ),
        (
            |n, any| {
                ((n + 3900) as u16 & 0xfff | (any as u16) << 12)
                    .to_be_bytes()
                    .into()
            },
            "0 --seq 0:u16be&0x0fff",
        ),
        (
            |n, _| ((n as u32) << 6 | 0x2b).to_le_bytes().into(),
            "4 --seq 0:u32le&0xffffffc0",
        ),
        (
            |n, _| (n * 1024).to_be_bytes().into(),
            "8 --seq 0:u64be --seq-step 1024",
        ),
        (
            |n, _| (n as u32 * 160).wrapping_sub(30_001).to_be_bytes().into(),
            "4 --seq 0:u32be --seq-step 160",
        ),
        (
            |n, _| (n * 1000 + 7).to_le_bytes().into(),
            "8 --seq 0:u64le --seq-step 1000",
        ),
    ];
    let mut rng = Rng::with_seed(2);
    for (header, options) in cases {
        let packets = (0..500)
            .filter(|n| n % 100 != 50)
            .map(|n| packet(n, &[&header(n, rng.u64(..))]));
        assert_suggests(&packets.collect(), &format!("--header-len {options}"), 5);
    }
}

#[test]
fn a_clock_is_a_key_only_where_there_is_no_counter() {
    let mut rng = Rng::with_seed(3);
    let mut time =
        |n: u64| (0x0123_4567_0000_0000 + n * 10_000_000 + rng.u64(..20_000)).to_le_bytes();
    let both = (0..300).map(|n| packet(n, &[&time(n), &(n as u32).to_le_bytes(), b"data"]));
    assert_suggests(&both.collect(), "--header-len 0 --seq 8:u32le", 0);

    let alone = (0..300)
        .filter(|&n| n != 99)
        .map(|n| packet(n, &[&time(n)]));
    let finding = &inspect(&alone.collect());
    assert_eq!(finding.recipe.seq.as_deref(), Some("0:u64le"));
    assert_eq!(finding.recipe.check.as_ref().unwrap().lost, 1);
}

#[test]
fn the_times_of_events_are_no_key_though_they_rise_by_whole_steps() {
    let (mut rng, mut time) = (Rng::with_seed(1), 10_u64.pow(15));
    let events = (0..1500).map(|n| {
        time += [1000, 1000, 1000, 1000, 2000, 5000][rng.usize(..6)];
        packet(n, &[&time.to_be_bytes()])
    });
    assert_eq!(inspect(&events.collect()).recipe.options, ["--unkeyed"]);
}

#[test]
fn two_levels() {
    for (span, step, first, options) in [
        (
            32,
            16,
            0,
            "--seq 6:u16le --seq-step 16 --seq-outer 2:u16le*32",
        ),
        (
            128,
            8,
            0,
            "--seq 6:u16le --seq-step 8 --seq-outer 2:u16le*128",
        ),
        (100, 1, 0, "--seq 6:u8 --seq-outer 2:u16le*100"),
        (300, 1, 0, "--seq 6:u16le --seq-outer 2:u16le*300"),
    ] {
        let header = |n: u64| {
            [0xa5a5, 254 + n / span, 0xa5a5, first + n % span * step]
                .map(|field| (field as u16).to_le_bytes())
        };
        let packets = (10..1000)
            .filter(|n| n % 200 != 150)
            .map(|n| packet(n, &[header(n).as_flattened()]));
        assert_suggests(
            &packets.collect(),
            &format!("--header-len {} {options}", if span == 100 { 7 } else { 8 }),
            5,
        );
    }
}

#[test]
fn a_bad_network_does_not_hide_the_counter() {
    let mut rng = Rng::with_seed(4);
    for (loss, shuffle, repeats) in [(0.5, 1, 0.0), (0.0, 8, 0.0), (0.1, 3, 0.3)] {
        let mut keys: Vec<u64> = (0..2000)
            .filter(|&n| n % 1999 == 0 || rng.f64() >= loss)
            .collect();
        let lost = 2000 - keys.len() as u64;
        keys.chunks_mut(shuffle)
            .for_each(|chunk| rng.shuffle(chunk));
        let keys = keys
            .into_iter()
            .flat_map(|n| vec![n; 1 + usize::from(rng.f64() < repeats)]);
        let packets = keys.map(|n| packet(n, &[b"id", &((n + 65_000) as u16).to_be_bytes()]));
        assert_suggests(&packets.collect(), "--header-len 4 --seq 2:u16be", lost);
    }
}

#[test]
fn sources_by_sender_by_field_and_by_both() {
    let mut rng = Rng::with_seed(5);
    for (senders, ids, is_in_turn, options) in [
        (3, 1, true, "sender"),
        (1, 4, true, "6:u8"),
        (1, 40, false, "6:u8"),
        (4, 2, false, "sender --source 6:u8"),
    ] {
        let mut packets = Vec::new();
        for time in 200..300_u32 {
            let mut row: Vec<_> = (0..senders * ids)
                .filter(|&source| (time, source) != (250, 1))
                .collect();
            if !is_in_turn {
                rng.shuffle(&mut row);
            }
            packets.extend(row.into_iter().map(|source: u8| {
                let (_, bytes) = packet(
                    rng.u64(..),
                    &[&time.to_be_bytes(), b"id", &[source % ids, 0xa5]],
                );
                (1 + source / ids, bytes)
            }));
        }
        assert_suggests(
            &packets,
            &format!(
                "--header-len {} --seq 0:u32be --source {options}",
                if ids > 1 { 7 } else { 4 }
            ),
            1,
        );
    }
}

#[test]
fn a_counter_of_messages() {
    let (mut rng, mut next, mut packets) = (Rng::with_seed(6), 1_u32, Vec::new());
    for n in 0..300 {
        let count = if n == 100 { 9 } else { rng.u8(1..20) };
        let (sender, mut bytes) = packet(n, &[&[0xa5, 0xa5, count, 1], &next.to_le_bytes()]);
        bytes.truncate(30 + 3 * usize::from(count));
        packets.extend((n != 100).then_some((sender, bytes)));
        next += u32::from(count);
    }
    assert_suggests(&packets, "--header-len 8 --seq 4:u32le --count 2:u8", 9);
}

#[test]
fn packets_of_another_kind_are_not_in_the_output_but_are_not_filtered_out() {
    let packets = (0..500).flat_map(|n| {
        let status = (n % 20 == 0).then(|| (1, [&[2; 4][..], &noise(n, 30)].concat()));
        [packet(n, &[&[1; 4], &(n as u32).to_be_bytes()])]
            .into_iter()
            .chain(status)
    });
    assert_suggests(&packets.collect(), "--header-len 8 --seq 4:u32be", 0);
}

#[test]
fn a_test_pattern_in_the_payload_is_not_the_key() {
    let ramp = |n: u64| {
        (n..n + 256)
            .map(|value| (value % 251) as u8)
            .collect::<Vec<_>>()
    };
    let samples = |n: u64| {
        (64 * n..64 * n + 64)
            .flat_map(|value| (value as u32).to_le_bytes())
            .collect()
    };
    for payload in [ramp, samples, |n| vec![n as u8; 256], |_| vec![0; 256]] {
        let packets = (0..1000).map(|n| (1, [&u64::to_be_bytes(n)[..], &payload(n)].concat()));
        assert_suggests(&packets.collect(), "--header-len 8 --seq 0:u64be", 0);
    }
}

#[test]
fn nothing_is_found_in_noise() {
    let quiet = |n| noise(n, 200).into_iter().map(|byte| byte % 16).collect();
    let transport_stream =
        |n: u64| [&[0x47, 1, 0, 0x10 | n as u8 & 15][..], &noise(n, 184)].concat();
    for count in [1, 4, 10, 30, 150] {
        for payload in [
            |n| noise(n, 200),
            quiet,
            transport_stream,
            |_| vec![7; 200],
            |_| Vec::new(),
        ] {
            let finding = &inspect(&(0..count).map(|n| (1, payload(n))).collect());
            assert_eq!(
                finding.recipe.command, "rawlane recv - --unkeyed -o 239.1.2.3-5000.bin",
                "{count}"
            );
        }
    }
}

#[test]
fn no_headers_cause_a_panic() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..25 {
        let len = rng.usize(..40);
        let rules: Vec<_> = (0..len)
            .map(|_| (rng.u8(..7), rng.u64(1..300), rng.u8(..)))
            .collect();
        let packets = (0..rng.u64(1..60)).map(|n| {
            let byte = |&(rule, factor, base): &(u8, u64, u8)| match rule {
                0 => 0,
                1 => 0xff,
                2 => base.wrapping_add((n * factor) as u8),
                3 => base.wrapping_add((n / factor) as u8),
                4 => (n % (factor % 9 + 1)) as u8,
                5 => (n as u8).wrapping_neg(),
                _ => rng.u8(..),
            };
            let mut bytes: Vec<_> = rules.iter().map(byte).collect();
            bytes.truncate(if rng.u8(..) < 10 {
                rng.usize(..=len)
            } else {
                len
            });
            (rng.u8(1..=1 + len as u8 % 3), bytes)
        });
        let packets: Packets = packets.collect();
        assert_eq!(inspect(&packets).packets, packets.len() as u64);
    }
}

#[test]
fn quiet_payload_is_not_taken_for_header() {
    let keyed = |rest: fn(u64) -> Vec<u8>| -> Packets {
        let packet = |key: u64| (1, [key.to_be_bytes().to_vec(), rest(key)].concat());
        (u64::MAX - 299..=u64::MAX)
            .chain(0..300)
            .map(packet)
            .collect()
    };
    let small_samples = |key| noise(key, 32).iter().flat_map(|&low| [0, low]).collect();
    let silent_start = |key| [vec![0; 96], noise(key, 900)].concat();
    for rest in [small_samples, silent_start] {
        let options = inspect(&keyed(rest)).recipe.options.join(" ");
        assert!(options.starts_with("--header-len 8 "), "{options}");
    }
    let at_the_end = (0..600_u32).map(|key| {
        (
            1,
            [noise(key.into(), 100), key.to_be_bytes().to_vec()].concat(),
        )
    });
    let options = inspect(&at_the_end.collect()).recipe.options.join(" ");
    assert!(options.starts_with("--header-len 0 "), "{options}");
}

#[test]
fn a_counter_anywhere_in_the_packet_strips_no_data() {
    for offset in [20, 100, 700, 8996] {
        let packets = (0..200_u32).filter(|&n| n != 77).map(|n| {
            let mut bytes = noise(n.into(), 9000);
            bytes[offset..offset + 4].copy_from_slice(&(n + 65_500).to_be_bytes());
            (1, bytes)
        });
        let options = format!("--header-len 0 --seq {offset}:u32be");
        assert_suggests(&packets.collect(), &options, 1);
    }
}

#[test]
fn readings_that_change_slowly_are_not_taken_for_header() {
    let reading = |n: u32| [20 + noise((n / 5).into(), 1)[0] % 9, 0, 0, 0];
    let packets = (0..300).map(|n| packet(n.into(), &[&u32::to_be_bytes(n), &reading(n)]));
    assert_suggests(&packets.collect(), "--header-len 4 --seq 0:u32be", 0);
}

#[test]
fn a_counter_beats_an_angle_or_a_clock_and_neither_alone_shows_false_loss() {
    let angle = |n: u64| ((n * 150 % 36_000) as u16).to_be_bytes().to_vec();
    let pausing_clock = |n: u64| {
        (n * 1_000_001 + n / 400 * 77_400_000)
            .to_be_bytes()
            .to_vec()
    };
    let decimal = |n: u64| vec![0xa5, (n % 200) as u8];
    for number in [angle, pausing_clock, decimal] {
        let stream = |rest: fn(u64) -> [u8; 8]| -> Packets {
            let bytes = |n| [number(n), noise(n, 200 - number(n).len()), rest(n).into()].concat();
            (0..1000).map(|n| (1, bytes(n))).collect()
        };
        assert_suggests(
            &stream(u64::to_le_bytes),
            "--header-len 0 --seq 200:u64le",
            0,
        );
        let alone = inspect(&stream(|_| [0; 8])).recipe;
        assert_eq!(
            alone.check.map_or(0, |check| check.lost),
            0,
            "{}",
            alone.command
        );
    }
}

#[test]
fn restarts_neither_narrow_the_counter_nor_make_sources_or_frames() {
    // The second run begins 29 steps on, as far as the low byte shows.
    let runs = (0..).zip([2276_u32, 3000, 2500]).flat_map(|(run, len)| {
        let packet = move |n: u32| {
            let seed = u64::from(run) << 32 | u64::from(n);
            (
                1 + run,
                packet(seed, &[&[0xa5, 0xa5, 0xa5, run], &n.to_be_bytes()]).1,
            )
        };
        (0..len).map(packet)
    });
    let recipe = inspect(&runs.collect()).recipe;
    assert_eq!(recipe.options.join(" "), "--header-len 0 --seq 4:u32be");
    let check = recipe.check.unwrap();
    assert_eq!(
        (check.outcomes.placed, check.lost, check.restarts),
        (7776, 0, 2)
    );
}

#[test]
fn an_outage_does_not_hide_the_slower_counter() {
    let header = |n: u64| [0xa5a5, 500 + n / 50, 0xa5a5, n % 50].map(|x| (x as u16).to_le_bytes());
    let packets = (0..200).chain(3400..3600);
    let packets = packets.map(|n| packet(n, &[header(n).as_flattened()]));
    let options = "--header-len 7 --seq 6:u8 --seq-outer 2:u16le*50";
    assert_suggests(&packets.collect(), options, 3200);
}

#[test]
fn feeds_with_rare_bursts_or_mostly_heartbeats() {
    type Count = fn(u64) -> u8;
    let counts: [Count; 3] = [
        |n| if n % 250 == 99 { 3 } else { 1 },
        |n| u8::from(n % 300 != 7),
        |n| u8::from(n % 10 == 0) * (1 + (n % 3) as u8),
    ];
    // A heartbeat bears the next message's number, or the last one's.
    for (count, behind) in counts
        .into_iter()
        .flat_map(|count| [(count, 0), (count, 1)])
    {
        let mut next = 65_500_u32;
        let packets = (0..1000).map(|n| {
            let number = next - behind * u32::from(count(n) == 0);
            next += u32::from(count(n));
            let messages =
                (0..count(n)).map(|m| [b"MSG:", &noise(9 * n + u64::from(m), 20)[..]].concat());
            let header = [&[0xa5, 0xa5, 0xa5, count(n)][..], &number.to_le_bytes()].concat();
            (1, [header, messages.flatten().collect()].concat())
        });
        assert_suggests(
            &packets.collect(),
            "--header-len 0 --seq 4:u32le --count 3:u8",
            0,
        );
    }
}

#[test]
fn heartbeats_without_a_count_do_not_displace_data() {
    let packets = (0..500_u32).flat_map(|n| {
        let heartbeat = (n % 25 == 9).then(|| (1, [[2, 0, 0, 0xa5], n.to_be_bytes()].concat()));
        let data = packet(n.into(), &[&[1, 0, 0, 0xa5], &n.to_be_bytes()]);
        heartbeat.into_iter().chain([data])
    });
    let options = "--header-len 8 --seq 4:u32be --match 0:u8=0x01";
    assert_suggests(&packets.collect(), options, 0);
}

#[test]
fn channels_that_count_apart_are_not_lined_up() {
    // One is at half the other's rate.
    let packets = (0..900_u32).map(|n| {
        let (channel, count) = if n % 3 == 2 {
            (9, n / 3)
        } else {
            (4, n - n / 3)
        };
        packet(
            n.into(),
            &[&[0xa5, 0xa5, channel, 0xa5], &count.to_be_bytes()],
        )
    });
    let finding = inspect(&packets.collect());
    assert_eq!(finding.recipe.options, ["--unkeyed"]);
    let parts = finding.parts.iter().map(|part| {
        let check = part.recipe.check.as_ref().unwrap();
        (
            part.recipe.options.join(" "),
            check.outcomes.placed,
            check.lost,
        )
    });
    let options = |channel| format!("--header-len 8 --seq 4:u32be --match 2:u8={channel}");
    let expected = [(options("0x04"), 600, 0), (options("0x09"), 300, 0)];
    assert_eq!(parts.collect::<Vec<_>>(), expected);
}

#[test]
fn nothing_after_the_key_is_stripped_and_the_likely_header_is_a_note() {
    let keyed = |header: fn(u64) -> Vec<u8>| -> Packets {
        (0..600)
            .map(|n| packet(n, &[&header(n), &[0; 8]]))
            .collect()
    };
    let finding = inspect(&keyed(|n| n.to_be_bytes().into()));
    assert_eq!(
        finding.recipe.options.join(" "),
        "--header-len 8 --seq 0:u64be"
    );
    assert!(
        finding.notes[0].ends_with("give --header-len 16"),
        "{:?}",
        finding.notes
    );
    // Nothing shows where this counter's zeros end, and a state that changes once is data.
    assert_suggests(
        &keyed(|n| (n as u32).to_le_bytes().into()),
        "--header-len 0 --seq 0:u64le",
        0,
    );
    let with_state = |n: u64| {
        [
            [0xa5, 0xa5, 0xa5, 1 + u8::from(n == 590)],
            (n as u32).to_be_bytes(),
        ]
        .concat()
    };
    assert_suggests(&keyed(with_state), "--header-len 0 --seq 4:u32be", 0);
}

#[test]
fn a_ramp_is_data() {
    type Sample = fn(u64) -> Vec<u8>;
    let samples: [Sample; 4] = [
        |n| ((n % 30_000) as u16).to_le_bytes().into(),
        |n| (n as u32).to_be_bytes().into(),
        |n| vec![n as u8],
        |n| [(3 * n as u16).to_le_bytes(), [7, 7]].concat(),
    ];
    for sample in samples {
        let packets = (0..200).map(|n| (1, (20 * n..20 * n + 20).flat_map(sample).collect()));
        assert_eq!(inspect(&packets.collect()).recipe.options, ["--unkeyed"]);
    }
    let record = |n: u64| [&(n as u32).to_be_bytes()[..], &noise(n, 96)].concat();
    let packets = (0..200).map(|n| (1, (4 * n..4 * n + 4).flat_map(record).collect()));
    assert_suggests(
        &packets.collect(),
        "--header-len 0 --seq 0:u32be --seq-step 4",
        0,
    );
}

#[test]
fn a_sender_that_comes_late_or_leaves_early_shows_no_loss() {
    for keys in [300..500, 0..300] {
        let row = |n: u64| {
            let senders = 1..=1 + u8::from(keys.contains(&n));
            senders.map(move |sender| {
                (
                    sender,
                    packet(2 * n + u64::from(sender), &[&n.to_be_bytes()]).1,
                )
            })
        };
        let recipe = inspect(&(0..500).flat_map(row).collect()).recipe;
        assert_eq!(
            recipe.check.map_or(0, |check| check.lost),
            0,
            "{}",
            recipe.command
        );
    }
}

#[test]
fn a_counter_s_own_way_of_counting_is_no_loss() {
    type Header = fn(u32) -> Vec<u8>;
    let headers: [Header; 10] = [
        // Times of day, without and with the turn of an hour.
        |n| vec![7, (n / 60) as u8, (n % 60) as u8],
        |n| {
            [(n + 3400) / 3600, (n + 3400) / 60 % 60, (n + 3400) % 60]
                .map(|part| part as u8)
                .into()
        },
        // Angles.
        |n| (((35_000 + 37 * n) % 36_000) as u16).to_le_bytes().into(),
        |n| ((n * 1332 / 10 % 36_000) as u16).to_be_bytes().into(),
        |n| {
            u32::from_str_radix(&n.to_string(), 16)
                .unwrap()
                .to_be_bytes()
                .into()
        },
        |n| (n * 3 / 2).to_be_bytes().into(),
        |n| (((n + 59_800) % 60_000) as u16).to_be_bytes().into(),
        |n| ((1 + (n + 65_300) % 65_535) as u16).to_be_bytes().into(),
        |n| vec![1 + (n % 255) as u8],
        // Frames of 20 and 21 packets.
        |n| {
            let (pair, at) = (n / 41, n % 41);
            let (frame, part) = if at < 20 {
                (2 * pair, at)
            } else {
                (2 * pair + 1, at - 20)
            };
            (frame << 16 | part).to_be_bytes().into()
        },
    ];
    for header in headers {
        let recipe = inspect(&(0..400).map(|n| packet(n.into(), &[&header(n)])).collect()).recipe;
        assert_eq!(
            recipe.check.map_or(0, |check| check.lost),
            0,
            "{}",
            recipe.command
        );
    }
}

#[test]
fn no_advice_changes_the_order_of_a_whole_stream() {
    type Header = fn(u64) -> (u8, Vec<u8>);
    let headers: [Header; 3] = [
        |n| (1, format!("{:08},", n + 95).into()),
        |n| (1, (((n + 100) % 200) as u16).to_le_bytes().into()),
        // Two senders, each with a count of its own.
        |n| {
            (
                1 + n as u8 % 2,
                ((n / 2 + n % 2 * 50_000) as u32).to_be_bytes().into(),
            )
        },
    ];
    for header in headers {
        let one = |n| (header(n).0, packet(n, &[&header(n).1]).1);
        let recipe = inspect(&(0..150).map(one).collect()).recipe;
        assert_eq!(recipe.options, ["--unkeyed"]);
    }
}

#[test]
fn decimal_digits_are_neither_sources_nor_loss() {
    let digits = |n: u64, len: usize| {
        let pairs = (0..len as u32).rev().map(|nth| n / 100_u64.pow(nth) % 100);
        Vec::from_iter(pairs.map(|two| (two / 10 * 16 + two % 10) as u8))
    };
    let headers: [&dyn Fn(u64) -> Vec<u8>; 4] = [
        &|n| [vec![0xa5, 0x5a], digits(n, 1)].concat(),
        &|n| [vec![0xa5, 0x5a], digits(n, 2)].concat(),
        &|n| [digits(n, 3), vec![0]].concat(),
        &|n| digits(n, 4).into_iter().rev().collect(),
    ];
    for header in headers {
        for numbers in [0..800, 1234..2600] {
            let packets = numbers.map(|n| packet(n, &[&header(n)]));
            assert_eq!(inspect(&packets.collect()).recipe.options, ["--unkeyed"]);
        }
    }
}

#[test]
fn no_byte_of_float_samples_is_tried_as_a_source() {
    let waves: [fn(f32, &mut Rng) -> f32; 2] = [
        |_, rng| rng.f32() - rng.f32(),
        |nth, _| (0.0123 * nth).sin(),
    ];
    for wave in waves {
        let mut rng = Rng::with_seed(1);
        let one = |n: u32| {
            let samples =
                (0..256).flat_map(|nth| wave((256 * n + nth) as f32, &mut rng).to_le_bytes());
            let bytes: Vec<_> = [n as u8 % 4, 0, 0, 0].into_iter().chain(samples).collect();
            super::survey::Packet {
                sender: "192.0.2.1:1234".parse().unwrap(),
                len: bytes.len(),
                bytes: bytes.into(),
                time: 0,
                digest: n.into(),
            }
        };
        let packets = Vec::from_iter((0..2000).map(one));
        let candidates = super::sources::candidates(&Vec::from_iter(&packets));
        assert!(candidates.iter().map(ToString::to_string).eq(["0:u8"]));
    }
}
