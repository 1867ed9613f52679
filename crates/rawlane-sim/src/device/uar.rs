//! A context's doorbell registers: pages that the program maps and stores to, and the device polls.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::memory::Mapping;
use crate::sys;

pub const PAGES: usize = 64;
/// After those come the pages of thread domains, whose queues share a register.
pub const SHARED_PAGES: usize = 64;
/// libmlx5 uses two of each page's registers.
pub const SHARED_REGISTERS: usize = SHARED_PAGES * 2;
const REGISTERS_PER_PAGE: usize = 4;
pub const REGISTERS: usize = PAGES * REGISTERS_PER_PAGE;
/// Two halves, which libmlx5 uses in turn.
pub const REGISTER_LEN: usize = 512;
const FIRST_REGISTER: usize = 0x800;
/// In the first page, and shared by all of the context's CQs.
pub(super) const CQ_DOORBELL: usize = 0x20;

/// The register that a thread domain has under this index.
pub fn shared_register(index: usize) -> Option<usize> {
    (index < SHARED_REGISTERS).then_some(REGISTERS + index / 2 * REGISTERS_PER_PAGE + index % 2)
}

pub struct Uar {
    pub file: File,
    /// A view of our own, since libmlx5 unmaps its view before it closes the device.
    pub(super) view: Mapping,
    page_size: usize,
}

impl Uar {
    pub fn new() -> io::Result<Self> {
        let page_size = sys::page_size();
        let file = sys::memory_file((PAGES + SHARED_PAGES) * page_size)?;
        let view = Mapping::of_whole(&file)?;
        Ok(Self {
            file,
            view,
            page_size,
        })
    }

    pub(super) fn offset_of(&self, register: usize) -> usize {
        let page = register / REGISTERS_PER_PAGE * self.page_size;
        page + FIRST_REGISTER + register % REGISTERS_PER_PAGE * REGISTER_LEN
    }

    /// What was last stored to each half of a send register since the previous call.
    pub fn take_send(&self, register: usize) -> [Option<[u8; 8]>; 2] {
        let first = self.offset_of(register);
        [first, first + REGISTER_LEN / 2].map(|half| self.take(half))
    }

    pub fn take_arm(&self) -> Option<[u8; 8]> {
        self.take(CQ_DOORBELL)
    }

    fn take(&self, offset: usize) -> Option<[u8; 8]> {
        let word = self.view.u64(offset);
        (word.load(Relaxed) != 0).then(|| word.swap(0, Acquire).to_ne_bytes())
    }
}
