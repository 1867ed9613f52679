//! Damaged streams of every format. Nothing may panic, and the account must add up.

use super::*;

/// The packet at `index` of a stream that its format accepts.
fn sound_packet(format: Format, index: u64) -> Vec<u8> {
    let (frame, part) = (index / 4 + 1, index % 4);
    let mut packet = vec![0; 96];
    let mut set = |at: usize, bytes: &[u8]| packet[at..at + bytes.len()].copy_from_slice(bytes);
    let vdif = [(index / 50) as u32, (index % 50) as u32]
        .map(u32::to_le_bytes)
        .concat();
    match format {
        Format::Rtp | Format::St2110_20 => set(0, &rtp(index, 6, part == 3, &[])),
        Format::Vita49 | Format::Difi => {
            set(0, &[0x18, 0xe0 | index as u8 & 0xf, 0, 24]);
            set(20, &(index * 1000).to_be_bytes());
        }
        Format::Spead => {
            set(0, &[0x53, 4, 2, 6, 0, 0, 0, 5]);
            let items = [
                (0x8001, frame),
                (0x8002, 192),
                (0x8003, 48 * part),
                (0x8004, 48),
                (5 + frame % 3, 9),
            ];
            set(
                8,
                &items
                    .map(|(id, value): (u64, u64)| (id << 48 | value).to_be_bytes())
                    .concat(),
            );
        }
        Format::Vdif => set(0, &[&vdif[..], &[12]].concat()),
        Format::Vtp => set(0, &[&index.to_le_bytes()[..], &vdif, &[11]].concat()),
        Format::Codif => {
            set(0, &[&vdif[4..], &vdif[..4]].concat());
            set(28, &[4]);
            set(40, &0xfeed_cafe_u32.to_le_bytes());
        }
        Format::MoldUdp64 => set(
            10,
            &[&(2 * index).to_be_bytes()[..], &[0, 2, 0, 0, 0, 72]].concat(),
        ),
        Format::Sls => set(
            0,
            &[frame.to_le_bytes(), (part << 32).to_le_bytes()].concat(),
        ),
        Format::Chdr => set(2, &[96, 0, index as u8, (index >> 8) as u8, 0xc0]),
        Format::Ecpri => set(0, &[0x10, 0, 0, 92, 0, 1, index as u8, 0x80]),
        Format::Avtp => {
            set(0, &[2, 0x80, index as u8]);
            set(21, &[72]);
        }
        Format::Gvsp => set(
            2,
            &[
                (frame >> 8) as u8,
                frame as u8,
                [1, 3, 3, 2][part as usize],
                0,
                0,
                part as u8,
            ],
        ),
    }
    packet
}

fn damaged(format: Format, random: &mut fastrand::Rng) -> Vec<Sent> {
    let (mut index, rarity) = (0, [3, 30, 300][random.usize(..3)]);
    let has_legs = random.u8(..4) == 0;
    let one = |_| {
        index = match random.u16(..rarity * 4) {
            0 => random.u64(..100_000),
            1 => index.max(9) - 9,
            _ => index + 1,
        };
        let mut sent = Sent::from(sound_packet(format, index));
        while random.u16(..rarity) == 0 {
            sent.bytes[random.usize(..48)] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        if random.u16(..rarity * 4) == 0 {
            sent.bytes.truncate(random.usize(..96));
            sent.missing = random.usize(..2) * (96 - sent.bytes.len());
        }
        sent.leg = u8::from(has_legs && random.bool());
        sent
    };
    (0..700).map(one).collect()
}

#[test]
fn no_packet_causes_a_panic() {
    let cases = std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap());
    for (&format, seed) in Format::ALL
        .iter()
        .flat_map(|format| (0..cases).map(move |seed| (format, seed)))
    {
        eprintln!("{format}, seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let layout = Layout::preset(format).keep_headers(random.bool());
        let (window, block, limit) = (
            random.usize(..200),
            random.usize(1..50),
            random.u64(1..3000),
        );
        let builder = || {
            let builder = Receiver::builder(layout.clone())
                .window(window)
                .block_packets(block);
            let builder = builder
                .max_fill(20_000)
                .memory(8 << 20)
                .timestamps(seed % 2 == 0);
            if seed % 5 == 0 {
                builder.packets(limit)
            } else {
                builder
            }
        };
        let packets = damaged(format, &mut random);
        for outcome in [
            by_copying(builder(), &packets),
            by_landing(builder(), &packets),
        ] {
            match outcome {
                Ok(outcome) => assert!(outcome.report.received > 0),
                Err(error) => assert!(error.to_string().contains("()"), "{error}"),
            }
        }
    }
}

#[test]
fn the_undamaged_streams_are_sound() {
    for &format in Format::ALL
        .iter()
        .filter(|&&format| format != Format::Spead)
    {
        let outcome = receive(
            Layout::preset(format),
            (0..400).map(|index| sound_packet(format, index)),
        );
        assert!(
            outcome.has_gaps(&[]).report.outcomes.placed >= 200,
            "{format}"
        );
    }
}
