//! Where a receiver's blocks get their memory.

use std::sync::{Arc, Mutex, PoisonError};

use super::region::Region;
use crate::error::{Error, Result};

/// A region that nobody reads or writes yet. Only this can be divided into slots, and only once.
#[derive(Debug)]
pub(crate) struct Exclusive(Arc<Region>);

impl Exclusive {
    pub(crate) fn new(region: Region) -> Self {
        Self(Arc::new(region))
    }

    /// For registering it with a device.
    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.0
    }

    pub(super) fn into_region(self) -> Arc<Region> {
        self.0
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Backing {
    pub is_shared: bool,
    /// The user's memory and its length. Clones share the one handle, so any other is a holder.
    users: Option<(Arc<Mutex<Arc<Region>>>, usize)>,
}

impl Backing {
    pub(crate) fn set_users(&mut self, region: Region) {
        let len = region.len();
        self.users = Some((Arc::new(Mutex::new(Arc::new(region))), len));
    }

    /// Whether a stream whose shape changes can have other memory.
    pub(crate) fn is_replaceable(&self) -> bool {
        !self.is_shared && self.users.is_none()
    }

    /// `memory` is the size that was asked for.
    pub(crate) fn check(&self, memory: Option<usize>) -> Result<()> {
        match self.users {
            Some(_) if self.is_shared => Err(Error::invalid(
                "memory of your own cannot be shared; leave out one of the two",
            )),
            Some((_, len)) if memory > Some(len) => Err(Error::invalid(format!(
                "--memory is more than the {len} bytes of your own; leave it out"
            ))),
            _ => Ok(()),
        }
    }

    /// At least `len` bytes, which is within the size that was asked for.
    pub(crate) fn take(&self, len: usize) -> Result<Exclusive> {
        let Some((users, _)) = &self.users else {
            return match self.is_shared {
                true => Region::shareable(len).map(Exclusive::new),
                false => Region::new(len).map(Exclusive::new),
            };
        };
        let mut users = users.lock().unwrap_or_else(PoisonError::into_inner);
        match Arc::get_mut(&mut users) {
            Some(_) => Ok(Exclusive(Arc::clone(&users))),
            None => Err(Error::unavailable(
                "a card that failed to start still holds your memory; name a --backend, and give \
                 it other memory",
            )),
        }
    }
}
