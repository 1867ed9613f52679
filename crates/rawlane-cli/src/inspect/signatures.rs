//! The marks by which known formats show themselves. A match is only a reason to try the format.

use std::collections::HashMap;

use rawlane::Format;

use super::survey::Packet;
use super::tally::share;

const LOOKED_AT: usize = 2048;
/// Real streams have control packets and strays among their data.
const MOST: f64 = 0.75;
/// The consortium's identifier, and the one that early versions used.
const DIFI_OUIS: [u64; 2] = [0x6a_621e, 0x7c_386c];

type Test = fn(&Packet) -> Option<bool>;

/// The formats that the packets may have, the most particular first.
pub fn formats(sample: &[Packet]) -> Vec<Format> {
    let sample = &sample[..sample.len().min(LOOKED_AT)];
    // A header with few fixed bits could be chance, unless its counter counts.
    let rtp_counts = || counts(sample, |packet| Some((packet.be(8, 4)?, packet.be(2, 2)?)));
    let sls_counts = || {
        counts(sample, |packet| {
            Some((
                packet.le(32, 6)?,
                packet.le(0, 4)?.wrapping_add(packet.le(12, 4)?),
            ))
        })
    };
    let gvsp_counts = || counts(sample, |packet| Some((0, gvsp_packet_id(packet)?)));
    let tests: [(Format, Test, &dyn Fn() -> bool); 12] = [
        (Format::Spead, is_spead, &|| true),
        (
            Format::Codif,
            |packet| Some(packet.le(40, 4)? == 0xfeed_cafe),
            &|| true,
        ),
        (Format::MoldUdp64, is_mold, &|| true),
        (Format::Vdif, |packet| is_vdif(packet, 0), &|| true),
        (Format::Vtp, |packet| is_vdif(packet, 8), &|| true),
        (
            Format::Difi,
            |packet| Some(is_vita49(packet)? && DIFI_OUIS.contains(&packet.be(9, 3)?)),
            &|| true,
        ),
        (Format::Vita49, is_vita49, &|| true),
        (Format::Chdr, is_chdr, &|| true),
        (Format::Sls, is_sls, &sls_counts),
        (Format::St2110_20, is_st2110, &rtp_counts),
        (Format::Rtp, is_rtp, &rtp_counts),
        (Format::Gvsp, is_gvsp, &gvsp_counts),
    ];
    let fits = tests
        .into_iter()
        .filter(|&(_, test, confirms)| most(sample, test) && confirms());
    fits.map(|(format, ..)| format).collect()
}

fn most(sample: &[Packet], test: Test) -> bool {
    share(sample.iter().take(LOOKED_AT), |packet| {
        test(packet) == Some(true)
    }) >= MOST
}

/// Whether a sub-stream's number is mostly near its last. `read` gives both.
fn counts(sample: &[Packet], read: fn(&Packet) -> Option<(u64, u64)>) -> bool {
    let mut last = HashMap::new();
    let steps = sample.iter().filter_map(|packet| {
        let (stream, number) = read(packet)?;
        let (before, digest) = last.insert((packet.sender, stream), (number, packet.digest))?;
        (digest != packet.digest).then_some(number.wrapping_sub(before) as i16)
    });
    share(steps, |step| step != 0 && step.unsigned_abs() <= 64) >= 0.6
}

fn is_spead(packet: &Packet) -> Option<bool> {
    Some(packet.be(0, 2)? == 0x5304 && packet.be(2, 1)? + packet.be(3, 1)? == 8)
}

fn is_mold(packet: &Packet) -> Option<bool> {
    let is_named = packet
        .bytes
        .get(..10)?
        .iter()
        .all(|&byte| byte == 0 || (b' '..=b'~').contains(&byte));
    let mut end = 20;
    for _ in 0..packet.be(18, 2)? % 0xffff {
        match packet.be(end, 2) {
            Some(len) => end += 2 + len as usize,
            None => {
                return Some(
                    packet.bytes.len() < packet.len
                        && end < packet.len
                        && packet.bytes[0] > b' '
                        && is_named,
                );
            }
        }
    }
    Some(is_named && end == packet.len)
}

fn is_vdif(packet: &Packet, start: usize) -> Option<bool> {
    Some(start + 8 * packet.le(start + 8, 3)? as usize == packet.len && packet.len > start + 16)
}

fn is_vita49(packet: &Packet) -> Option<bool> {
    Some(packet.be(0, 1)? >> 4 <= 7 && 4 * packet.be(2, 2)? as usize == packet.len)
}

fn is_chdr(packet: &Packet) -> Option<bool> {
    let stated = packet.le(2, 2)? as usize;
    let is_padded =
        packet.len.is_multiple_of(8) && stated >= 8 && (stated..stated + 64).contains(&packet.len);
    Some(packet.le(6, 1)? >> 5 >= 6 && (stated == packet.len || is_padded))
}

fn is_sls(packet: &Packet) -> Option<bool> {
    let (detector, version) = (packet.le(46, 1)?, packet.le(47, 1)?);
    Some(
        detector <= 15
            && (1..=3).contains(&version)
            && packet.le(12, 4)? < 1 << 16
            && packet.le(6, 2)? == 0,
    )
}

fn is_rtp(packet: &Packet) -> Option<bool> {
    Some(packet.be(0, 1)? >> 6 == 2 && packet.len >= 12)
}

/// RTP whose payload is as long as its line headers say.
fn is_st2110(packet: &Packet) -> Option<bool> {
    let flags = packet.be(0, 1)? as usize;
    let mut at = 12 + 4 * (flags & 0x0f);
    if flags & 0x10 != 0 {
        at += 4 + 4 * packet.be(at + 2, 2)? as usize;
    }
    let padding = if flags & 0x20 != 0 {
        packet.be(packet.len - 1, 1)? as usize
    } else {
        0
    };
    let (mut at, mut stated) = (at + 2, padding);
    loop {
        let continues = packet.be(at + 4, 2)? & 0x8000 != 0;
        (stated, at) = (stated + packet.be(at, 2)? as usize, at + 6);
        if !continues {
            return Some(is_rtp(packet)? && at + stated == packet.len);
        }
    }
}

fn gvsp_packet_id(packet: &Packet) -> Option<u64> {
    match packet.be(4, 1)? & 0x80 {
        0 => packet.be(5, 3),
        _ => packet.be(16, 4),
    }
}

fn is_gvsp(packet: &Packet) -> Option<bool> {
    let (status, format) = (packet.be(0, 2)?, packet.be(4, 1)?);
    let has_block = format & 0x80 != 0 || packet.be(2, 2)? != 0;
    let is_leader = format & 0x7f == 1;
    Some(
        [0, 0x0100].contains(&status)
            && has_block
            && (1..=3).contains(&(format & 0x7f))
            && is_leader == (gvsp_packet_id(packet)? == 0),
    )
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
