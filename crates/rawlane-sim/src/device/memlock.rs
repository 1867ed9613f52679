//! The kernel's account of a process's locked memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::{self, ENOMEM, EPERM, Errno};

pub struct Memlock {
    limit: Option<u64>,
    pages: Arc<AtomicU64>,
}

/// Pages that count against the limit until this is dropped.
pub struct Charge {
    pages: u64,
    account: Arc<AtomicU64>,
}

impl Memlock {
    pub fn new(limit: Option<u64>) -> Self {
        let pages = Arc::default();
        Self { limit, pages }
    }

    /// Every page that the range touches counts, even one that is locked already.
    pub fn charge(&self, address: u64, len: u64) -> Result<Charge, Errno> {
        let page = sys::page_size() as u64;
        let pages = (address % page).saturating_add(len).div_ceil(page);
        match self.limit {
            Some(0) => return Err(EPERM),
            Some(limit) if self.pages.load(Relaxed) + pages > limit / page => return Err(ENOMEM),
            _ => {}
        }
        self.pages.fetch_add(pages, Relaxed);
        let account = Arc::clone(&self.pages);
        Ok(Charge { pages, account })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.fetch_sub(self.pages, Relaxed);
    }
}
