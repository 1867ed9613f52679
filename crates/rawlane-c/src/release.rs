//! Telling C when its memory is its own again.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use crate::arguments::Lent;
use crate::status::{Failure, Result};

/// Called once, with the context that came with it, on the thread that lets go last.
pub type Release = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// A handle has one, and so has all memory that C gave it. The last to be dropped calls C.
///
/// Where a queue cannot be destroyed, the library leaks its memory's owner, and C is never called.
#[derive(Clone, Default)]
pub(crate) struct Users(Arc<Mutex<Callback>>);

#[derive(Default)]
struct Callback {
    release: Release,
    context: usize,
    /// Of the memory that this is a part of, whose callback comes later.
    _whole: Option<Users>,
}

impl Users {
    /// For a part of the memory, with a callback of its own.
    pub(crate) fn for_part(&self) -> Self {
        Self(Arc::new(Mutex::new(Callback {
            release: None,
            context: 0,
            _whole: Some(self.clone()),
        })))
    }

    /// # Safety
    /// `release` may be called with `context` on any thread.
    pub(crate) unsafe fn on_release(&self, release: Release, context: *mut c_void) -> Result<()> {
        let mut callback = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if callback.release.is_some() {
            return Err(Failure::given_twice("release"));
        }
        (callback.release, callback.context) = (release, context.expose_provenance());
        Ok(())
    }

    pub(crate) fn own(&self, memory: Lent) -> Owner {
        Owner {
            memory,
            _users: self.clone(),
        }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: `on_release`'s caller vouched for it.
            unsafe { release(std::ptr::with_exposed_provenance_mut(self.context)) };
        }
    }
}

/// Stands for C's memory in the library.
pub(crate) struct Owner {
    memory: Lent,
    _users: Users,
}

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.memory.as_ref()
    }
}

impl AsMut<[u8]> for Owner {
    fn as_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut()
    }
}
