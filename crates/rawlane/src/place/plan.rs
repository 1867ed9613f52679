//! From the user's settings and the first packets to a division of memory.

use crate::layout::Layout;
use crate::memory::Shape;
use crate::{Error, Pattern, Result};

const DEFAULT_WINDOW: u64 = 2048;
const MAX_WINDOW: u64 = 1 << 20;
const MAX_BLOCK_PACKETS: usize = 1 << 20;
const DEFAULT_MEMORY: usize = 128 << 20;
/// What may be taken without the user having asked for it.
const MAX_UNASKED_MEMORY: usize = 1 << 30;
const MAX_MEMORY: usize = 1 << 40;
const BLOCK_BYTES: usize = 2 << 20;
const DEFAULT_MAX_BLOCK_PACKETS: usize = 4096;
/// Keeps the bookkeeping small where blocks are tiny.
const MAX_SPARE_BUFFERS: usize = 4096;
/// A jumbo frame's worth: the slot for payloads of any length, where the source allows as much.
const WIDE_SLOT: usize = 9216;
/// A stream with no more odd lengths than this is of one size, and they must not shift its data.
const ODD_ONE_IN: usize = 32;
/// One packet may need a buffer for its block and another to park in.
pub(super) const BUFFERS_PER_PACKET: usize = 2;
/// What a consumer can always hold without stopping the stream.
const CONSUMER_BUFFERS: usize = 4;

/// What stands in the output for a lost packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fill {
    /// A payload of this byte. Short payloads are padded with it, and long ones are malformed.
    Byte(u8),
    /// Nothing. Payloads of any length are joined as they are.
    Skip,
}

/// What the user chose.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub layout: Layout,
    pub fill: Option<Fill>,
    pub window: Option<usize>,
    pub max_fill: u64,
    pub limit: Option<u64>,
    pub block_packets: Option<usize>,
    pub memory: Option<usize>,
}

/// What the back end dictates.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Supply {
    /// How many slots its device holds at a time; 0 if it only lends packets.
    pub depth: usize,
    pub prefix_len: usize,
    pub max_datagram: usize,
}

impl Supply {
    pub(crate) fn lent(max_datagram: usize) -> Self {
        Self {
            depth: 0,
            prefix_len: 0,
            max_datagram,
        }
    }
}

/// The payloads' size, and how they are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Payloads {
    pub slot_len: usize,
    pub fill: Fill,
    /// Whether payloads are expected to fill their slots.
    pub uniform: bool,
}

impl Settings {
    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            fill: None,
            window: None,
            max_fill: 64 << 20,
            limit: None,
            block_packets: None,
            memory: None,
        }
    }

    /// Refuses what is wrong whatever the source.
    pub(crate) fn check(&self) -> Result<()> {
        self.layout.check()?;
        let widest = MAX_WINDOW.min(self.layout.key.max() / 2);
        let refusal = if self.window() > widest {
            format!(
                "a window of {} packets is too wide; with the key {}, --window is at most {widest}",
                self.window(),
                self.layout.key
            )
        } else if self.limit == Some(0) {
            "--packets 0 would receive nothing; give 1 or more".into()
        } else if !(1..=MAX_BLOCK_PACKETS).contains(&self.block_packets.unwrap_or(1)) {
            format!("a block holds from 1 to {MAX_BLOCK_PACKETS} packets")
        } else if self.layout.pattern.is_some() && self.fill == Some(Fill::Skip) {
            "a pattern needs a row for every key; give a fill byte, not skip".into()
        } else if self.memory > Some(MAX_MEMORY) {
            "--memory is at most 1 TiB".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(refusal))
    }

    pub(super) fn window(&self) -> u64 {
        let quarter_turn = self.layout.key.max().saturating_add(1) / 4;
        let default = DEFAULT_WINDOW.min(quarter_turn);
        self.window.map_or(default, |window| window as u64)
    }

    /// The payloads, if the user gave their length.
    pub(super) fn given_payloads(&self) -> Option<Payloads> {
        self.layout.payload_len.map(|slot_len| Payloads {
            slot_len,
            fill: self.fill.unwrap_or(Fill::Byte(0)),
            uniform: true,
        })
    }

    /// The payloads, from the lengths of the first ones in key order.
    pub(super) fn learn_payloads(
        &self,
        supply: Supply,
        mut lens: &[usize],
        has_ended: bool,
    ) -> Payloads {
        // A stream may end with a short payload and still be of one size.
        if let [before @ .., last] = lens
            && before.first() > Some(last)
            && (has_ended || before.len() > 2)
        {
            lens = before;
        }
        let count = |len: usize| lens.iter().filter(|&&other| other == len).count();
        let usual = lens.iter().copied().max_by_key(|&len| (count(len), len));
        let usual = usual.unwrap_or(0);
        let uniform = usual > 0 && (lens.len() - count(usual)) * ODD_ONE_IN <= lens.len();
        match self.fill.or(uniform.then_some(Fill::Byte(0))) {
            Some(fill) if uniform || fill != Fill::Skip => Payloads {
                slot_len: usual.max(1),
                fill,
                uniform: true,
            },
            _ => Payloads {
                slot_len: lens
                    .iter()
                    .fold(WIDE_SLOT.min(self.longest(supply)), |a, &b| a.max(b)),
                fill: Fill::Skip,
                uniform: false,
            },
        }
    }

    fn longest(&self, supply: Supply) -> usize {
        let room = supply.max_datagram.saturating_sub(self.layout.header_len);
        room.max(1)
    }

    /// The bytes of block memory that serve whatever the payloads turn out to be.
    pub(crate) fn memory_for_any(&self, supply: Supply) -> Result<usize> {
        let slot_len = self.layout.payload_len.unwrap_or(self.longest(supply));
        self.memory_for(supply, slot_len)
    }

    pub(super) fn memory_for(&self, supply: Supply, slot_len: usize) -> Result<usize> {
        let needs = self.shapes(supply, slot_len).map(|shape| shape.size());
        let least = needs.min().unwrap_or(0);
        let allowed = self.memory.unwrap_or(MAX_UNASKED_MEMORY);
        if least > allowed {
            return Err(Error::invalid(format!(
                "a window of {} and a ring of {} payloads of up to {slot_len} bytes need more \
                 memory than the {} KiB allowed; give --memory {}MiB, or a smaller --window, \
                 --ring or --payload-len",
                self.window(),
                supply.depth,
                allowed >> 10,
                least.div_ceil(1 << 20)
            )));
        }
        // Twice the least leaves room for blocks of a useful size.
        let ample = (2 * least).clamp(DEFAULT_MEMORY, MAX_UNASKED_MEMORY);
        Ok(self.memory.unwrap_or(ample))
    }

    /// The shape with the largest blocks that fits in `memory`.
    pub(super) fn shape(&self, supply: Supply, slot_len: usize, memory: usize) -> Result<Shape> {
        let mut shapes = self.shapes(supply, slot_len);
        let least = shapes.find(|shape| shape.size() <= memory);
        let least = least.ok_or_else(|| {
            Error::invalid(format!(
                "payloads of {slot_len} bytes do not fit in {} KiB; raise --memory",
                memory >> 10
            ))
        })?;
        let buffers = least
            .buffers_in(memory)
            .min(least.buffers + MAX_SPARE_BUFFERS);
        Ok(Shape { buffers, ..least })
    }

    /// Candidates from large blocks to small, each with the fewest buffers that work.
    fn shapes(&self, supply: Supply, payload_len: usize) -> impl Iterator<Item = Shape> {
        let largest = (BLOCK_BYTES / payload_len).clamp(1, DEFAULT_MAX_BLOCK_PACKETS);
        let first = self.block_packets.unwrap_or(1 << largest.ilog2());
        let halve =
            |&slots: &usize| (self.block_packets.is_none() && slots > 1).then_some(slots / 2);
        std::iter::successors(Some(first), halve).map(move |slots_per_buffer| {
            let window_buffers = (self.window() as usize).div_ceil(slots_per_buffer) + 2;
            // Each buffer that is lent to the device may need a second one for parked packets.
            let device_buffers = 2 * max_lending_buffers(supply.depth, slots_per_buffer);
            Shape {
                buffers: window_buffers + device_buffers + BUFFERS_PER_PACKET + CONSUMER_BUFFERS,
                slots_per_buffer,
                prefix_len: supply.prefix_len,
                header_len: self.layout.header_len,
                payload_len,
                pattern: self
                    .layout
                    .pattern
                    .clone()
                    .unwrap_or_else(|| Pattern::whole(payload_len)),
            }
        })
    }
}

/// How many buffers a device may hold slots of. Heavy loss would otherwise spread its descriptors
/// over all of them.
pub(super) fn max_lending_buffers(depth: usize, slots_per_buffer: usize) -> usize {
    match depth {
        0 => 0,
        _ => depth.div_ceil(slots_per_buffer) + 2,
    }
}
