//! A memory key (mkey) that spreads consecutive bytes over several arrays.
//!
//! Offset `n * cycle` of the mkey is the first piece of slot `n`. That a card takes such an mkey on a
//! raw receive queue is known only from libvma, which did so through older calls.

use std::ptr::NonNull;
use std::sync::Arc;

use super::devx::{self, DevxMkey};
use super::library::Mlx5;
use super::umr_queue::UmrQueue;
use super::{Context, Registration, created};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::memory::{MAX_PIECES, Table};
use crate::queue::KeySetup;

/// A pattern's pieces, and the header or the rest of the frame.
pub(super) const MAX_ENTRIES: usize = MAX_PIECES + 1;

/// What the card is told.
pub(super) struct Repeat {
    pub lkey: u32,
    pub cycle_len: u32,
    pub cycles: u32,
    pub entries: Vec<Entry>,
}

pub(super) struct Entry {
    pub address: u64,
    pub len: u16,
    pub stride: u16,
}

impl Repeat {
    fn new(table: &Table, lkey: u32) -> Result<Self> {
        // The fields have 16 bits, and libmlx5 would cut longer values short without a word.
        let entries = table.stripes().iter().map(|stripe| match (stripe.len.try_into(), stripe.stride.try_into()) {
            (Ok(len), Ok(stride)) => Ok(Entry {
                address: stripe.start.expose_provenance() as u64,
                len,
                stride,
            }),
            _ => Err(Error::invalid(format!(
                "an interleaved key cannot take a piece of {} bytes in rows of {}; keep both to \
                 65,535 or less, or use the plain queue",
                stripe.len, stripe.stride
            ))),
        });
        Ok(Self {
            lkey,
            cycle_len: table.slot_len(),
            cycles: u32::try_from(table.slots()).map_err(|_| {
                Error::invalid("an interleaved key has at most 2^32 slots; use less memory")
            })?,
            entries: entries.collect::<Result<_>>()?,
        })
    }
}

/// An mkey that requests configure.
pub(super) struct UmrMkey {
    pub(super) handle: NonNull<sys::mlx5dv_mkey>,
    mlx5: &'static Mlx5,
    _context: Arc<Context>,
}

impl Drop for UmrMkey {
    fn drop(&mut self) {
        // SAFETY: the mkey is ours, and no queue uses it any more.
        unsafe { (self.mlx5.mlx5dv_destroy_mkey)(self.handle.as_ptr()) };
    }
}

enum Route {
    /// The queue first, so that no request is pending when the mkey goes.
    Umr(Option<UmrQueue>, UmrMkey),
    Devx(Option<DevxMkey>),
}

pub(crate) struct InterleavedMkey {
    route: Route,
    /// What the mkey points to, while it is valid.
    memory: Option<Arc<Registration>>,
    context: Arc<Context>,
}

// SAFETY: none of its objects is tied to a thread.
unsafe impl Send for InterleavedMkey {}

impl InterleavedMkey {
    /// An mkey that is not valid yet.
    pub(crate) fn new(context: &Arc<Context>, setup: KeySetup) -> Result<Self> {
        let mlx5 = context.mlx5_for("interleaved keys")?;
        let mut request = sys::mlx5dv_mkey_init_attr {
            pd: context.domain,
            create_flags: sys::MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
            // The repeat block's header takes one.
            max_entries: MAX_ENTRIES as u16 + 1,
        };
        // Either route makes this one, so that a card without such mkeys is refused at once.
        let mkey = UmrMkey {
            // SAFETY: the request is complete, and the domain outlives the mkey.
            handle: created(unsafe { (mlx5.mlx5dv_create_mkey)(&mut request) })
                .map_err(|cause| devx::no_interleaved_keys(context, &cause))?,
            mlx5,
            _context: Arc::clone(context),
        };
        Ok(Self {
            route: match setup {
                KeySetup::Umr => Route::Umr(Some(UmrQueue::new(context)?), mkey),
                KeySetup::Devx => Route::Devx(None),
            },
            memory: None,
            context: Arc::clone(context),
        })
    }

    /// Points the mkey at `table`, which lies in `memory`, and returns it. No descriptor that the
    /// card holds may use the mkey meanwhile.
    pub(crate) fn configure(&mut self, table: &Table, memory: &Arc<Registration>) -> Result<u32> {
        let repeat = Repeat::new(table, memory.lkey)?;
        // A valid mkey takes no new pattern, and its memory is kept until it is valid no more.
        match &mut self.route {
            Route::Umr(idle, mkey) => {
                // Taken, so that a failure destroys it with its pending request.
                let mut queue = match idle.take().filter(|queue| !queue.is_dead()) {
                    Some(queue) => queue,
                    None => UmrQueue::new(&self.context)?,
                };
                if self.memory.is_some() {
                    queue.invalidate(mkey)?;
                }
                self.memory = Some(Arc::clone(memory));
                let lkey = queue.configure(mkey, &repeat)?;
                *idle = Some(queue);
                Ok(lkey)
            }
            Route::Devx(mkey) => {
                *mkey = None;
                self.memory = Some(Arc::clone(memory));
                Ok(mkey.insert(DevxMkey::new(&self.context, &repeat)?).lkey)
            }
        }
    }

    /// Gives up the hidden queue pair and its three file descriptors until the next pattern. This
    /// is slow on a card, so it is not for a running stream.
    pub(crate) fn close_queue(&mut self) {
        if let Route::Umr(idle, _) = &mut self.route {
            *idle = None;
        }
    }
}
