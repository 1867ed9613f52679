//! From the user's settings and the payloads' size to a division of memory.

use crate::error::{Error, Result};
use crate::memory::{Exclusive, Pattern, Shape};
use crate::place::grid::Grid;
use crate::place::settings::{Fill, Payloads, Settings};
use crate::queue::QueueGeometry;

const MAX_ROW_PACKETS: u64 = 1 << 22;
const DEFAULT_MEMORY: usize = 128 << 20;
/// What may be taken without the user having asked for it.
const MAX_UNASKED_MEMORY: usize = 1 << 30;
const BLOCK_BYTES: usize = 2 << 20;
/// Shared memory has at least so many blocks, so that there are some for each consumer.
const SHARED_BLOCKS: usize = 128;
const DEFAULT_MAX_BLOCK_PACKETS: usize = 4096;
/// Keeps the bookkeeping small where blocks are tiny.
const MAX_SPARE_BUFFERS: usize = 4096;
const MAX_SPARE_SLOTS: usize = 1 << 24;
/// The blocks that a consumer can always hold without stopping the stream.
const CONSUMER_BLOCKS: usize = 4;

/// All that decides how much memory a stream needs.
#[derive(Debug, Clone, Copy)]
pub(in crate::place) struct Plan {
    pub payloads: Payloads,
    pub grid: Grid,
    /// In rows.
    pub window: u64,
    pub queue: QueueGeometry,
}

/// A stream's block memory.
#[derive(Debug)]
pub(super) struct Division {
    pub memory: Exclusive,
    pub shape: Shape,
    /// How many slots the device is to hold at a time.
    pub depth: usize,
    /// How many buffers the device may have, with those in which its packets still wait.
    pub landing_buffers: usize,
    /// The slots that blocks may hold without stopping the stream.
    pub spare_slots: usize,
}

impl Settings {
    /// The bytes of block memory that serve one source, whatever its payloads turn out to be.
    pub(crate) fn memory_for_any(&self, queue: QueueGeometry) -> Result<usize> {
        let header_len = self.layout.least_header_len();
        let longest = queue.max_datagram.saturating_sub(header_len).max(1);
        let mut plan = Plan {
            payloads: Payloads {
                header_len,
                slot_len: self.layout.payload_len.unwrap_or(longest),
                fill: Fill::Skip,
                uniform: true,
            },
            grid: Grid::LINE,
            window: self.window(self.key_range(), 1),
            queue,
        };
        plan.memory(self)
    }
}

impl Plan {
    /// Divides the memory that a card was given, if that will do, and otherwise takes its own. It
    /// may narrow the window.
    pub(super) fn divide(
        &mut self,
        settings: &Settings,
        registered: Option<Exclusive>,
    ) -> Result<Division> {
        let fits = |plan: &Self| {
            let len = registered.as_ref()?.region().len();
            plan.largest_shape(settings, len).map(|_| len)
        };
        // The kernel writes any memory, and a card only what was registered.
        let may_land =
            self.payloads.uniform && self.grid.sources == 1 && settings.layout.can_land();
        if !may_land || (registered.is_some() && fits(self).is_none()) {
            self.queue = QueueGeometry::lent(self.queue.max_datagram);
        }
        let len = match fits(self) {
            Some(len) => len,
            None => self.memory(settings)?,
        };
        let least = self.largest_shape(settings, len);
        let least = least.expect("the memory is at least that of the smallest shape");
        let spare = MAX_SPARE_BUFFERS.min(MAX_SPARE_SLOTS / least.slots_per_buffer);
        let most = least.buffers_in(len);
        let rows = least.slots_per_buffer / self.grid.width() as usize;
        let others = self.window_buffers(rows) + self.consumer_buffers(settings, rows);

        // As deep as the payloads' size calls for, and as the memory allows beside these blocks.
        let mut depth = self.queue.depth_for(self.payloads.slot_len);
        while depth > self.queue.depth && others + self.landing_buffers(depth, rows) > most {
            depth = self.queue.depth.max(depth / 2);
        }
        let needed = others + self.landing_buffers(depth, rows);
        let buffers = most.min(needed + spare);
        let shape = Shape { buffers, ..least };
        if u32::try_from(2 * shape.slots()).is_err() {
            return Err(Error::invalid(
                "the window has more than 2^31 packets; give a smaller --window",
            ));
        }
        let memory = registered.filter(|memory| shape.size() <= memory.region().len());
        Ok(Division {
            memory: memory.map_or_else(|| settings.backing.take(shape.size()), Ok)?,
            landing_buffers: buffers - others,
            spare_slots: (buffers - needed + self.consumer_buffers(settings, rows))
                * shape.slots_per_buffer,
            shape,
            depth,
        })
    }

    /// The memory to take. It narrows a default window that would need more than is allowed.
    fn memory(&mut self, settings: &Settings) -> Result<usize> {
        let Grid { sources, parts, .. } = self.grid;
        if self.grid.width() > MAX_ROW_PACKETS {
            return Err(Error::invalid(format!(
                "{sources} sources with frames of {parts} packets are more than the \
                 {MAX_ROW_PACKETS} packets that one key can have; check the layout, or give \
                 --packets-per-frame or fewer --sources"
            )));
        }
        let least = |plan: &Self| plan.shapes(settings).map(|shape| shape.size()).min();
        let allowed = settings.memory.unwrap_or(MAX_UNASKED_MEMORY);
        let narrows = settings.window.is_none();
        while narrows && self.window > 1 && least(self) > Some(allowed.max(MAX_UNASKED_MEMORY)) {
            self.window /= 2;
        }
        let least = least(self).unwrap_or(0);
        if least > allowed {
            return Err(self.shortage(settings, least, allowed));
        }
        // Twice the least leaves room for blocks of a useful size.
        let ample = 2 * least;
        // Consumers in other processes may hold half of it.
        let scale = 1 + usize::from(settings.backing.is_shared);
        let default = ample.clamp(scale * DEFAULT_MEMORY, scale * MAX_UNASKED_MEMORY);
        Ok(settings.memory.unwrap_or(default))
    }

    fn shortage(&self, settings: &Settings, least: usize, allowed: usize) -> Error {
        let of_sources = match self.grid.sources {
            1 => String::new(),
            sources => format!(" for each of {sources} sources"),
        };
        let (others, options) = match (settings.block_packets, self.queue.depth) {
            (None, 0) => (String::new(), ""),
            (None, ring) => (format!(" and a ring of {ring}"), ", --ring"),
            (Some(block), 0) => (format!(" and blocks of {block}"), ", --block-packets"),
            (Some(block), ring) => (
                format!(", blocks of {block} and a ring of {ring}"),
                ", --block-packets, --ring",
            ),
        };
        Error::invalid(format!(
            "a window of {}{of_sources}{others} payloads of up to {} bytes would need more memory \
             than the {} KiB allowed; give --memory {}MiB, or a smaller --window{options} or \
             --payload-len",
            self.window * self.grid.parts as u64,
            self.payloads.slot_len,
            allowed >> 10,
            least.div_ceil(1 << 20)
        ))
    }

    /// The shape with the largest blocks that fits in `memory`, with the fewest buffers that work.
    fn largest_shape(&self, settings: &Settings, memory: usize) -> Option<Shape> {
        (self.grid.width() <= MAX_ROW_PACKETS).then_some(())?;
        self.shapes(settings).find(|shape| shape.size() <= memory)
    }

    /// Candidates from large blocks to small.
    fn shapes(&self, settings: &Settings) -> impl Iterator<Item = Shape> {
        let (payloads, width) = (self.payloads, self.grid.width() as usize);
        let shared = settings.memory.filter(|_| settings.backing.is_shared);
        let bytes = shared.map_or(BLOCK_BYTES, |memory| {
            BLOCK_BYTES.min(memory / SHARED_BLOCKS)
        });
        let largest = (bytes / payloads.slot_len).min(DEFAULT_MAX_BLOCK_PACKETS);
        let first = match settings.block_packets {
            Some(packets) => (packets / width).max(1),
            None => 1 << (largest / width).max(1).ilog2(),
        };
        let may_halve = settings.block_packets.is_none();
        let halve = move |&rows: &usize| (may_halve && rows > 1).then_some(rows / 2);
        std::iter::successors(Some(first), halve).map(move |rows| {
            let pattern = settings.layout.pattern.clone();
            Shape {
                buffers: self.window_buffers(rows)
                    + self.landing_buffers(self.queue.depth, rows)
                    + self.consumer_buffers(settings, rows),
                slots_per_buffer: rows * width,
                framing_len: self.queue.framing_len,
                header_len: payloads.header_len,
                payload_len: payloads.slot_len,
                pattern: pattern.unwrap_or_else(|| Pattern::whole(payloads.slot_len)),
                has_times: settings.has_times,
                is_uniform: payloads.uniform,
            }
        })
    }

    /// One for each block that the window touches, and two for the next packets.
    fn window_buffers(&self, rows: usize) -> usize {
        (self.window as usize).div_ceil(rows) + 4
    }

    /// Those that the ring touches, and those in which packets wait for a hole before them. With
    /// fewer than the window needs, some packets are copied while a hole is waited for.
    fn landing_buffers(&self, depth: usize, rows: usize) -> usize {
        match depth.div_ceil(rows * self.grid.width() as usize) {
            0 => 0,
            ring => ring + 2 + (ring + 2).min((self.window as usize).div_ceil(rows) + 2),
        }
    }

    /// A block that is left where it landed may lie in two buffers.
    fn consumer_buffers(&self, settings: &Settings, rows: usize) -> usize {
        let may_straddle = settings.block_packets.is_none() && self.queue.depth > 0;
        let own = CONSUMER_BLOCKS << u8::from(may_straddle);
        if !settings.backing.is_shared || settings.can_wait {
            return own;
        }
        // Other processes are lent half of these, which must do for a slow one and a prompt one.
        // A whole window's blocks come at once at the start and after a loss, and must be able to
        // wait beside the slow one's. See `share::backlog`.
        2 * (own + (self.window as usize).div_ceil(rows))
    }
}
