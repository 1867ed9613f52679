//! What a looped capture lacks between its end and its start, where those lie within pictures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::raster::{Packet, measure};
use super::rtp::VIDEO_CLOCK;
use crate::format::reading::Prefix;
use crate::format::spacing::Spot;

/// So many ends of fields show a whole frame, and so many packets are several of the largest.
const ENDS: usize = 4;
const MOST_PACKETS: usize = 1 << 18;

/// Sees one SSRC's packets of the first round.
#[derive(Debug, Default)]
pub(in crate::format) struct Seam {
    /// The first ones, by their numbers.
    packets: BTreeMap<u64, Packet>,
    ends: usize,
    /// The one with the highest number: that, its spot and its payload's length.
    last: Option<(u64, Spot, u64)>,
}

impl Seam {
    /// `number` has no wraps.
    pub(in crate::format) fn note(&mut self, number: u64, prefix: Prefix<'_>) {
        let Some((_, packet)) = Packet::read(prefix) else {
            return;
        };
        if self.last.is_none_or(|(last, ..)| last < number) {
            self.last = Some((number, packet.spot(), packet.len));
        }
        if self.ends < ENDS && self.packets.len() < MOST_PACKETS {
            self.ends += usize::from(packet.ends_field);
            self.packets.insert(number, packet);
        }
    }

    /// The sequence numbers and the timestamps that the last picture's end and the first one's
    /// start would have had. `None` if the packets show no size of picture.
    pub(in crate::format) fn missing(&self) -> Option<[u64; 2]> {
        let (raster, (_, last, len)) = (measure(&self.packets)?, self.last?);
        let first = self.packets.values().next()?.spot();
        // The last picture may have another size.
        let bytes = raster.rest((last, len)).unwrap_or(0) + raster.place(first)?;
        let packets = (raster.packets_in(bytes).round() as u64).max(bytes.min(1));
        let spots = || self.packets.values().map(Packet::spot);
        let is_second_field = |(one, next): (Spot, Spot)| one.field < next.field;
        let mut turns = spots()
            .zip(spots().skip(1))
            .filter(|&two| is_second_field(two));
        // Segmented frames have one timestamp for both fields.
        let has_two_times = turns
            .next()
            .map_or(raster.lines[1] > 0, |(one, next)| one.time != next.time);
        let fields = (1 - last.field + first.field) as u64;
        Some([packets, fields * u64::from(has_two_times)])
    }

    pub(in crate::format) fn duration_of(ticks: u32) -> Duration {
        Duration::from_secs(ticks.into()) / VIDEO_CLOCK as u32
    }
}
