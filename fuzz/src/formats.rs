//! A plain stream of each known format, written from the formats' descriptions.

use rawlane::Format;

/// Where a format has frames, each has this many packets.
const PER_FRAME: u64 = 4;

/// The `n`th packet of a stream, whose payload is a multiple of 8 bytes long.
pub fn packet(format: Format, n: u64, payload: &[u8]) -> Vec<u8> {
    let be = |fields: &[(u64, usize)]| -> Vec<u8> {
        fields
            .iter()
            .flat_map(|&(value, width)| value.to_be_bytes()[8 - width..].to_vec())
            .collect()
    };
    let le = |fields: &[(u64, usize)]| -> Vec<u8> {
        fields
            .iter()
            .flat_map(|&(value, width)| value.to_le_bytes()[..width].to_vec())
            .collect()
    };
    let (len, frame, part) = (payload.len() as u64, 1 + n / PER_FRAME, n % PER_FRAME);
    let count = n + 65_530;
    let rtp = be(&[(0x8060, 2), (count, 2), (frame * 1500, 4), (7, 4)]);
    let vita = |oui| {
        let (seconds, fraction) = (1_700_000_000 + n / 10, n % 10 * 100_000_000_000);
        be(&[
            (0x18e0 | (n % 16), 2),
            (7 + len / 4, 2),
            (3, 4),
            (oui, 4),
            (0, 4),
            (seconds, 4),
            (fraction, 8),
        ])
    };
    let vdif = le(&[
        (frame, 4),
        (part | 40 << 24, 4),
        (4 + len / 8, 4),
        (0x0400_4142, 4),
        (0, 8),
        (0, 8),
    ]);
    let header = match format {
        Format::Rtp => rtp,
        Format::St2110_20 => [rtp, be(&[(count >> 16, 2), (len, 2), (part, 2), (0, 2)])].concat(),
        Format::Vita49 => vita(0x12_3456),
        Format::Difi => vita(0x6a_621e),
        Format::Spead => {
            let items = [
                (0x8001, frame),
                (0x8002, PER_FRAME * len),
                (0x8003, part * len),
                (0x8004, len),
                (0x4300, 0),
            ];
            let items = items.map(|(id, value)| be(&[(id, 2), (value, 6)]));
            [be(&[(0x5304_0206, 4), (5, 4)]), items.concat()].concat()
        }
        Format::Vdif => vdif,
        Format::Vtp => [le(&[(n, 8)]), vdif].concat(),
        Format::Codif => {
            let place = le(&[
                (part, 4),
                (frame, 4),
                (40, 6),
                (1, 2),
                (0, 8),
                (1, 4),
                (len / 8, 4),
            ]);
            [place, le(&[(0, 8), (0xfeed_cafe, 8), (0, 8), (0, 8)])].concat()
        }
        Format::MoldUdp64 => [b"SESSION001".to_vec(), be(&[(1 + n, 8), (1, 2), (len, 2)])].concat(),
        Format::Sls => le(&[
            (frame, 8),
            (100, 4),
            (part, 4),
            (0, 8),
            (frame * 999, 8),
            (0, 8),
            (0, 6),
            (3, 1),
            (2, 1),
        ]),
        Format::Chdr => le(&[(1, 2), (16 + len, 2), (count, 2), (7 << 5, 2), (n * len, 8)]),
        Format::Gvsp => be(&[(0, 2), (frame, 2), (3, 1), (1 + part, 3)]),
        Format::Ecpri => be(&[(0x10, 1), (0, 1), (4 + len, 2), (3, 2), (n, 1), (0x80, 1)]),
        Format::Avtp => {
            let start = be(&[
                (2, 1),
                (0x81, 1),
                (n, 1),
                (0, 1),
                (0x0200_0000_0009_0001, 8),
            ]);
            [
                start,
                be(&[(n * 125_000, 4), (0x0450_0210, 4), (len, 2), (0, 2)]),
            ]
            .concat()
        }
        other => panic!("no packet is written for {other}"),
    };
    [&header, payload].concat()
}
