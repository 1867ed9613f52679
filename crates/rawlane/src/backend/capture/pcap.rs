//! The records of a pcap file. Nothing marks where one ends, so its header is all that shows damage.

use pcap_parser::{
    PcapHeader, nom, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified,
    parse_pcap_header,
};

use super::records::{Frame, Step};

pub(super) const HEADER_LEN: usize = 24;
/// The most that capture tools save of a packet, whatever snap length a file states.
const USUAL_SNAP_LEN: u32 = 256 << 10;
/// No link has carried a longer frame, even one that a host has joined.
const MAX_WIRE_LEN: u32 = 128 << 20;
/// A record that is cut short and this many seconds from the one before it is no record.
const MAX_PAUSE: u32 = 7 * 86_400;

pub(super) struct Pcap {
    header: PcapHeader,
    /// Of the latest record.
    seconds: Option<u32>,
}

impl Pcap {
    pub fn new(header: PcapHeader) -> Self {
        Self {
            header,
            seconds: None,
        }
    }

    pub fn record(&mut self, bytes: &[u8]) -> Step {
        // `cat` of rotated files leaves each one's header in place. No record looks like one.
        match parse_pcap_header(bytes) {
            Ok((_, next))
                if (next.version_major, next.version_minor, next.sigfigs) == (2, 4, 0) =>
            {
                *self = Self::new(next);
                return Step::Record(HEADER_LEN, None);
            }
            Err(nom::Err::Incomplete(_)) => return Step::Incomplete(1),
            _ => {}
        }
        if let Some(damage) = self.words(bytes).and_then(|words| self.damage(words)) {
            return Step::Damaged(damage);
        }
        let parsed = if self.header.is_modified_format() {
            parse_pcap_frame_modified(bytes)
        } else if self.header.is_bigendian() {
            parse_pcap_frame_be(bytes)
        } else {
            parse_pcap_frame(bytes)
        };
        parsed.map_or_else(Step::from, |(rest, record)| {
            let len = bytes.len() - rest.len();
            let tick = match self.header.is_nanosecond_precision() {
                true => 1,
                false => 1000,
            };
            self.seconds = Some(record.ts_sec);
            let time = u64::from(record.ts_sec) * 1_000_000_000 + u64::from(record.ts_usec) * tick;
            let frame = Frame {
                link_type: self.link_type(),
                range: len - record.data.len()..len,
                cut: record.origlen.saturating_sub(record.caplen) as usize,
                time: Some(time),
            };
            Step::Record(len, Some(frame))
        })
    }

    /// Why the last bytes of a file are not the start of a record that was cut off.
    pub fn damage_at_end(&self, bytes: &[u8]) -> Option<&'static str> {
        if parse_pcap_header(bytes).is_err_and(|error| error.is_incomplete()) {
            return None;
        }
        let [seconds, fraction, ..] = self.words(bytes)?;
        let is_apart = (self.seconds).is_some_and(|last| last.abs_diff(seconds) > MAX_PAUSE);
        (is_apart || fraction > 1_000_000_000)
            .then_some("a record has an impossible time, and runs past the end of the file")
    }

    /// The upper half tells of an FCS, which the IP length trims in any case.
    fn link_type(&self) -> u16 {
        self.header.network.0 as u16
    }

    /// A record's seconds and their fraction, and its frame's length as saved and on the wire.
    fn words(&self, bytes: &[u8]) -> Option<[u32; 4]> {
        let words: &[[u8; 4]; 4] = bytes.as_chunks().0.first_chunk()?;
        Some(match self.header.is_bigendian() {
            true => words.map(u32::from_be_bytes),
            false => words.map(u32::from_le_bytes),
        })
    }

    fn damage(&self, words: [u32; 4]) -> Option<&'static str> {
        let [_, _, saved, wire] = words;
        let snap_len = self.header.snaplen;
        // Some versions of libpcap left the cooked header out of the length on the wire.
        let uncounted = match self.link_type() {
            113 | 276 => 20,
            _ => 0,
        };
        if words == [0; 4] {
            Some("zeros stand where a record should, as after a crash")
        } else if wire > MAX_WIRE_LEN {
            Some("a record's length is impossible")
        } else if saved > wire + uncounted && (wire != 0 || saved > USUAL_SNAP_LEN) {
            // A few writers leave the length on the wire at 0.
            Some("a record is longer than its packet was")
        } else if snap_len != 0 && saved > snap_len.max(USUAL_SNAP_LEN) {
            Some("a record is longer than the snap length")
        } else {
            None
        }
    }
}
