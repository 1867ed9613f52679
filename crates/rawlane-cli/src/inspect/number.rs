//! A number in a header whose width is not known yet, and the field that it most likely is.

use std::cmp::Reverse;
use std::fmt;

use super::survey::Packet;

/// A packet, and the next of the same source.
pub type Pair<'a> = [&'a Packet; 2];

/// A number's lowest bit, and the direction in which its higher ones lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Start {
    pub byte: usize,
    pub bit: u32,
    pub is_big_endian: bool,
}

impl Start {
    /// Every place in these bytes.
    pub fn all(bytes: impl Iterator<Item = usize>) -> impl Iterator<Item = Self> {
        let in_byte = |byte| {
            (0..16).map(move |index| Self {
                byte,
                bit: index / 2,
                is_big_endian: index % 2 == 0,
            })
        };
        bytes.flat_map(in_byte)
    }

    /// The bits from here up, as far as eight bytes or the packet go.
    pub fn read(self, packet: &Packet) -> u64 {
        let first = if self.is_big_endian {
            self.byte.wrapping_sub(7)
        } else {
            self.byte
        };
        let word = match (
            packet.bytes.get(first..).and_then(<[u8]>::first_chunk),
            self.is_big_endian,
        ) {
            (Some(&word), true) => Some(u64::from_be_bytes(word)),
            (Some(&word), false) => Some(u64::from_le_bytes(word)),
            (None, true) => packet.be(self.byte.saturating_sub(7), self.byte.min(7) + 1),
            (None, false) => packet.le(
                self.byte,
                packet.bytes.len().saturating_sub(self.byte).clamp(1, 8),
            ),
        };
        word.unwrap_or(0) >> self.bit
    }

    /// The start of the byte so many below, if there is one.
    pub fn bytes_down(self, bytes: usize) -> Option<Self> {
        let byte = if self.is_big_endian {
            self.byte + bytes
        } else {
            self.byte.checked_sub(bytes)?
        };
        Some(Self {
            byte,
            bit: 0,
            ..self
        })
    }
}

/// What the pairs show of how many bits a number has.
#[derive(Clone, Copy)]
pub struct Extent {
    /// So many were seen to count.
    pub least: u32,
    /// The next one is something else.
    pub most: u32,
    /// The share of pairs that the least explain.
    pub fit: f64,
}

impl Extent {
    /// `rise` gives what a pair's number should rise by, if its lowest `known` bits allow any.
    pub fn measure(
        start: Start,
        pairs: &[Pair<'_>],
        known: u32,
        rise: impl Fn(Pair<'_>) -> Option<u64>,
    ) -> Self {
        // By bit: pairs that first go wrong there, that need it to change, and that do both.
        let (mut wrong, mut needed, mut refused) = ([0_u32; 65], [0_u32; 65], [0_u32; 65]);
        for &pair in pairs {
            let [before, after] = pair.map(|packet| start.read(packet));
            let Some(expected) = rise(pair).map(|rise| before.wrapping_add(rise)) else {
                continue;
            };
            let first_wrong = (expected ^ after).trailing_zeros();
            wrong[first_wrong as usize] += 1;
            let mut changes = expected ^ before;
            while changes != 0 && changes.trailing_zeros() <= first_wrong {
                needed[changes.trailing_zeros() as usize] += 1;
                refused[changes.trailing_zeros() as usize] +=
                    u32::from(changes.trailing_zeros() == first_wrong);
                changes &= changes - 1;
            }
        }
        let right_below = |bit: u32| wrong[bit as usize..].iter().sum::<u32>();
        let is_foreign = |&bit: &u32| {
            let (wrong, needed, refused) = (
                wrong[bit as usize],
                needed[bit as usize],
                refused[bit as usize],
            );
            // Loss explains some errors in the low bits. In the high ones, only a rare jump does.
            let allowed = if bit < 8 { 0.25 } else { 0.02 };
            refused > 0 && 4 * refused >= 3 * needed
                || f64::from(wrong) > allowed * f64::from(right_below(bit))
        };
        let room = if start.is_big_endian {
            8 * (start.byte.min(7) as u32 + 1)
        } else {
            64
        } - start.bit;
        let end = (known..room).find(is_foreign).unwrap_or(room);
        let counted = (0..end)
            .rev()
            .find(|&bit| needed[bit as usize] > refused[bit as usize]);
        let least = counted.map_or(0, |bit| bit + 1);
        Self {
            least,
            most: (least.max(known)..end)
                .find(|&bit| wrong[bit as usize] > 0)
                .unwrap_or(end),
            fit: f64::from(right_below(least.max(known))) / pairs.len().max(1) as f64,
        }
    }
}

/// A field as `--seq` takes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Field {
    pub offset: usize,
    pub width: usize,
    pub is_big_endian: bool,
    /// The mask is from bit `low` up to, but without, bit `high`.
    pub low: u32,
    pub high: u32,
}

/// A field, and how to get a number's steps from it.
#[derive(Clone, Copy)]
pub struct Reading {
    pub field: Field,
    /// The bits of the field that lie below the number, and are the same in all packets.
    pub spare_bits: u32,
    /// Higher for a field more like those that people design.
    pub likelihood: i32,
}

impl Field {
    pub const fn whole(offset: usize, width: usize, is_big_endian: bool) -> Self {
        Self {
            offset,
            width,
            is_big_endian,
            low: 0,
            high: 8 * width as u32,
        }
    }

    pub fn end(&self) -> usize {
        self.offset + self.width
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.offset < other.end() && other.offset < self.end()
    }

    fn mask(&self) -> u64 {
        u64::MAX >> (64 - self.high) >> self.low << self.low
    }

    /// Its bits in the packet's byte `at`.
    pub fn bits_at(&self, at: usize) -> u8 {
        let Some(index) = at
            .checked_sub(self.offset)
            .filter(|&index| index < self.width)
        else {
            return 0;
        };
        let from_lowest = if self.is_big_endian {
            self.width - 1 - index
        } else {
            index
        };
        (self.mask() >> (8 * from_lowest)) as u8
    }

    pub fn read(&self, packet: &Packet) -> Option<u64> {
        let read = if self.is_big_endian {
            Packet::be
        } else {
            Packet::le
        };
        Some((read(packet, self.offset, self.width)? & self.mask()) >> self.low)
    }

    /// The highest value, after which it wraps.
    pub fn max(&self) -> u64 {
        self.mask() >> self.low
    }

    /// How far forward it went, through a wrap if need be.
    pub fn rise(&self, pair: Pair<'_>) -> u64 {
        let [before, after] = pair.map(|packet| self.read(packet).unwrap_or(0));
        after.wrapping_sub(before) & self.max()
    }

    /// How far it went the shorter way round.
    pub fn distance(&self, pair: Pair<'_>) -> i64 {
        let unused_bits = self.max().leading_zeros();
        (self.rise(pair) << unused_bits) as i64 >> unused_bits
    }

    /// The likeliest field for a number. Bits that never changed are taken in until it has 16, and
    /// beyond that only if they are zero and it `may_grow`. A `stepped` one needs no mask below.
    pub fn around(
        start: Start,
        extent: Extent,
        pairs: &[Pair<'_>],
        stepped: bool,
        may_grow: bool,
    ) -> Option<Reading> {
        let any_of = |start: Start| {
            pairs
                .iter()
                .fold(0, |bits, pair| bits | start.read(pair[0]))
        };
        let set = any_of(start);
        let shortest = pairs
            .iter()
            .flatten()
            .map(|packet| packet.bytes.len())
            .min()?;
        let mut readings = Vec::new();
        for (down, bottom) in (0..3).filter_map(|down| Some((down, start.bytes_down(down)?))) {
            let below = start.bit + 8 * down as u32;
            let low_bits = |packet: &Packet| bottom.read(packet) & ((1 << below) - 1);
            let is_fixed = pairs
                .iter()
                .all(|pair| low_bits(pair[0]) == low_bits(pair[1]));
            let is_spare = any_of(bottom) & ((1 << below) - 1) == 0 || stepped && is_fixed;
            for width in [1, 2, 3, 4, 6, 8] {
                let offset = if start.is_big_endian {
                    (bottom.byte + 1).checked_sub(width)
                } else {
                    Some(bottom.byte)
                };
                let (Some(offset), Some(room)) = (offset, (8 * width as u32).checked_sub(below))
                else {
                    continue;
                };
                if room < extent.least.max(1) || offset + width > shortest || down > 0 && !is_spare
                {
                    continue;
                }
                // The faster of two counters needs no mask against zeros.
                let is_alone = !may_grow
                    && set.checked_shr(extent.most).unwrap_or(0).trailing_zeros()
                        >= room.saturating_sub(extent.most);
                let bits = if is_alone {
                    room
                } else {
                    room.min(extent.most).max(1)
                };
                let low = if is_spare { 0 } else { below };
                let field = Self {
                    offset,
                    width,
                    is_big_endian: start.is_big_endian,
                    low,
                    high: below + bits,
                };
                let wanted = if may_grow { 16 } else { 8 };
                let unproven = (extent.least.max(wanted).next_multiple_of(8)..bits).step_by(8);
                let doubts = unproven
                    .filter(|bit| set >> bit & 0xff != 0 || !may_grow)
                    .count() as i32;
                let idle_bytes = (room - bits) as i32 / 8;
                let is_adequate = bits + below >= wanted.min(extent.most + below)
                    && bits >= extent.most.min(wanted - 4);
                let likelihood =
                    8 * i32::from(is_adequate) + field.alignment() - doubts - 8 * idle_bytes;
                let reading = Reading {
                    field,
                    spare_bits: below - low,
                    likelihood,
                };
                readings.push(((likelihood, Reverse(down), width), reading));
            }
        }
        readings
            .into_iter()
            .max_by_key(|&(rank, _)| rank)
            .map(|(_, reading)| reading)
    }

    fn alignment(&self) -> i32 {
        let natural = self.width.next_power_of_two();
        let anchor = if self.is_big_endian {
            self.end()
        } else {
            self.offset
        };
        match (anchor.is_multiple_of(natural), natural == self.width) {
            (true, true) => 4,
            (true, false) | (false, true) => 2 - i32::from(natural == self.width),
            (false, false) => 0,
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:u{}", self.offset, 8 * self.width)?;
        if self.width > 1 {
            f.write_str(if self.is_big_endian { "be" } else { "le" })?;
        }
        if self.high - self.low < 8 * self.width as u32 {
            write!(f, "&{:#01$x}", self.mask(), 2 + 2 * self.width)?;
        }
        Ok(())
    }
}
