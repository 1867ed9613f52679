//! A memory key (mkey) that spreads consecutive bytes over several arrays.
//!
//! Offset `n * cycle` of the mkey is the first piece of slot `n`. That a card takes such an mkey on a
//! raw receive queue is known only from libvma, which did so through older calls.
//!
//! An mkey lists only so many pieces. Where a pattern repeats beyond that, a second mkey has one turn
//! as its cycle, and all of a slot's turns are one piece of the first.

use std::ptr::NonNull;
use std::sync::Arc;

use super::devx::{self, DevxMkey};
use super::library::Mlx5;
use super::umr_queue::UmrQueue;
use super::{Context, Registrations, created};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::memory::{MAX_PIECES, Repetition, Table};
use crate::queue::KeySetup;

/// A pattern's pieces, and the header or the rest of the frame.
pub(super) const MAX_ENTRIES: usize = MAX_PIECES + 1;

/// What the card is told.
pub(super) struct Repeat {
    pub cycle_len: u32,
    pub cycles: u32,
    pub entries: Vec<Entry>,
}

pub(super) struct Entry {
    pub lkey: u32,
    pub address: u64,
    pub len: u16,
    pub stride: u16,
}

impl Entry {
    fn new((lkey, address): (u32, u64), len: u32, stride: u32) -> Result<Self> {
        // The fields have 16 bits, and libmlx5 would cut longer values short without a word.
        match (len.try_into(), stride.try_into()) {
            (Ok(len), Ok(stride)) => Ok(Self {
                lkey,
                address,
                len,
                stride,
            }),
            _ => Err(Error::invalid(format!(
                "an interleaved key cannot take a piece of {len} bytes in rows of {stride}; keep both \
                 to 65,535 or less, or use the plain queue"
            ))),
        }
    }
}

impl Repeat {
    fn new(entries: Vec<Entry>, cycles: usize) -> Result<Self> {
        Ok(Self {
            cycle_len: entries.iter().map(|entry| u32::from(entry.len)).sum(),
            cycles: u32::try_from(cycles).map_err(|_| {
                Error::invalid("an interleaved key repeats at most 2^32 times; use less memory")
            })?,
            entries,
        })
    }

    /// For each slot. With it comes that for each turn, if the table's pieces need one, and which
    /// entry of the first is to get its lkey.
    fn of(table: &Table, memory: &Registrations) -> Result<(Self, Option<(Self, usize)>)> {
        let entries = table.stripes_in_regions().map(|(stripe, region)| {
            let address = stripe.start.expose_provenance() as u64;
            Entry::new((memory.of(region).lkey, address), stripe.len, stripe.stride)
        });
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        let Some(Repetition { pieces, times }) = table.repetition().cloned() else {
            return Ok((Self::new(entries, table.slots())?, None));
        };
        let repeated = entries.drain(pieces.start..pieces.start + times * pieces.len());
        let turn = repeated.take(pieces.len()).map(|entry| Entry {
            stride: (usize::from(entry.stride) / times) as u16,
            ..entry
        });
        let turns = Self::new(turn.collect(), times * table.slots())?;
        let len = turns.cycle_len * times as u32;
        entries.insert(pieces.start, Entry::new((0, 0), len, len)?);
        let slots = Self::new(entries, table.slots())?;
        Ok((slots, Some((turns, pieces.start))))
    }
}

/// An mkey that requests configure.
pub(super) struct UmrMkey {
    pub(super) handle: NonNull<sys::mlx5dv_mkey>,
    is_valid: bool,
    mlx5: &'static Mlx5,
    _context: Arc<Context>,
}

impl UmrMkey {
    /// One that is not valid yet.
    fn new(context: &Arc<Context>) -> Result<Self> {
        let mlx5 = context.mlx5_for("interleaved keys")?;
        let mut request = sys::mlx5dv_mkey_init_attr {
            pd: context.domain,
            create_flags: sys::MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
            // The repeat block's header takes one.
            max_entries: MAX_ENTRIES as u16 + 1,
        };
        Ok(Self {
            // SAFETY: the request is complete, and the domain outlives the mkey.
            handle: created(unsafe { (mlx5.mlx5dv_create_mkey)(&mut request) })
                .map_err(|cause| devx::no_interleaved_keys(context, &cause))?,
            is_valid: false,
            mlx5,
            _context: Arc::clone(context),
        })
    }
}

impl Drop for UmrMkey {
    fn drop(&mut self) {
        // SAFETY: the mkey is ours, and no queue uses it any more.
        unsafe { (self.mlx5.mlx5dv_destroy_mkey)(self.handle.as_ptr()) };
    }
}

/// The mkey for the slots comes before that for the turns, which it may point to.
enum Route {
    /// The queue first, so that no request is pending when the mkey goes.
    Umr(Option<UmrQueue>, Vec<UmrMkey>),
    Devx([Option<DevxMkey>; 2]),
}

pub(crate) struct InterleavedMkey {
    route: Route,
    /// What the mkey points to, while it is valid.
    memory: Option<Registrations>,
    context: Arc<Context>,
}

// SAFETY: none of its objects is tied to a thread.
unsafe impl Send for InterleavedMkey {}

impl InterleavedMkey {
    /// An mkey that is not valid yet.
    pub(crate) fn new(context: &Arc<Context>, setup: KeySetup) -> Result<Self> {
        // Either route makes this one, so that a card without such mkeys is refused at once.
        let mkey = UmrMkey::new(context)?;
        Ok(Self {
            route: match setup {
                KeySetup::Umr => Route::Umr(Some(UmrQueue::new(context)?), vec![mkey]),
                KeySetup::Devx => Route::Devx([None, None]),
            },
            memory: None,
            context: Arc::clone(context),
        })
    }

    /// Whether it has room for the table's pieces.
    pub(crate) fn takes(table: &Table) -> bool {
        table.stripes().len() <= MAX_ENTRIES || table.repetition().is_some()
    }

    /// Points the mkey at `table`, which lies in `memory`, and returns it. No descriptor that the
    /// card holds may use the mkey meanwhile.
    pub(crate) fn configure(&mut self, table: &Table, memory: &Registrations) -> Result<u32> {
        let (mut slots, turns) = Repeat::of(table, memory)?;
        // A valid mkey takes no new pattern, and its memory is kept until it is valid no more.
        match &mut self.route {
            Route::Umr(idle, mkeys) => {
                if turns.is_some() && mkeys.len() == 1 {
                    mkeys.push(UmrMkey::new(&self.context)?);
                }
                // Taken, so that a failure destroys it with its pending request.
                let mut queue = match idle.take().filter(|queue| !queue.is_dead()) {
                    Some(queue) => queue,
                    None => UmrQueue::new(&self.context)?,
                };
                for mkey in mkeys.iter_mut().filter(|mkey| mkey.is_valid) {
                    queue.invalidate(mkey)?;
                    mkey.is_valid = false;
                }
                self.memory = Some(memory.clone());
                let mut configure = |index: usize, repeat: &Repeat| {
                    // A request that has failed may yet have taken effect.
                    mkeys[index].is_valid = true;
                    queue.configure(&mkeys[index], repeat)
                };
                if let Some((turns, entry)) = &turns {
                    slots.entries[*entry].lkey = configure(1, turns)?;
                }
                let lkey = configure(0, &slots)?;
                *idle = Some(queue);
                Ok(lkey)
            }
            Route::Devx(mkeys) => {
                *mkeys = [None, None];
                self.memory = Some(memory.clone());
                let mut configure = |index: usize, repeat: &Repeat| {
                    DevxMkey::new(&self.context, repeat).map(|made| mkeys[index].insert(made).lkey)
                };
                if let Some((turns, entry)) = &turns {
                    slots.entries[*entry].lkey = configure(1, turns)?;
                }
                configure(0, &slots)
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
