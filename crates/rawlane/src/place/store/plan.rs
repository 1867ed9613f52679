//! From the user's settings and the payloads' size to a division of memory.

use crate::error::{Error, Result};
use crate::memory::{CACHE_LINE, Columns, Exclusive, Shape};
use crate::place::grid::Grid;
use crate::place::settings::{Fill, Payloads, Settings};
use crate::queue::{MAX_DEPTH, QueueGeometry};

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
/// A source's packets are taken a run at a time, and a block's end cuts the run. So with many
/// sources a block has this many packets of each, as far as it can within these bytes.
const LEAST_COLUMN_LEN: usize = 32;
const WIDE_BLOCK_BYTES: usize = 8 << 20;
/// The ring of a source's own queue. The least is for a sender's bursts, if there are few queues.
const LEAST_COLUMN_DEPTH: usize = 128;
const MOST_COLUMN_DEPTH: usize = 4096;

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
    /// How many slots each source's own queue is to hold, and the buffers that can be annexes.
    pub column_depth: usize,
    pub annex_buffers: usize,
    /// The slots that blocks may hold without stopping the stream.
    pub spare_slots: usize,
}

impl Settings {
    /// The bytes of block memory that serve one source, whatever its payloads turn out to be.
    pub(crate) fn memory_for_any(&self, queue: QueueGeometry) -> Result<usize> {
        let header_len = self.layout.least_header_len();
        let longest = queue.max_datagram.saturating_sub(header_len).max(1);
        let plan = |slot_len| Plan {
            payloads: Payloads {
                header_len,
                slot_len,
                fill: Fill::Skip,
                uniform: true,
            },
            grid: Grid::LINE,
            window: self.window(self.key_range(), 1),
            queue,
        };
        let layout = &self.layout;
        match plan(layout.slot_len_for(layout.payload_len.unwrap_or(longest))).memory(self, 0) {
            // The user may have sized the memory for payloads that are as long as the pattern.
            Err(_) if layout.pattern.is_some() => plan(layout.least_payload_len()).memory(self, 0),
            outcome => outcome,
        }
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
        // With an output ring, that memory is larger than what the stream may have for itself.
        let (for_ring, registered) = match settings.backing.ring {
            Some(_) => (registered, None),
            None => (None, registered),
        };
        let fits = |plan: &Self| {
            let len = registered.as_ref()?.region().len();
            plan.largest_shape(settings, len).map(|_| len)
        };
        // The kernel writes any memory, and a card only what was registered.
        let may_land =
            self.payloads.uniform && self.grid.sources == 1 && settings.layout.can_land();
        let (mut column_depth, framing_len) = (self.column_depth(settings), self.queue.framing_len);
        if !may_land || (registered.is_some() && fits(self).is_none()) {
            self.queue = QueueGeometry::lent(self.queue.max_datagram);
        }
        let mut aimed = *self;
        aimed.queue.framing_len = framing_len;
        let for_columns = (column_depth > 0).then(|| aimed.memory(settings, column_depth).ok());
        let len = if let Some(len) = for_columns.flatten() {
            *self = aimed;
            len
        } else {
            column_depth = 0;
            fits(self).map_or_else(|| self.memory(settings, 0), Ok)?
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
        // Blocks are opened as far ahead as the sources' rings reach, and each has an annex.
        let mut ahead = column_depth.div_ceil(rows * self.grid.parts) + 1;
        if column_depth == 0 || others + 2 * ahead > most {
            (column_depth, ahead) = (0, 0);
        }
        let needed = others + self.landing_buffers(depth, rows) + 2 * ahead;
        let buffers = most.min(needed + spare);
        let columns = match column_depth {
            0 => Columns::ONE,
            _ => Columns::new(self.grid.sources, self.grid.parts),
        };
        let ring_buffers = self.ring_buffers(settings, &least);
        let shape = Shape {
            buffers: ring_buffers + buffers,
            columns,
            ..least
        };
        if u32::try_from(2 * shape.slots()).is_err() {
            return Err(Error::invalid(
                "the window has more than 2^31 packets; give a smaller --window",
            ));
        }
        let ring = settings.backing.ring.as_ref().filter(|_| ring_buffers > 0);
        let memory = (registered.or(for_ring)).filter(|memory| {
            memory.has_room_for(&shape) && memory.ring().is_some() == ring.is_some()
        });
        let take = || match ring {
            Some(ring) => ring.memory(shape.size() - ring.len()),
            None => settings.backing.take_for(&shape),
        };
        if settings.backing.ring.is_some() {
            depth = ring.map_or(0, |ring| self.depth_for_ring(ring, depth));
            column_depth = depth;
        }
        Ok(Division {
            memory: memory.map_or_else(take, Ok)?,
            landing_buffers: buffers - others,
            column_depth,
            annex_buffers: buffers - others - ahead,
            spare_slots: (buffers - needed + self.consumer_buffers(settings, rows))
                * shape.slots_per_buffer,
            shape,
            depth,
        })
    }

    /// How many packets each source's own queue should hold, or 0 if there are no such queues.
    fn column_depth(&self, settings: &Settings) -> usize {
        let (Grid { sources, parts, .. }, payloads) = (self.grid, self.payloads);
        // A silent source's queue would hold up an output ring's readers until it was closed.
        let may_aim = settings.has_source_queues && settings.backing.ring.is_none();
        if !(may_aim && sources > 1 && payloads.uniform) {
            return 0;
        }
        // Together they last as long as one ring would, even if each sends its frames in bursts.
        let share = (self.queue.depth_for(payloads.slot_len) / sources).max(2 * parts);
        let least = (MAX_DEPTH / sources).clamp(LEAST_COLUMN_LEN, LEAST_COLUMN_DEPTH);
        share.clamp(least, MOST_COLUMN_DEPTH).next_power_of_two()
    }

    /// The memory to take. It narrows a default window that would need more than is allowed.
    fn memory(&mut self, settings: &Settings, column_depth: usize) -> Result<usize> {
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
        let rings = column_depth * sources * (self.payloads.slot_len + 2 * CACHE_LINE);
        let ample = (2 * least).max(least + 4 * rings);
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
        let mebibytes = least.div_ceil(1 << 20);
        let more = match settings.backing.moves() {
            Some(_) => format!("{mebibytes} MiB of device memory"),
            None => format!("--memory {mebibytes}MiB"),
        };
        Error::invalid(format!(
            "a window of {}{of_sources}{others} payloads of up to {} bytes would need more memory \
             than the {} KiB allowed; give {more}, or a smaller --window{options} or --payload-len",
            self.window * self.grid.parts as u64,
            self.payloads.slot_len,
            allowed >> 10,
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
        let mut largest = (bytes / payloads.slot_len).min(DEFAULT_MAX_BLOCK_PACKETS);
        if !settings.backing.is_shared {
            let columns = LEAST_COLUMN_LEN * self.grid.sources * usize::from(self.grid.sources > 1);
            largest = largest.max(columns.min(WIDE_BLOCK_BYTES / payloads.slot_len));
        }
        let first = match settings.block_packets {
            Some(packets) => (packets / width).max(1),
            None => self.rows_for_ring(settings, 1 << (largest / width).max(1).ilog2()),
        };
        let pattern = settings.layout.pattern_for(payloads.slot_len);
        let may_halve = settings.block_packets.is_none();
        let halve = move |&rows: &usize| {
            (may_halve && rows > 1).then(|| self.rows_for_ring(settings, rows / 2))
        };
        std::iter::successors(Some(first), halve).map(move |rows| Shape {
            buffers: self.window_buffers(rows)
                + self.landing_buffers(self.queue.depth, rows)
                + self.consumer_buffers(settings, rows),
            slots_per_buffer: rows * width,
            columns: Columns::ONE,
            framing_len: self.queue.framing_len,
            header_len: payloads.header_len,
            payload_len: payloads.slot_len,
            pattern: pattern.clone(),
            has_times: settings.has_times,
            is_uniform: payloads.uniform,
            is_on_device: settings.backing.moves().is_some(),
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
