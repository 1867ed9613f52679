//! How streams show what they are. The presets' signatures are the library's.

use rawlane::Format;

use super::number::Field;
use super::survey::Packet;
use super::tally::share;

/// Enough for each of thousands of sources to have shown its count.
const LOOKED_AT: usize = 16_384;
/// Real streams have control packets and strays among their data.
const MOST: f64 = 0.75;

/// Of RTP's header.
pub const PAYLOAD_TYPE: Field = Field {
    high: 7,
    ..Field::whole(1, 1, true)
};
pub const SEQUENCE: Field = Field::whole(2, 2, true);
pub const SSRC: Field = Field::whole(8, 4, true);

/// The formats that the packets may have, the most particular first.
pub fn formats(sample: &[Packet]) -> Vec<Format> {
    let samples = sample.iter().take(LOOKED_AT).map(Packet::as_sample);
    Format::candidates(&samples.collect::<Vec<_>>())
}

pub fn is_rtp(sample: &[Packet]) -> bool {
    formats(sample).into_iter().any(Format::has_sessions)
}

fn most(sample: &[Packet], test: fn(&Packet) -> Option<bool>) -> bool {
    share(sample.iter().take(LOOKED_AT), |packet| {
        test(packet) == Some(true)
    }) >= MOST
}

/// MPEG-TS with no RTP around it. Its own counters run for each program, and order nothing.
pub fn is_bare_transport_stream(sample: &[Packet]) -> bool {
    most(sample, |packet| {
        let is_in_step = packet.bytes.iter().step_by(188).all(|&byte| byte == 0x47);
        Some(packet.len > 0 && packet.len.is_multiple_of(188) && is_in_step)
    })
}

/// The bytes of header, and of trailer, around an Ouster lidar's columns.
pub const OUSTER_MARGIN: usize = 32;

/// Whether these are an Ouster lidar's packets: type 1, then 16 columns that are numbered in turn.
/// The search for a counter finds their key, but could not tell where their payload lies.
pub fn is_ouster(sample: &[Packet]) -> bool {
    most(sample, |packet| {
        let columns = packet.len.checked_sub(2 * OUSTER_MARGIN)?;
        let id = |column: usize| packet.le(OUSTER_MARGIN + column * columns / 16 + 8, 2);
        let first = id(0)?;
        let are_in_turn = (1..16).all(|column| id(column) == Some(first + column as u64));
        Some(packet.le(0, 2)? == 1 && columns.is_multiple_of(16) && are_in_turn)
    })
}
