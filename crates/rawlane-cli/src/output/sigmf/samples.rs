//! Samples that SigMF cannot describe as they came. Packed ones are widened, and several sources
//! become channels, which take turns sample by sample.

use std::ops::Range;

use rawlane::Block;

use crate::output::payloads::{rows, written_len};

/// A type of sample, as SigMF or a context packet names it.
#[derive(Clone, PartialEq)]
pub struct SampleType {
    /// In the file.
    pub name: String,
    pub len: usize,
    /// One number, or I and Q.
    numbers: usize,
    /// Of each number, where they are packed.
    packed_bits: Option<usize>,
}

impl SampleType {
    /// One of SigMF's, or of signed integers that are packed from the highest bit on.
    pub fn named(name: &str) -> Option<Self> {
        let (shape, number) = name.split_at_checked(1)?;
        let numbers = 1 + ["r", "c"].iter().position(|&known| known == shape)?;
        let (bare, order) = (number.split_once('_')).map_or((number, None), |(a, b)| (a, Some(b)));
        let (kind, bits) = bare.split_at_checked(1)?;
        let bits: usize = bits
            .parse()
            .ok()
            .filter(|read: &usize| read.to_string() == bits)?;
        let (stored, packed_bits) = match (kind, bits, order) {
            ("i" | "u", 8, None)
            | ("i" | "u", 16 | 32, Some("le" | "be"))
            | ("f", 32 | 64, Some("le" | "be")) => (number, None),
            ("i", 2..8, None) => ("i8", Some(bits)),
            ("i", 9..16, Some("be")) => ("i16_le", Some(bits)),
            ("i", 17..32, Some("be")) => ("i32_le", Some(bits)),
            _ => return None,
        };
        Some(Self {
            name: format!("{shape}{stored}"),
            len: numbers * bits.next_power_of_two().div_ceil(8),
            numbers,
            packed_bits,
        })
    }

    pub fn needs_conversion(&self, sources: usize) -> bool {
        self.packed_bits.is_some() || sources > 1
    }
}

pub struct Conversion {
    pub sample: SampleType,
    /// The bits that follow the last sample of a payload of the usual size.
    pad_bits: usize,
    is_filled: bool,
}

impl Conversion {
    pub fn new(sample: SampleType) -> Self {
        Self {
            sample,
            pad_bits: 0,
            is_filled: true,
        }
    }

    /// Before any of the block's slots are measured or converted.
    pub fn prepare(&mut self, block: &Block) {
        if let Some(slot) = (0..block.len()).find(|&slot| is_usual(block, slot)) {
            self.pad_bits = stated_pad_bits(block, slot);
        }
        if let Some(slot) = block.present().iter().rposition(|&has| !has) {
            self.is_filled = written_len(block, None, slot..slot + 1) > 0;
        }
    }

    /// The bytes in the file for a payload of the usual size.
    pub fn usual_len(&self, len: usize) -> usize {
        self.stored_len(len, self.pad_bits)
    }

    fn stored_len(&self, len: usize, pad_bits: usize) -> usize {
        self.sample.packed_bits.map_or(len, |bits| {
            (8 * len).saturating_sub(pad_bits) / (bits * self.sample.numbers) * self.sample.len
        })
    }

    fn slot_len(&self, block: &Block, slot: usize) -> usize {
        match block.packet_len(slot) {
            Some(len) if is_usual(block, slot) => self.usual_len(len),
            Some(len) => self.stored_len(len, stated_pad_bits(block, slot)),
            None => self.usual_len(block.usual_len(slot)) * usize::from(self.is_filled),
        }
    }

    /// Each channel is as long as the row's longest, in whole samples.
    fn channel_len(&self, block: &Block, row: Range<usize>) -> usize {
        let len = |slots: Range<usize>| slots.map(|slot| self.slot_len(block, slot)).sum::<usize>();
        let longest = channels(block, row).map(len).max().unwrap_or(0);
        longest.next_multiple_of(self.sample.len)
    }

    /// The bytes that these slots take in the file.
    pub fn len(&self, block: &Block, slots: Range<usize>) -> u64 {
        let lens = rows(block, slots).map(|row| self.channel_len(block, row) * block.sources());
        lens.sum::<usize>() as u64
    }

    /// Those bytes. Lost samples are zeros.
    pub fn convert(&self, block: &Block, slots: Range<usize>) -> Vec<u8> {
        let (mut file, mut channel) = (Vec::new(), Vec::new());
        let (sources, len) = (block.sources(), self.sample.len);
        for row in rows(block, slots) {
            let start = file.len();
            file.resize(start + self.channel_len(block, row.clone()) * sources, 0);
            if sources == 1 {
                self.widen(block, row, &mut file[start..]);
                continue;
            }
            for (source, slots) in channels(block, row).enumerate() {
                channel.clear();
                channel.resize((file.len() - start) / sources, 0);
                self.widen(block, slots, &mut channel);
                let places = file[start..].chunks_exact_mut(len).skip(source);
                for (place, sample) in places.step_by(sources).zip(channel.chunks_exact(len)) {
                    place.copy_from_slice(sample);
                }
            }
        }
        file
    }

    fn widen(&self, block: &Block, slots: Range<usize>, mut room: &mut [u8]) {
        for slot in slots {
            let own;
            (own, room) = room.split_at_mut(self.slot_len(block, slot));
            match (block.packet(slot), self.sample.packed_bits) {
                (None, _) => {}
                (Some(payload), None) => own.copy_from_slice(payload),
                (Some(payload), Some(bits @ ..8)) => unpack::<1>(payload, bits, own),
                (Some(payload), Some(bits @ ..16)) => unpack::<2>(payload, bits, own),
                (Some(payload), Some(bits)) => unpack::<4>(payload, bits, own),
            }
        }
    }
}

fn is_usual(block: &Block, slot: usize) -> bool {
    block.packet_len(slot) == Some(block.usual_len(slot))
}

fn stated_pad_bits(block: &Block, slot: usize) -> usize {
    block.field(slot, "pad_bits").unwrap_or(0) as usize
}

/// Each source's slots of a row.
fn channels(block: &Block, row: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (parts, end) = (block.packets_per_frame(), row.end);
    row.step_by(parts)
        .map(move |first| first..end.min(first + parts))
}

/// Signed numbers keep their values, in `LEN` bytes each with the lowest first.
fn unpack<const LEN: usize>(payload: &[u8], bits: usize, numbers: &mut [u8]) {
    for (nth, number) in numbers.chunks_exact_mut(LEN).enumerate() {
        let rest = &payload[nth * bits / 8..];
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut word = [0; 8];
            word[..rest.len()].copy_from_slice(rest);
            word
        });
        let value = i64::from_be_bytes(word) << (nth * bits % 8) >> (64 - bits);
        number.copy_from_slice(&value.to_le_bytes()[..LEN]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_numbers_keep_their_values() {
        let (mut twelve, mut four, mut wide) = ([0; 8], [0; 4], [0; 8]);
        unpack::<2>(&[0x7f, 0xf8, 0x00, 0xff, 0xf0, 0x01], 12, &mut twelve);
        assert_eq!(
            twelve,
            *[2047_i16, -2048, -1, 1]
                .map(i16::to_le_bytes)
                .as_flattened()
        );
        unpack::<1>(&[0x78, 0xf1], 4, &mut four);
        assert_eq!(four, [7_i8, -8, -1, 1].map(i8::cast_unsigned));
        unpack::<4>(&[0xff, 0xff, 0xfe, 1, 2, 3], 24, &mut wide);
        assert_eq!(
            wide,
            *[-2_i32, 0x01_0203].map(i32::to_le_bytes).as_flattened()
        );
    }

    #[test]
    fn types_are_sigmf_s_own_or_are_widened_to_one() {
        let stored = |name| SampleType::named(name).map(|one| format!("{} {}", one.name, one.len));
        let known = ["cu8", "rf64_be", "ci4", "ci12_be", "ri24_be"].map(|one| stored(one).unwrap());
        assert_eq!(
            known,
            ["cu8 2", "rf64_be 8", "ci8 2", "ci16_le 4", "ri32_le 4"]
        );
        for other in [
            "", "c", "ci16", "ci8_le", "ci12_le", "cu12_be", "ci+8", "cf16_le", "é",
        ] {
            assert_eq!(stored(other), None, "{other}");
        }
    }
}
