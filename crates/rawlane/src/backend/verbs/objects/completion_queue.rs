//! Making a completion queue.

use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;

use super::events::QueueState;
use super::{Context, Events, created, pinning_error};
use crate::backend::verbs::sys;
use crate::error::Result;

#[derive(Debug, Clone, Copy)]
pub(crate) struct CompletionSpec {
    pub entries: u32,
    /// 64 or 128. The verbs back end leaves the choice to the library.
    pub entry_size: u16,
    pub timestamps: bool,
    /// What to ask for, of a card that has it.
    pub compression: Option<Compression>,
}

/// The kind of receive queue whose completions a card may compress.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Compression {
    Plain,
    Striding,
}

impl CompletionSpec {
    pub(crate) fn compressed(entries: u32) -> Self {
        Self {
            compression: Some(Compression::Plain),
            ..Self::plain(entries)
        }
    }

    /// A compressed block has one timestamp, and where it lies in wide entries is unconfirmed.
    fn mini_format(&self, context: &Context) -> Option<u8> {
        let format = match self.compression? {
            Compression::Plain => sys::MLX5DV_CQE_RES_FORMAT_HASH,
            Compression::Striding => sys::MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX,
        };
        let is_offered = context.abilities.tunings.compression & u32::from(format) != 0;
        (is_offered && !self.timestamps && self.entry_size == 64).then_some(format)
    }

    pub(crate) fn plain(entries: u32) -> Self {
        Self {
            entries,
            entry_size: 64,
            timestamps: false,
            compression: None,
        }
    }
}

pub(crate) struct CompletionQueue {
    pub handle: NonNull<sys::ibv_cq>,
    pub state: Arc<QueueState>,
    pub events: Arc<Events>,
    pub is_compressed: bool,
}

// SAFETY: libibverbs's calls on a completion queue are thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    pub(crate) fn new(events: &Arc<Events>, spec: CompletionSpec) -> Result<Arc<Self>> {
        let (context, state) = (&events.context, Arc::<QueueState>::default());
        let mut request = sys::ibv_cq_init_attr_ex {
            cqe: spec.entries,
            cq_context: Arc::as_ptr(&state).cast_mut().cast(),
            channel: events.channel.as_ptr(),
            wc_flags: sys::IBV_WC_EX_WITH_BYTE_LEN | timestamp_flags(context, spec),
            ..Default::default()
        };
        let mut mlx5_request = sys::mlx5dv_cq_init_attr {
            comp_mask: sys::MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
            // Always named, because the environment can change libmlx5's default.
            cqe_size: spec.entry_size,
            ..Default::default()
        };
        let mini_format = spec.mini_format(context);
        if let Some(format) = mini_format {
            mlx5_request.comp_mask |= sys::MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE;
            mlx5_request.cqe_comp_res_format = format;
        }
        let (card, user_data, channel) =
            (context.handle.as_ptr(), request.cq_context, request.channel);
        // SAFETY: the requests are complete, and the channel and the state outlive the queue.
        let handle = created(unsafe {
            match context.mlx5 {
                Some(mlx5) => (mlx5.mlx5dv_create_cq)(card, &mut request, &mut mlx5_request),
                None if spec.timestamps => {
                    (context.extended_calls().create_cq_ex)(card, &mut request)
                }
                // Not every vendor has the extended call.
                None => {
                    (context.verbs.ibv_create_cq)(card, spec.entries as _, user_data, channel, 0)
                }
            }
        });
        let handle = handle.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EOPNOTSUPP) if spec.timestamps => context.no_timestamps(),
            _ => pinning_error("create a completion queue", &cause),
        })?;
        Ok(Arc::new(Self {
            handle,
            state,
            events: Arc::clone(events),
            is_compressed: mini_format.is_some(),
        }))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.events.context
    }

    /// Takes the ring over from libmlx5. Its memory is valid while the queue lives.
    pub(crate) fn memory(&self) -> Result<sys::mlx5dv_cq> {
        let (kind, queue) = (sys::MLX5DV_OBJ_CQ, self.handle.as_ptr());
        // SAFETY: the kind, the object and the answer belong together.
        unsafe {
            self.context()
                .inspect(kind, queue, sys::mlx5dv_cq::default())
        }
    }
}

fn timestamp_flags(context: &Context, spec: CompletionSpec) -> u64 {
    let wall_clock = sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    match (spec.timestamps, context.mlx5) {
        (false, _) => 0,
        // Alone, this selects the real-time format where the card has it.
        (true, Some(_)) => wall_clock,
        // With both, the library converts to nanoseconds on any card.
        (true, None) => wall_clock | sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queues held it until they were destroyed, and every event is acknowledged.
        if unsafe { (self.context().verbs.ibv_destroy_cq)(self.handle.as_ptr()) } != 0 {
            mem::forget((Arc::clone(&self.state), Arc::clone(&self.events)));
        }
    }
}
