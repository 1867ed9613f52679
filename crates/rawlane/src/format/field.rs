//! An unsigned number at a fixed place in a packet.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use super::reading::{Prefix, Reject};
use crate::error::{Error, Result};
use crate::wire::MAX_DATAGRAM;

/// An unsigned number at a fixed offset from the start of the UDP payload.
///
/// It is written `OFFSET:TYPE` or `OFFSET:TYPE&MASK`. The types are `u8`, and `u16`, `u24`, `u32`,
/// `u48` and `u64` followed by `be` or `le`. A mask is one run of bits, and the value is shifted
/// down to its lowest bit.
///
/// `item:ID` or `item:ID&MASK` is the value of a SPEAD heap's immediate item, wherever that lies.
///
/// ```
/// let count: rawlane::Field = "1:u8&0x0f".parse()?;
/// assert_eq!(count.end(), 2);
/// # Ok::<(), rawlane::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field {
    offset: usize,
    width: usize,
    big_endian: bool,
    mask: u64,
    /// If it is found by this id, only its mask counts.
    item: Option<NonZeroU32>,
}

/// The most bytes that an item's value has.
const ITEM_WIDTH: usize = 7;

impl Field {
    pub(super) const fn be(offset: usize, width: usize) -> Self {
        Self {
            offset,
            width,
            big_endian: true,
            mask: all_bits(width),
            item: None,
        }
    }

    pub(super) const fn le(offset: usize, width: usize) -> Self {
        Self {
            big_endian: false,
            ..Self::be(offset, width)
        }
    }

    /// Just these of its bits. Only those of a counter have to be next to each other.
    pub(super) const fn bits(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    /// The same field of a header that starts at `offset`.
    pub(super) const fn after(self, offset: usize) -> Self {
        let offset = offset + self.offset;
        Self { offset, ..self }
    }

    #[inline]
    pub(super) fn item(&self) -> Option<u64> {
        self.item.map(|id| id.get().into())
    }

    pub(super) fn is_whole_item(&self) -> bool {
        self.item.is_some() && self.mask == all_bits(ITEM_WIDTH)
    }

    /// This item's bits, in a packet that has its value at `place`.
    pub(super) fn at(&self, place: Self) -> Option<Self> {
        Some(place.bits(place.mask & self.mask)).filter(|field| field.mask != 0)
    }

    /// Its value in a datagram whose heap has these items, each an id and a value.
    #[inline]
    pub(super) fn value(
        &self,
        prefix: Prefix<'_>,
        items: &[(u64, u64)],
    ) -> std::result::Result<u64, Reject> {
        let Some(id) = self.item() else {
            return self.require(prefix);
        };
        let item = items.iter().find(|item| item.0 == id);
        let (_, value) = item.ok_or(Reject::NoItem { id })?;
        Ok((value & self.mask) >> self.mask.trailing_zeros())
    }

    pub(super) fn start(&self) -> usize {
        self.offset
    }

    pub(super) fn is_big_endian(&self) -> bool {
        self.big_endian
    }

    /// The offset of the first byte after the field.
    pub fn end(&self) -> usize {
        self.offset + self.width
    }

    /// The highest value, after which a counter wraps to 0.
    pub(crate) fn max(&self) -> u64 {
        self.mask >> self.mask.trailing_zeros()
    }

    #[inline]
    pub(crate) fn read(&self, datagram: &[u8]) -> Option<u64> {
        if let Some(word) = self.word(0, datagram.len()) {
            return Some(word.read(datagram));
        }
        let bytes = datagram.get(self.offset..self.end())?.iter();
        let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        let value = if self.big_endian {
            bytes.fold(0, append)
        } else {
            bytes.rev().fold(0, append)
        };
        Some((value & self.mask) >> self.mask.trailing_zeros())
    }

    #[inline]
    pub(super) fn require(&self, prefix: Prefix<'_>) -> std::result::Result<u64, Reject> {
        let needed = self.end();
        self.read(prefix.bytes).ok_or(Reject::TooShort { needed })
    }

    /// Sets the field, if it lies within `bytes`.
    #[inline(always)]
    pub(super) fn write(&self, bytes: &mut [u8], value: u64) {
        let Some(field) = bytes.get_mut(self.offset..self.offset + self.width) else {
            return;
        };
        let bits = (value << self.mask.trailing_zeros()) & self.mask;
        let mut word = [0; 8];
        if self.big_endian {
            word[8 - self.width..].copy_from_slice(field);
            word = (u64::from_be_bytes(word) & !self.mask | bits).to_be_bytes();
            field.copy_from_slice(&word[8 - self.width..]);
        } else {
            word[..self.width].copy_from_slice(field);
            word = (u64::from_le_bytes(word) & !self.mask | bits).to_le_bytes();
            field.copy_from_slice(&word[..self.width]);
        }
    }

    /// A value that only makes sense as the masked bits in their place, as the field would read it.
    pub(super) fn shifted_down(&self, value: u64) -> u64 {
        match value > self.max() && value & !self.mask == 0 {
            true => value >> self.mask.trailing_zeros(),
            false => value,
        }
    }

    /// One-load access in records of `record_len` bytes whose first byte is at `record_offset` of
    /// the datagram. `None` if the field is not wholly inside, or the records are too short.
    #[inline]
    pub(super) fn word(&self, record_offset: isize, record_len: usize) -> Option<Word> {
        let offset = self.offset.checked_add_signed(-record_offset)?;
        let at = offset.min(record_len.checked_sub(8)?);
        let bytes_after = (at + 8).checked_sub(offset + self.width)?;
        let bytes_below = if self.big_endian {
            bytes_after
        } else {
            offset - at
        };
        Some(Word {
            at,
            big_endian: self.big_endian,
            shift: 8 * bytes_below as u32 + self.mask.trailing_zeros(),
            max: self.max(),
        })
    }
}

const fn all_bits(width: usize) -> u64 {
    u64::MAX >> (64 - 8 * width)
}

/// The eight bytes of a record that contain a field.
#[derive(Debug, Clone, Copy)]
pub(super) struct Word {
    pub at: usize,
    pub big_endian: bool,
    pub shift: u32,
    pub max: u64,
}

impl Word {
    #[inline(always)]
    fn load(&self, record: &[u8]) -> u64 {
        let mut bytes = [0; 8];
        bytes.copy_from_slice(&record[self.at..][..8]);
        if self.big_endian {
            u64::from_be_bytes(bytes)
        } else {
            u64::from_le_bytes(bytes)
        }
    }

    #[inline(always)]
    pub(super) fn read(&self, record: &[u8]) -> u64 {
        self.load(record) >> self.shift & self.max
    }

    #[inline(always)]
    pub(super) fn write(&self, record: &mut [u8], value: u64) {
        self.write_shifted(record, value << self.shift);
    }

    /// For a value that is in the field's place already.
    #[inline(always)]
    pub(super) fn write_shifted(&self, record: &mut [u8], shifted: u64) {
        self.write_bits(record, self.in_order(shifted));
    }

    /// For a value that is in a word as it lies in memory.
    #[inline(always)]
    pub(super) fn write_bits(&self, record: &mut [u8], word: u64) {
        let bytes = record[self.at..].first_chunk_mut().expect("a word");
        let old = u64::from_ne_bytes(*bytes);
        *bytes = (old ^ (old ^ word) & self.bits()).to_ne_bytes();
    }

    /// The field's bits, in the word as it lies in memory.
    #[inline(always)]
    pub(super) fn bits(&self) -> u64 {
        self.in_order(self.max << self.shift)
    }

    /// The word, as it lies in memory, with `value` added to the field. The sum has to fit.
    #[inline(always)]
    pub(super) fn added(&self, word: u64, value: u64) -> u64 {
        self.in_order(self.in_order(word).wrapping_add(value << self.shift))
    }

    /// From the field's byte order to the CPU's, or back.
    #[inline(always)]
    fn in_order(&self, word: u64) -> u64 {
        match self.big_endian {
            true => word.to_be(),
            false => word.to_le(),
        }
    }
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(&text.trim().to_ascii_lowercase()).map_err(|cause| {
            Error::invalid(format!(
                "{text:?} is not a field: {cause}. Write OFFSET:TYPE or OFFSET:TYPE&MASK, such as \
                 2:u16be or '1:u8&0x0f', or item:ID for a SPEAD item"
            ))
        })
    }
}

fn parse(text: &str) -> std::result::Result<Field, String> {
    let (offset, rest) = text.split_once(':').ok_or("it has no colon")?;
    let (kind, mask) = match rest.split_once('&') {
        Some((kind, mask)) => (kind.trim(), Some(mask)),
        None => (rest.trim(), None),
    };
    if offset.trim() == "item" {
        let id = number(kind).and_then(|id| NonZeroU32::new(id.try_into().ok()?));
        let item = Some(id.ok_or("an item's id is a number from 1 to 0xffffffff")?);
        let mask = parse_mask(mask, ITEM_WIDTH, "the item")?;
        let whole = Field::be(0, ITEM_WIDTH);
        return Ok(Field {
            mask,
            item,
            ..whole
        });
    }
    let big_endian = !kind.ends_with("le");
    let bits = kind.strip_suffix(if big_endian { "be" } else { "le" });
    let width = match bits.unwrap_or(kind) {
        "u8" => 1,
        "u16" => 2,
        "u24" => 3,
        "u32" => 4,
        "u48" => 6,
        "u64" => 8,
        _ => return Err("the types are u8, and u16, u24, u32, u48, u64 with be or le".into()),
    };
    if width > 1 && bits.is_none() {
        return Err(format!("{kind} needs a byte order, {kind}be or {kind}le"));
    }
    let offset = number(offset).ok_or("the offset is not a whole number")?;
    if offset > (MAX_DATAGRAM - width) as u64 {
        return Err(format!("a UDP payload has at most {MAX_DATAGRAM} bytes"));
    }
    Ok(Field {
        offset: offset as usize,
        width,
        big_endian,
        mask: parse_mask(mask, width, kind)?,
        item: None,
    })
}

fn parse_mask(mask: Option<&str>, width: usize, kind: &str) -> std::result::Result<u64, String> {
    let mask = mask.map_or(Some(all_bits(width)), number);
    let mask = mask.ok_or("the mask is not a whole number")?;
    if mask == 0 || mask > all_bits(width) {
        return Err(format!("the mask must select some of {kind}'s bits"));
    }
    if mask.leading_zeros() + mask.count_ones() + mask.trailing_zeros() != 64 {
        return Err("the mask's bits must be next to each other".into());
    }
    Ok(mask)
}

pub(super) fn number(text: &str) -> Option<u64> {
    match text.trim().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item {
            Some(id) => write!(f, "item:{id:#x}")?,
            None => write!(f, "{}:u{}", self.offset, 8 * self.width)?,
        }
        if self.width > 1 && self.item.is_none() {
            f.write_str(if self.big_endian { "be" } else { "le" })?;
        }
        if self.mask != all_bits(self.width) {
            write!(f, "&{:#x}", self.mask)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: [u8; 12] = [
        0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef, 0x10, 0x32, 0x54, 0x76,
    ];
    const CASES: [(&str, u64); 10] = [
        ("0:u8", 0x01),
        ("1:u8&0xf0", 0x2),
        ("2:u16be", 0x4567),
        ("2:u16le&0x3ff", 0x345),
        ("9:u24be", 0x325476),
        ("9:u24le", 0x765432),
        ("8:u32be&0xfff00", 0x254),
        ("6:u48le", 0x7654_3210_efcd),
        ("0:u64be", 0x0123_4567_89ab_cdef),
        ("4:u64le", 0x7654_3210_efcd_ab89),
    ];

    #[test]
    fn both_readers_give_the_value() {
        for (text, value) in CASES {
            let field: Field = text.parse().unwrap();
            assert_eq!(field.to_string(), text);
            assert_eq!(field.read(&BYTES), Some(value), "{text}");
            assert_eq!(field.read(&BYTES[..field.end()]), Some(value), "{text}");
            assert_eq!(field.read(&BYTES[..field.end() - 1]), None, "{text}");
            assert_eq!(field.word(0, 12).unwrap().read(&BYTES), value, "{text}");
        }
    }

    #[test]
    fn writing_changes_only_the_field() {
        for (text, value) in CASES {
            let field: Field = text.parse().unwrap();
            let word = field.word(0, 12).unwrap();
            let mut bytes = BYTES;
            word.write(&mut bytes, !value);
            assert_eq!(field.read(&bytes), Some(!value & field.max()), "{text}");
            let mut bytewise = BYTES;
            field.write(&mut bytewise, !value);
            assert_eq!(bytewise, bytes, "{text}");
            let changed = bytes.iter().zip(BYTES).map(|(a, b)| (a ^ b).count_ones());
            assert_eq!(changed.sum::<u32>(), field.max().count_ones(), "{text}");
        }
    }

    #[test]
    fn case_and_spaces_do_not_matter() {
        let field: Field = " 0x02 : U16BE & 0XFF ".parse().unwrap();
        assert_eq!(field.to_string(), "2:u16be&0xff");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("u16be", "no colon"),
            ("2:u16", "u16be or u16le"),
            ("2:i16be", "the types are"),
            ("-1:u8", "offset"),
            ("18446744073709551615:u8", "at most 65527"),
            ("0:u8&0", "select some"),
            ("0:u8&0x100", "select some"),
            ("0:u8&0x05", "next to each other"),
            ("0:u8&", "mask is not"),
            ("item:time", "an item's id"),
            ("item:0x1600&0", "select some"),
        ] {
            let message = text.parse::<Field>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
