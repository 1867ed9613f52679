//! The blocks of a pcapng section. Each section has a byte order and interfaces of its own.

use pcap_parser::{
    BOM_MAGIC, EPB_MAGIC, IDB_MAGIC, ISB_MAGIC, SHB_MAGIC, SPB_MAGIC, parse_unknownblock_be,
    parse_unknownblock_le,
};

use super::records::{Frame, Step};

const MAX_INTERFACES: usize = 65_536;
/// The packet block of early pcapng writers.
const OBSOLETE_PACKET_MAGIC: u32 = 2;
/// A block's type and length, which its body follows.
const BLOCK_HEADER_LEN: usize = 8;
const IF_TSRESOL: u16 = 9;
const IF_TSOFFSET: u16 = 14;
const ISB_IFDROP: u16 = 5;
const ISB_OSDROP: u16 = 7;
const NANOSECONDS: i128 = 1_000_000_000;

/// The byte order of the section that starts here, if one does.
pub(super) fn is_big_endian(block: &[u8]) -> Option<bool> {
    let mark = block.strip_prefix(&SHB_MAGIC.to_le_bytes())?.get(4..8)?;
    let is_big = mark == BOM_MAGIC.to_be_bytes();
    (is_big || mark == BOM_MAGIC.to_le_bytes()).then_some(is_big)
}

#[derive(Default)]
pub(super) struct Section {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
    dropped_in_earlier_sections: u64,
}

struct Interface {
    link_type: u16,
    /// Zero for no limit.
    snap_len: u32,
    ticks_per_second: i128,
    /// Seconds to add to each time.
    offset: i64,
    /// By its latest statistics.
    dropped: u64,
}

impl Interface {
    /// Nanoseconds since 1970, if that is a time.
    fn time(&self, ticks: u64) -> Option<u64> {
        let nanoseconds = match self.ticks_per_second {
            // The usual ones are spared a wide division.
            NANOSECONDS => i128::from(ticks),
            1_000_000 => i128::from(ticks) * 1000,
            per_second => i128::from(ticks) * NANOSECONDS / per_second,
        };
        u64::try_from(nanoseconds + i128::from(self.offset) * NANOSECONDS).ok()
    }
}

impl Section {
    /// Takes every block as an opaque one and reads the few fields that matter. The parser's
    /// typed blocks would allocate for each packet that has options.
    pub fn block(&mut self, bytes: &[u8]) -> Step {
        let starts_section = is_big_endian(bytes);
        let parsed = if starts_section.unwrap_or(self.is_big_endian) {
            parse_unknownblock_be(bytes)
        } else {
            parse_unknownblock_le(bytes)
        };
        let block = match parsed {
            Ok((_, block)) if block.block_len1 == block.block_len2 => block,
            Ok(_) => return Step::Damaged("a block's two lengths differ"),
            Err(error) => return error.into(),
        };
        if let Some(is_big_endian) = starts_section {
            self.is_big_endian = is_big_endian;
            self.dropped_in_earlier_sections = self.dropped();
            self.interfaces.clear();
        }
        let frame = match self.word(bytes, 0) {
            IDB_MAGIC if self.interfaces.len() == MAX_INTERFACES => {
                Err("a section has more than the limit of 65,536 interfaces")
            }
            IDB_MAGIC => {
                self.interfaces.push(self.interface(block.data));
                Ok(None)
            }
            ISB_MAGIC => {
                self.read_statistics(block.data);
                Ok(None)
            }
            block_type => self.frame(block_type, block.data),
        };
        frame.map_or_else(Step::Damaged, |frame| {
            Step::Record(block.block_len1 as usize, frame)
        })
    }

    /// Why the last bytes of a file are not the start of a block that was cut off.
    pub fn damage_at_end(&self, bytes: &[u8]) -> Option<&'static str> {
        // A new section may have the other byte order.
        if bytes.len() < BLOCK_HEADER_LEN || bytes.starts_with(&SHB_MAGIC.to_le_bytes()) {
            return None;
        }
        let contents_end = match self.word(bytes, 0) {
            EPB_MAGIC | OBSOLETE_PACKET_MAGIC => 28 + self.word(bytes, 20) as usize,
            SPB_MAGIC => {
                let snap_len = self.interfaces.first().map(|first| first.snap_len);
                let snap_len = snap_len.filter(|&len| len != 0).unwrap_or(u32::MAX);
                12 + self.word(bytes, 8).min(snap_len) as usize
            }
            _ => BLOCK_HEADER_LEN,
        };
        // A block's last word repeats its length, and so shows where it really ends.
        let mut words = (contents_end.next_multiple_of(4)..bytes.len()).step_by(4);
        let has_ended = words.any(|at| self.word(bytes, at) as usize == at + 4);
        (has_ended || !self.word(bytes, 4).is_multiple_of(4))
            .then_some("a block's length is wrong, and reaches past the end of the file")
    }

    /// Packets that the file's statistics say were missed, so far.
    pub fn dropped(&self) -> u64 {
        let counts = self.interfaces.iter().map(|interface| interface.dropped);
        counts.fold(self.dropped_in_earlier_sections, u64::saturating_add)
    }

    fn interface(&self, body: &[u8]) -> Interface {
        let options = body.get(8..).unwrap_or_default();
        let ticks_per_second = match self.option(options, IF_TSRESOL) {
            Some(&[power]) if power & 0x80 == 0 => 10_i128.saturating_pow(power.into()),
            Some(&[power]) => 2_i128.saturating_pow((power & 0x7f).into()),
            _ => 1_000_000,
        };
        Interface {
            link_type: self.half(body, 0),
            snap_len: self.word(body, 4),
            ticks_per_second,
            offset: self.wide_option(options, IF_TSOFFSET) as i64,
            dropped: 0,
        }
    }

    fn read_statistics(&mut self, body: &[u8]) {
        let options = body.get(12..).unwrap_or_default();
        let [by_card, by_system] =
            [ISB_IFDROP, ISB_OSDROP].map(|code| self.wide_option(options, code));
        let index = self.word(body, 0) as usize;
        if let Some(interface) = self.interfaces.get_mut(index) {
            interface.dropped = by_card.saturating_add(by_system);
        }
    }

    fn frame(&self, block_type: u32, body: &[u8]) -> Result<Option<Frame>, &'static str> {
        let index = match block_type {
            EPB_MAGIC => self.word(body, 0),
            OBSOLETE_PACKET_MAGIC => self.half(body, 0).into(),
            SPB_MAGIC => 0,
            _ => return Ok(None),
        };
        let interface = (self.interfaces.get(index as usize))
            .ok_or("a packet names an interface that was never described")?;
        let (start, len, time) = match (block_type, interface.snap_len) {
            (SPB_MAGIC, 0) => (4, self.word(body, 0), None),
            (SPB_MAGIC, snap_len) => (4, self.word(body, 0).min(snap_len), None),
            _ => {
                let ticks = u64::from(self.word(body, 4)) << 32 | u64::from(self.word(body, 8));
                (20, self.word(body, 12), interface.time(ticks))
            }
        };
        // The length on the wire comes last before the packet.
        let cut = self.word(body, start - 4).saturating_sub(len) as usize;
        let len = len as usize;
        if body.len().checked_sub(start).is_none_or(|room| room < len) {
            return Err("a packet is longer than its block");
        }
        let start = BLOCK_HEADER_LEN + start;
        Ok(Some(Frame {
            link_type: interface.link_type,
            range: start..start + len,
            cut,
            time,
        }))
    }

    fn option<'a>(&self, mut options: &'a [u8], wanted: u16) -> Option<&'a [u8]> {
        loop {
            let (code, len) = (self.half(options, 0), usize::from(self.half(options, 2)));
            let value = options.get(4..4 + len).filter(|_| code != 0)?;
            if code == wanted {
                return Some(value);
            }
            options = options.get(4 + len.next_multiple_of(4)..)?;
        }
    }

    /// A 64-bit option, or zero without it.
    fn wide_option(&self, options: &[u8], code: u16) -> u64 {
        u64::from_be_bytes(self.field(self.option(options, code).unwrap_or_default(), 0))
    }

    fn word(&self, bytes: &[u8], offset: usize) -> u32 {
        u32::from_be_bytes(self.field(bytes, offset))
    }

    fn half(&self, bytes: &[u8], offset: usize) -> u16 {
        u16::from_be_bytes(self.field(bytes, offset))
    }

    /// The number at `offset` with its high byte first, or zero past the end.
    fn field<const N: usize>(&self, bytes: &[u8], offset: usize) -> [u8; N] {
        let field = bytes.get(offset..).and_then(<[u8]>::first_chunk);
        let mut field = field.copied().unwrap_or([0; N]);
        if !self.is_big_endian {
            field.reverse();
        }
        field
    }
}
