//! From what the user asks of a lane to the sizes of its queue and its memory.

use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::{CompletionSpec, Compression, Strides};
use crate::backend::verbs::rx::receive_queue::QueueSpec;
use crate::error::{Error, Result};
use crate::memory::{CACHE_LINE, Pattern};
use crate::queue::{KeySetup, LaneOptions, Queue, ring_depth};

/// Slots that are posted together, and that one held frame takes out of a plain ring.
const CHUNK_SLOTS: usize = 32;
/// Strides to a descriptor. Every card with a striding queue has this number.
const STRIDES: usize = 512;
const MIN_STRIDING_DEPTH: usize = 4;
/// A packed ring has the strides of 512 bytes that such frames get, and 2 MiB of them.
const PACKED_FRAME: usize = 16 * 512;
const PACKED_DEPTH: usize = 8;
const MAX_SHARING_LANES: usize = 4096;
const MAX_COMPLETIONS: usize = 1 << 21;

#[derive(Debug, Clone)]
pub(super) struct Geometry {
    pub queue: QueueSpec,
    /// Of one lane's own, or of the shared one.
    pub completions: CompletionSpec,
    pub key_setup: Option<KeySetup>,
    pub pattern: Pattern,
    /// Whether the pattern has more pieces than the card scatters to, so that we deal them out.
    pub is_copied: bool,
    /// The bytes of a slot that the pattern leaves.
    pub rest_len: usize,
    pub max_frame_len: u32,
    pub chunk_slots: usize,
    pub posted_chunks: usize,
    /// They stand in for those that the user holds.
    spare_chunks: usize,
}

impl Geometry {
    pub(super) fn new(card: &Card, options: &LaneOptions) -> Result<Self> {
        let (context, pattern) = (&card.context, &options.pattern);
        let max_frame_len = options.frame_len_on(card)?;
        let has_pattern = pattern.piece_count() > 0;
        let packets = ring_depth(options.ring)?;
        let plain_slot_len =
            pattern.len() + (max_frame_len - pattern.len()).next_multiple_of(CACHE_LINE);
        let (slot_len, chunk_slots, posted_chunks, strides) = if options.queue == Queue::Striding {
            let strides = strides(
                card,
                if options.is_packed {
                    PACKED_FRAME
                } else {
                    max_frame_len
                },
                has_pattern,
            )?;
            // As many of the longest frames as the plain ring would hold.
            let frames_per_chunk = STRIDES / max_frame_len.div_ceil(strides.len as usize);
            let chunks = packets.div_ceil(frames_per_chunk).next_power_of_two();
            (
                strides.len as usize,
                STRIDES,
                if options.is_packed {
                    PACKED_DEPTH
                } else {
                    chunks.max(MIN_STRIDING_DEPTH)
                },
                Some(strides),
            )
        } else {
            let chunk_slots = CHUNK_SLOTS.min(packets / 2);
            (plain_slot_len, chunk_slots, packets / chunk_slots, None)
        };
        let rest_len = slot_len - pattern.len();

        let has_mkey = match options.queue {
            Queue::Plain => false,
            Queue::Striding => has_pattern,
            Queue::Interleaved => context.mlx5.is_some(),
        };
        let entries = if has_mkey {
            1
        } else {
            pattern.piece_count() + usize::from(rest_len > 0)
        };
        let is_copied = entries > context.abilities.max_entries;
        let lanes = options.sharing_lanes.unwrap_or(1);
        // Each stride may bring a completion.
        let per_lane = chunk_slots * posted_chunks;
        let most_lanes = MAX_SHARING_LANES.min(MAX_COMPLETIONS / per_lane);
        if !(1..=most_lanes).contains(&lanes) {
            return Err(Error::invalid(format!(
                "with this ring, from 1 to {most_lanes} lanes can share completions, not {lanes}"
            )));
        }
        Ok(Self {
            queue: QueueSpec {
                depth: strides.map_or(packets, |_| posted_chunks) as u32,
                entries: if is_copied { 1 } else { entries as u32 },
                strides,
                is_one_of_many: false,
            },
            completions: CompletionSpec {
                entries: (lanes * per_lane) as u32,
                entry_size: if options.wide_completions { 128 } else { 64 },
                timestamps: options.timestamps,
                // A block has one user index, and no card has shown that it ends where that changes.
                compression: options.sharing_lanes.is_none().then_some(match strides {
                    Some(_) => Compression::Striding,
                    None => Compression::Plain,
                }),
            },
            key_setup: has_mkey.then_some(options.key_setup),
            pattern: pattern.clone(),
            is_copied,
            rest_len,
            max_frame_len: max_frame_len as u32,
            chunk_slots,
            posted_chunks,
            spare_chunks: if options.is_packed {
                0
            } else {
                posted_chunks / 2
            },
        })
    }

    pub(super) fn slots(&self) -> usize {
        (self.posted_chunks + self.spare_chunks) * self.chunk_slots
    }
}

pub(super) fn can_pack(card: &Card) -> bool {
    strides(card, PACKED_FRAME, false).is_ok()
}

fn strides(card: &Card, max_frame_len: usize, has_pattern: bool) -> Result<Strides> {
    let context = &card.context;
    context.mlx5_for("striding receive queue")?;
    let limits = context.abilities.striding.filter(|limits| {
        let counts =
            limits.min_single_wqe_log_num_of_strides..=limits.max_single_wqe_log_num_of_strides;
        counts.contains(&STRIDES.ilog2())
    });
    let limits = limits.ok_or_else(|| {
        Error::unavailable(format!(
            "{}'s card has no striding receive queue; use --rq plain",
            context.name
        ))
    })?;
    let (shortest, longest) = (
        1 << limits.min_single_stride_log_num_of_bytes,
        1 << limits.max_single_stride_log_num_of_bytes,
    );
    // An mkey knows nothing of packets, so with a pattern each must take exactly one stride. Without,
    // short strides waste little on short frames, and long ones keep the completion queue small.
    let len = if has_pattern {
        max_frame_len
    } else {
        max_frame_len / 16
    };
    let len = len.next_power_of_two().max(shortest);
    if len > longest {
        return Err(Error::invalid(format!(
            "a striding queue deals out frames of at most {longest} bytes; give --max-frame-len \
             {longest} or less, or use --rq interleaved"
        )));
    }
    Ok(Strides {
        len: len as u32,
        per_descriptor: STRIDES as u32,
    })
}
