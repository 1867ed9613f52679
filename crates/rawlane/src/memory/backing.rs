//! Where a receiver's blocks get their memory.

use std::sync::Arc;

use super::Region;
use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub(crate) struct Backing {
    pub is_shared: bool,
    pub users: Option<Arc<Region>>,
}

impl Backing {
    /// `memory` is the size that was asked for.
    pub(crate) fn check(&self, memory: Option<usize>) -> Result<()> {
        match &self.users {
            Some(_) if self.is_shared => Err(Error::invalid(
                "memory of your own cannot be shared; leave out one of the two",
            )),
            Some(users) if memory > Some(users.len()) => Err(Error::invalid(format!(
                "--memory is more than the {} bytes of your own; leave it out",
                users.len()
            ))),
            _ => Ok(()),
        }
    }

    /// At least `len` bytes, which is within the size that was asked for. The user's memory is the
    /// same each time, so only one answer may ever be divided into slots.
    pub(crate) fn region(&self, len: usize) -> Result<Arc<Region>> {
        match &self.users {
            Some(users) => Ok(Arc::clone(users)),
            None if self.is_shared => Region::shareable(len).map(Arc::new),
            None => Region::new(len).map(Arc::new),
        }
    }
}
