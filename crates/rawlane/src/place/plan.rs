//! From the user's settings and the first packets to a division of memory.

use super::grid::Grid;
use super::keyer::{Keyer, Lessons};
use super::start::Start;
use crate::layout::{Keying, Layout};
use crate::memory::{Backing, Shape};
use crate::queue::QueueGeometry;
use crate::{Error, Pattern, Result};

const DEFAULT_WINDOW: u64 = 2048;
const MAX_WINDOW: u64 = 1 << 20;
const MAX_BLOCK_PACKETS: usize = 1 << 20;
const MAX_ROW_PACKETS: u64 = 1 << 22;
const DEFAULT_MEMORY: usize = 128 << 20;
/// What may be taken without the user having asked for it.
const MAX_UNASKED_MEMORY: usize = 1 << 30;
const MAX_MEMORY: usize = 1 << 40;
const BLOCK_BYTES: usize = 2 << 20;
/// Shared memory has at least so many blocks, so that there are some for each consumer.
const SHARED_BLOCKS: usize = 128;
const DEFAULT_MAX_BLOCK_PACKETS: usize = 4096;
/// Keeps the bookkeeping small where blocks are tiny.
const MAX_SPARE_BUFFERS: usize = 4096;
const MAX_SPARE_SLOTS: usize = 1 << 24;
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
    pub backing: Backing,
    pub has_times: bool,
    /// Whether packets wait to be read, as a capture's do.
    pub can_wait: bool,
}

/// The payloads' size, and how they are joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Payloads {
    /// The bytes before a payload that are kept beside it.
    pub header_len: usize,
    pub slot_len: usize,
    pub fill: Fill,
    /// Whether payloads are expected to fill their slots.
    pub uniform: bool,
}

/// All that decides how much memory a stream needs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Plan {
    pub payloads: Payloads,
    pub grid: Grid,
    /// In rows.
    pub window: u64,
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
            backing: Backing::default(),
            has_times: false,
            can_wait: false,
        }
    }

    /// Refuses what is wrong whatever the source.
    pub(crate) fn check(&self) -> Result<()> {
        self.layout.check()?;
        self.backing.check(self.memory)?;
        let widest = MAX_WINDOW.min(self.key_range() / 2);
        let refusal = if self.window.is_some_and(|window| window as u64 > widest) {
            format!(
                "a window of {} packets is too wide; with this key, --window is at most {widest}",
                self.asked_window(),
            )
        } else if self.layout.counts_messages() && matches!(self.fill, Some(Fill::Byte(_))) {
            "lost messages have no known length, so their gaps cannot be filled; leave out --fill"
                .into()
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

    /// The highest key before the counter wraps, as far as the layout alone says.
    fn key_range(&self) -> u64 {
        match self.layout.keying() {
            Keying::Timed | Keying::Framed { .. } => u64::MAX,
            _ => Keyer::new(&self.layout, Lessons::default()).range(),
        }
    }

    pub(super) fn is_unkeyed(&self) -> bool {
        self.layout.keying() == Keying::Arrival
    }

    /// In packets a source.
    pub(super) fn asked_window(&self) -> u64 {
        self.window.map_or(DEFAULT_WINDOW, |window| window as u64)
    }

    /// In rows, for keys that go up to `range` and frames of so many `parts`.
    pub(super) fn window(&self, range: u64, parts: usize) -> u64 {
        let rows = self.asked_window().div_ceil(parts as u64);
        rows.min(match self.window {
            Some(_) => range / 2,
            None => range.saturating_add(1) / 4,
        })
    }

    /// The payloads, if no packet is needed to know them.
    pub(super) fn given_payloads(&self) -> Option<Payloads> {
        let layout = &self.layout;
        let is_split_plainly = !layout.keeps_headers && !layout.counts_messages();
        Some(Payloads {
            header_len: layout.fixed_header_len().filter(|_| is_split_plainly)?,
            slot_len: layout.payload_len?,
            fill: self.fill.unwrap_or(Fill::Byte(0)),
            uniform: true,
        })
    }

    /// The payloads, from the first ones.
    pub(super) fn learn_payloads(
        &self,
        supply: QueueGeometry,
        start: &Start,
        has_ended: bool,
    ) -> Payloads {
        let layout = &self.layout;
        let fixed = layout.fixed_header_len().filter(|_| !layout.keeps_headers);
        let (header_len, mut lens) = (fixed.unwrap_or(start.header_len), &start.lens[..]);
        let is_joined = layout.counts_messages() || self.is_unkeyed();
        let fill = self.fill.or(is_joined.then_some(Fill::Skip));
        if let Some(len) = layout.payload_len {
            return Payloads {
                header_len,
                slot_len: start.kept_header_len + len,
                fill: fill.unwrap_or(Fill::Byte(0)),
                uniform: !layout.counts_messages(),
            };
        }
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
        let uniform = uniform && !layout.counts_messages();
        match fill.or(uniform.then_some(Fill::Byte(0))) {
            Some(fill) if uniform || fill != Fill::Skip => Payloads {
                header_len,
                slot_len: usual.max(1),
                fill,
                uniform: true,
            },
            _ => Payloads {
                header_len,
                slot_len: lens
                    .iter()
                    .fold(WIDE_SLOT.min(longest(supply, header_len)), |a, &b| a.max(b)),
                fill: Fill::Skip,
                uniform: false,
            },
        }
    }

    /// The bytes of block memory that serve one source, whatever its payloads turn out to be.
    pub(crate) fn memory_for_any(&self, supply: QueueGeometry) -> Result<usize> {
        let header_len = self.layout.least_header_len();
        let mut plan = Plan {
            payloads: Payloads {
                header_len,
                slot_len: (self.layout.payload_len).unwrap_or(longest(supply, header_len)),
                fill: Fill::Skip,
                uniform: true,
            },
            grid: Grid::LINE,
            window: self.window(self.key_range(), 1),
        };
        self.memory_for(supply, &mut plan)
    }

    /// The memory to take. It narrows a default window that would need more than is allowed.
    fn memory_for(&self, supply: QueueGeometry, plan: &mut Plan) -> Result<usize> {
        let Grid { sources, parts, .. } = plan.grid;
        if plan.grid.width() > MAX_ROW_PACKETS {
            return Err(Error::invalid(format!(
                "{sources} sources with frames of {parts} packets are more than the \
                 {MAX_ROW_PACKETS} packets that one key can have; check the layout, or give \
                 --packets-per-frame or fewer --sources"
            )));
        }
        let least = |plan: &Plan| self.shapes(supply, plan).map(|shape| shape.size()).min();
        let allowed = self.memory.unwrap_or(MAX_UNASKED_MEMORY);
        let narrows = self.window.is_none();
        while narrows && plan.window > 1 && least(plan) > Some(allowed.max(MAX_UNASKED_MEMORY)) {
            plan.window /= 2;
        }
        let least = least(plan).unwrap_or(0);
        if least > allowed {
            let of_sources = match sources {
                1 => String::new(),
                _ => format!(" for each of {sources} sources"),
            };
            let (others, options) = match (self.block_packets, supply.depth) {
                (None, 0) => (String::new(), ""),
                (None, ring) => (format!(" and a ring of {ring}"), ", --ring"),
                (Some(block), 0) => (format!(" and blocks of {block}"), ", --block-packets"),
                (Some(block), ring) => (
                    format!(", blocks of {block} and a ring of {ring}"),
                    ", --block-packets, --ring",
                ),
            };
            return Err(Error::invalid(format!(
                "a window of {}{of_sources}{others} payloads of up to {} bytes would need more \
                 memory than the {} KiB allowed; give --memory {}MiB, or a smaller \
                 --window{options} or --payload-len",
                plan.window * parts as u64,
                plan.payloads.slot_len,
                allowed >> 10,
                least.div_ceil(1 << 20)
            )));
        }
        // Twice the least leaves room for blocks of a useful size.
        let ample = (2 * least).clamp(DEFAULT_MEMORY, MAX_UNASKED_MEMORY);
        // Consumers in other processes may hold half of it.
        Ok(self
            .memory
            .unwrap_or(ample << usize::from(self.backing.is_shared)))
    }

    /// The shape for memory that has yet to be taken.
    pub(super) fn fit(&self, supply: QueueGeometry, plan: &mut Plan) -> Result<Shape> {
        let memory = self.memory_for(supply, plan)?;
        let shape = self.shape(supply, plan, memory);
        Ok(shape.expect("the memory is at least that of the smallest shape"))
    }

    /// The shape with the largest blocks that fits in `memory`.
    pub(super) fn shape(&self, supply: QueueGeometry, plan: &Plan, memory: usize) -> Option<Shape> {
        let mut shapes = self
            .shapes(supply, plan)
            .filter(|_| plan.grid.width() <= MAX_ROW_PACKETS);
        let least = shapes.find(|shape| shape.size() <= memory)?;
        let spare = MAX_SPARE_BUFFERS.min(MAX_SPARE_SLOTS / least.slots_per_buffer);
        let buffers = least.buffers_in(memory).min(least.buffers + spare);
        Some(Shape { buffers, ..least })
    }

    /// The slots of one of our shapes that blocks may hold without stopping the stream.
    pub(super) fn spare_slots(&self, supply: QueueGeometry, plan: &Plan, shape: &Shape) -> usize {
        let least = (self.shapes(supply, plan))
            .find(|least| least.slots_per_buffer == shape.slots_per_buffer);
        let needed = least.map_or(shape.buffers, |least| least.buffers);
        (shape.buffers - needed + CONSUMER_BUFFERS) * shape.slots_per_buffer
    }

    /// Candidates from large blocks to small, each with the fewest buffers that work.
    fn shapes(&self, supply: QueueGeometry, plan: &Plan) -> impl Iterator<Item = Shape> {
        let (payloads, width) = (plan.payloads, plan.grid.width() as usize);
        let shared = self.memory.filter(|_| self.backing.is_shared);
        let bytes = shared.map_or(BLOCK_BYTES, |memory| {
            BLOCK_BYTES.min(memory / SHARED_BLOCKS)
        });
        let largest = (bytes / payloads.slot_len).min(DEFAULT_MAX_BLOCK_PACKETS);
        let first = match self.block_packets {
            Some(packets) => (packets / width).max(1),
            None => 1 << (largest / width).max(1).ilog2(),
        };
        let halve = |&rows: &usize| (self.block_packets.is_none() && rows > 1).then_some(rows / 2);
        std::iter::successors(Some(first), halve).map(move |rows| {
            let slots_per_buffer = rows * width;
            let window_buffers = (plan.window as usize).div_ceil(rows) + 2;
            // Each buffer that is lent to the device may need a second one for parked packets.
            let device_buffers = 2 * max_lending_buffers(supply.depth, slots_per_buffer);
            let pattern = self.layout.pattern.clone();
            Shape {
                buffers: window_buffers + device_buffers + BUFFERS_PER_PACKET + CONSUMER_BUFFERS,
                slots_per_buffer,
                prefix_len: supply.prefix_len,
                header_len: payloads.header_len,
                payload_len: payloads.slot_len,
                pattern: pattern.unwrap_or_else(|| Pattern::whole(payloads.slot_len)),
                has_times: self.has_times,
            }
        })
    }
}

fn longest(supply: QueueGeometry, header_len: usize) -> usize {
    supply.max_datagram.saturating_sub(header_len).max(1)
}

/// How many buffers a device may hold slots of. Heavy loss would otherwise spread its descriptors
/// over all of them.
pub(super) fn max_lending_buffers(depth: usize, slots_per_buffer: usize) -> usize {
    match depth {
        0 => 0,
        _ => depth.div_ceil(slots_per_buffer) + 2,
    }
}
