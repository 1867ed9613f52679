//! What C holds until it releases it: a block, a datagram or a frame.
//!
//! The structs that C sees go back to their receiver and are used again. So holding allocates
//! nothing once a stream is steady, and a second release finds an empty struct and not freed memory.

use std::sync::mpsc::{self, Receiver, SyncSender};

use crate::arguments::required;
use crate::status::{Failure, OK, Result, Status, guard};

/// So many are released before the first of them is used again.
const FEWEST: usize = 16;
/// Released ones beyond so many are freed.
const MOST_SPARE: usize = 1024;

/// C has a pointer to the first field.
#[repr(C)]
pub(crate) struct Entry<S, T> {
    pub shown: S,
    /// What keeps the bytes, and the way back. A packet that is only lent has neither.
    held: Option<(T, SyncSender<Box<Self>>)>,
}

// SAFETY: `shown` is plain data, whose pointers only C follows.
unsafe impl<S, T: Send> Send for Entry<S, T> {}

impl<S: Default, T> Default for Entry<S, T> {
    fn default() -> Self {
        let (shown, held) = (S::default(), None);
        Self { shown, held }
    }
}

/// One receiver's entries that C does not hold.
pub(crate) struct Entries<S, T> {
    spare: Receiver<Box<Entry<S, T>>>,
    back: SyncSender<Box<Entry<S, T>>>,
}

impl<S: Default, T> Entries<S, T> {
    pub(crate) fn new() -> Self {
        let (back, spare) = mpsc::sync_channel(MOST_SPARE);
        (0..FEWEST).for_each(|_| drop(back.try_send(Box::default())));
        Self { spare, back }
    }

    /// `shown` must not point into `keeper` itself, which is moved.
    pub(crate) fn hand_out(&self, shown: S, keeper: T) -> *const S {
        let mut entry = self.spare.try_recv().unwrap_or_default();
        (entry.shown, entry.held) = (shown, Some((keeper, self.back.clone())));
        Box::into_raw(entry).cast()
    }
}

/// # Safety
/// `shown` is null, or the first field of an `Entry<S, T>` that lasts for `'a`.
pub(crate) unsafe fn keeper<'a, S: 'a, T>(shown: *const S, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's.
    let entry = required(unsafe { shown.cast::<Entry<S, T>>().as_ref() }, name)?;
    let refusal = || Failure::invalid(format!("`{name}` is not held, or has been released"));
    Ok(&entry.held.as_ref().ok_or_else(refusal)?.0)
}

/// # Safety
/// As for [`keeper`], and no other thread uses the entry.
pub(crate) unsafe fn release<S: Default, T>(shown: *const S, name: &str) -> Status {
    guard(|| {
        if shown.is_null() {
            return OK;
        }
        // SAFETY: the caller's. An entry that has a keeper is a box from `hand_out`.
        let mut entry = unsafe {
            keeper::<S, T>(shown, name)?;
            Box::from_raw(shown.cast::<Entry<S, T>>().cast_mut())
        };
        entry.shown = S::default();
        if let Some((_keeper, back)) = entry.held.take() {
            drop(back.try_send(entry));
        }
        OK
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;

    use super::*;

    #[test]
    fn entries_are_used_again_and_keep_nothing_meanwhile() {
        let (entries, bytes, mut seen) = (Entries::new(), Arc::new(0_u8), HashSet::new());
        for number in 0..1000_u64 {
            let shown = entries.hand_out(number, Arc::clone(&bytes));
            seen.insert(shown);
            // SAFETY: it is an entry of these types, and `entries` keeps it.
            let release = || unsafe { release::<u64, Arc<u8>>(shown, "it") };
            assert_eq!(release(), Status::RAWLANE_OK);
            assert_eq!(release(), Status::RAWLANE_ERROR_INVALID);
            assert_eq!(Arc::strong_count(&bytes), 1);
        }
        assert_eq!(seen.len(), FEWEST);
    }
}
