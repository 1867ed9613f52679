//! A forked child's own copy of a block that lies in shared memory.
//!
//! A fork copies private memory, but shared memory stays shared: the child's block would change as
//! soon as the parent had dropped its own.

use std::ops::Range;
use std::{io, mem, ptr};

use super::{Region, View};
use crate::error::{Error, Result};
use crate::host::Process;

/// A block's bytes, as they were before a fork.
#[doc(hidden)]
#[derive(Debug)]
pub struct ForkCopy {
    /// Each has the addresses of some bytes, and those bytes at the same offset within pages.
    parts: Vec<(Range<usize>, Region)>,
    parent: Process,
    /// Keeps those addresses mapped.
    _view: View,
}

fn pages_around(bytes: &Range<usize>) -> Range<usize> {
    // SAFETY: it takes no address.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    bytes.start / page * page..bytes.end.next_multiple_of(page)
}

/// # Safety
/// `bytes` are mapped, and lie in `pages`, of which `copy` has the length.
unsafe fn copy_into(copy: &Region, pages: &Range<usize>, bytes: Range<usize>) {
    let to = copy.at(bytes.start - pages.start, bytes.len());
    // SAFETY: the caller's, and nothing else uses the copy yet.
    unsafe { ptr::copy_nonoverlapping(ptr::with_exposed_provenance(bytes.start), to, bytes.len()) };
}

impl ForkCopy {
    /// `None` if the view is of private memory.
    pub(crate) fn of(view: &View) -> Result<Option<Self>> {
        if view.regions().iter().any(|region| region.file().is_none()) {
            return Ok(None);
        }
        let copy = |span: *const [u8]| {
            let start = span.expose_provenance();
            let bytes = start..start + span.len();
            let pages = pages_around(&bytes);
            let copy = Region::new(pages.len())?;
            // SAFETY: the view shows these bytes.
            unsafe { copy_into(&copy, &pages, bytes.clone()) };
            Ok((bytes, copy))
        };
        let spans = view.spans().into_iter().filter(|span| !span.is_empty());
        Ok(Some(Self {
            parts: spans.map(copy).collect::<Result<_>>()?,
            parent: Process::here(),
            _view: view.clone(),
        }))
    }

    /// In the child, puts the copy in the shared memory's place. In the parent it does nothing.
    pub fn adopt(self) -> Result<()> {
        if self.parent.is_here() {
            return Ok(());
        }
        for (bytes, copy) in self.parts {
            let pages = pages_around(&bytes);
            let (len, flags) = (pages.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
            let place = ptr::with_exposed_provenance_mut::<libc::c_void>(pages.start);
            // SAFETY: the pages are part of the view's mapping. Those that replace them have the
            // same contents, with the block's as they were lent, and go when that mapping does.
            let moved = unsafe {
                // The ends of the first and last pages may be another block's.
                copy_into(&copy, &pages, pages.start..bytes.start);
                copy_into(&copy, &pages, bytes.end..pages.end);
                libc::mremap(copy.at(0, len).cast(), len, len, flags, place)
            };
            if moved == libc::MAP_FAILED {
                let cause = io::Error::last_os_error();
                return Err(Error::io("give a forked child its copy of a block", cause));
            }
            mem::forget(copy);
        }
        Ok(())
    }
}
