//! The list of an indirect key, which maps its offsets to pieces of other keys.

use std::iter;

use super::keys::Pointer;
use crate::packet::{be16, be32, be64};

/// The size of a list's entries, an octword.
pub const ENTRY_LEN: usize = 16;

// A repeat block's header, which has a reserved key where a plain entry has its own.
const CYCLE_LEN: usize = 0;
const KEY: usize = 4;
const CYCLES: usize = 8;
const ENTRIES: usize = 14;
const REPEAT_BLOCK: u32 = 0x400;

// Its entries.
const STRIDE: usize = 0;
const COUNT: usize = 2;
const ADDRESS: usize = 8;

struct Entry {
    /// In the first cycle.
    piece: Pointer,
    /// How far it moves in each.
    stride: u16,
    /// Where it ends in a cycle.
    end: u64,
}

/// A plain list is one cycle.
#[derive(Default)]
pub struct Layout {
    entries: Vec<Entry>,
    cycles: u32,
}

impl Layout {
    pub fn decode(list: &[u8]) -> Result<Self, String> {
        let mut layout = Self {
            entries: Vec::new(),
            cycles: 1,
        };
        match list.as_chunks::<ENTRY_LEN>().0 {
            [header, entries @ ..] if be32(header, KEY) == REPEAT_BLOCK => {
                layout.read_repeat_block(header, entries)?
            }
            entries => {
                // The list is padded with zeros.
                let used = entries.iter().rposition(|entry| *entry != [0; ENTRY_LEN]);
                for entry in &entries[..used.map_or(0, |last| last + 1)] {
                    layout.push(Pointer::decode(entry), 0)?;
                }
            }
        }
        Ok(layout)
    }

    fn read_repeat_block(
        &mut self,
        header: &[u8],
        entries: &[[u8; ENTRY_LEN]],
    ) -> Result<(), String> {
        const TRUNCATION: &str = "count and stride have 16 bits, and libmlx5 truncates them";
        self.cycles = be32(header, CYCLES);
        let (wanted, room) = (usize::from(be16(header, ENTRIES)), entries.len());
        let entries = (entries.get(..wanted)).ok_or_else(|| {
            format!("the repeat block counts {wanted} entries, and its list holds {room}")
        })?;
        for (index, entry) in entries.iter().enumerate() {
            let (stride, count) = (be16(entry, STRIDE), be16(entry, COUNT));
            // A stride of 0 puts every cycle's piece in one place, which is a way to discard it.
            if self.cycles > 1 && (1..count).contains(&stride) {
                return Err(format!(
                    "entry {index} has {count} bytes at a stride of {stride}; {TRUNCATION}"
                ));
            }
            let piece = Pointer {
                len: count.into(),
                key: be32(entry, KEY),
                address: be64(entry, ADDRESS),
            };
            self.push(piece, stride)?;
        }
        let (stated, sum) = (be32(header, CYCLE_LEN), self.cycle_len());
        if u64::from(stated) != sum {
            return Err(format!(
                "the repeat block states {stated} bytes a cycle, and its entries hold {sum}; {TRUNCATION}"
            ));
        }
        Ok(())
    }

    fn push(&mut self, piece: Pointer, stride: u16) -> Result<(), String> {
        if piece.len == 0 {
            return Err(format!(
                "entry {} has a length of 0; leave empty entries out",
                self.entries.len()
            ));
        }
        let end = self.cycle_len() + u64::from(piece.len);
        self.entries.push(Entry { piece, stride, end });
        Ok(())
    }

    fn cycle_len(&self) -> u64 {
        self.entries.last().map_or(0, |entry| entry.end)
    }

    pub fn len(&self) -> u64 {
        self.cycle_len() * u64::from(self.cycles)
    }

    /// The pieces behind `len` bytes from `offset` on, which must lie inside the layout.
    pub fn pieces(&self, mut offset: u64, len: u64) -> impl Iterator<Item = Pointer> {
        let end = offset + len;
        iter::from_fn(move || {
            if offset == end {
                return None;
            }
            let (cycle, within) = (offset / self.cycle_len(), offset % self.cycle_len());
            let entry = &self.entries[self.entries.partition_point(|entry| entry.end <= within)];
            let left = entry.end - within;
            let skip = cycle * u64::from(entry.stride) + (u64::from(entry.piece.len) - left);
            let len = left.min(end - offset);
            offset += len;
            Some(Pointer {
                len: len as u32,
                key: entry.piece.key,
                address: entry.piece.address.wrapping_add(skip),
            })
        })
    }
}
