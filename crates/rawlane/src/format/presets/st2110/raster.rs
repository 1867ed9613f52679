//! The picture's size, which only its description states, as the line headers show it.

use std::collections::{BTreeMap, BTreeSet};

use super::{HIGH_HALF_LEN, LINE_HEADER_LEN, rtp};
use crate::format::dialect::Dialect;
use crate::format::reading::{Prefix, Role};
use crate::format::spacing::{Raster, Spot};

const MAX_FRAME_LEN: u64 = 1 << 30;

/// A piece of a line.
#[derive(Debug, Clone, Copy)]
struct Piece {
    len: u16,
    spot: Spot,
}

impl Piece {
    fn at(prefix: Prefix<'_>, start: usize) -> Option<Self> {
        let word = |index: usize| prefix.at(start + 2 * index).ok().map(u16::from_be_bytes);
        Some(Self {
            len: word(0)?,
            spot: Spot {
                field: usize::from(word(1)? >> 15),
                line: word(1)? & 0x7fff,
                offset: word(2)? & 0x7fff,
                time: rtp::TIMESTAMP.read(prefix.bytes)? as u32,
            },
        })
    }
}

#[derive(Debug)]
pub(super) struct Packet {
    /// At least one.
    pieces: Vec<Piece>,
    pub len: u64,
    pub ends_field: bool,
}

impl Packet {
    /// With its number.
    pub(super) fn read(prefix: Prefix<'_>) -> Option<(u64, Self)> {
        // What a capture has cut is no picture.
        let reading = super::read(prefix)
            .ok()
            .filter(|_| prefix.bytes.len() == prefix.len)?;
        let starts = rtp::header_end(prefix).ok()? + HIGH_HALF_LEN..reading.payload.start;
        let pieces = starts
            .step_by(LINE_HEADER_LEN)
            .map(|start| Piece::at(prefix, start));
        let packet = Self {
            pieces: pieces.collect::<Option<_>>()?,
            len: reading.payload.len() as u64,
            ends_field: reading.role == Role::EndOfFrame,
        };
        Some((reading.counters.major, packet))
    }

    pub(super) fn spot(&self) -> Spot {
        self.pieces[0].spot
    }
}

/// Where the payload after this header starts, and whether it ends a field.
pub(super) fn spot(header: &[u8]) -> Option<(Spot, bool)> {
    let (marker, header) = (rtp::MARKER.read(header)?, Prefix::whole(header));
    let first = Piece::at(header, rtp::header_end(header).ok()? + HIGH_HALF_LEN)?;
    Some((first.spot, marker != 0))
}

pub(super) fn learn(prefixes: &[Prefix<'_>], dialect: &mut Dialect) {
    let packets = prefixes.iter().filter_map(|&prefix| Packet::read(prefix));
    dialect.raster = measure(&packets.collect());
}

/// From packets by their numbers. `None` unless nearly all of them fit it.
pub(super) fn measure(packets: &BTreeMap<u64, Packet>) -> Option<Raster> {
    packets.values().find(|packet| packet.ends_field)?;
    let pairs =
        (packets.iter()).filter_map(|(number, packet)| Some((packet, packets.get(&(number + 1))?)));
    let pieces = packets.values().flat_map(|packet| &packet.pieces);
    let in_field = |field| {
        pieces
            .clone()
            .filter(move |piece| piece.spot.field == field)
    };
    let lines = |field| in_field(field).map(|piece| piece.spot.line);

    // A line that goes on in the next packet shows the size of its pixels.
    let (pixels, bytes) = (pairs.clone())
        .find_map(|(packet, next)| {
            let (last, first) = (packet.pieces.last()?, next.pieces[0]);
            let pixels = first.spot.offset.checked_sub(last.spot.offset)?;
            (first.spot.line == last.spot.line && pixels > 0).then_some((pixels, last.len))
        })
        .unwrap_or((1, 0));
    // Numbers rise by 2 where a field counts the frame's lines, and in 4:2:0.
    let is_in_step = |field| {
        lines(field)
            .map(|line| line % 2)
            .collect::<BTreeSet<_>>()
            .len()
            < 2
    };
    let mut raster = Raster {
        pixels,
        bytes,
        line_step: 1 + u16::from(is_in_step(0) && is_in_step(1)),
        ..Raster::default()
    };
    let ends =
        (pieces.clone()).map(|piece| raster.start_in_line(piece.spot) + u32::from(piece.len));
    raster.line_len = ends.max()?;
    for field in 0..2 {
        let Some((lowest, highest)) = lines(field).min().zip(lines(field).max()) else {
            continue;
        };
        // RFC 4175 lets the numbers start after the blanking, and ST 2110-20 does not.
        let has_start =
            (pairs.clone()).any(|(packet, next)| packet.ends_field && next.spot().field == field);
        let first = if has_start {
            lowest
        } else {
            lowest % raster.line_step
        };
        raster.first_lines[field] = first;
        raster.lines[field] = (highest - first) / raster.line_step + 1;
    }
    // A field whose end is lost may have lost whole lines, and is as high as the other.
    for field in 0..2 {
        let mut own = (packets.values()).filter(|packet| packet.spot().field == field);
        if raster.lines[field] > 0 && !own.any(|packet| packet.ends_field) {
            raster.lines[field] = raster.lines[0].max(raster.lines[1]);
        }
    }
    let frame_len = Some(raster.frame_len()).filter(|len| (1..=MAX_FRAME_LEN).contains(len))?;

    let place = |packet: &Packet| raster.place(packet.spot());
    let follows = |(packet, next): &(&Packet, &Packet)| {
        place(packet).is_some_and(|start| Some((start + packet.len) % frame_len) == place(next))
    };
    (10 * pairs.clone().filter(follows).count() > 9 * pairs.clone().count()).then_some(())?;
    // Each place counts once, so that a part of a frame does not shift the mean.
    let lens: BTreeMap<_, _> = (packets.values())
        .map(|packet| (place(packet), packet.len))
        .collect();
    let in_frame = (frame_len * lens.len() as u64).checked_div(lens.values().sum())?;
    let is_true_end = |packet: &Packet| {
        place(packet).map(|start| start + packet.len) == Some(raster.field_end(packet.spot().field))
    };
    raster.has_true_ends = (packets.values().filter(|packet| packet.ends_field)).all(is_true_end);
    let within = pairs.clone().filter(|(packet, _)| !packet.ends_field);
    let stamped_anew = (within.clone()).filter(|(one, next)| one.spot().time != next.spot().time);
    raster.has_field_times = 10 * stamped_anew.count() < within.count();
    raster.packets = u32::try_from(in_frame.max(1)).ok()?;
    Some(raster)
}
