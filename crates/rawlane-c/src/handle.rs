//! What C's pointer to a receiver or a sender points to. It turns misuse into errors.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError, RwLock, TryLockError};

use rawlane::Process;

use crate::arguments::{required, result};
use crate::status::{Failure, OK, Result, Status, guard};

/// So many closed handles are kept, empty, so that a later use of one is refused.
const CLOSED_KEPT: usize = 1024;

static CLOSED: Mutex<VecDeque<Box<dyn Send>>> = Mutex::new(VecDeque::new());

pub trait State: Send + 'static {
    /// The argument's name in the header.
    const NAME: &str;
    /// The part that any thread may use at any time.
    type Shared: Send + Sync;
}

// Only closing ever waits for one of these locks. cbindgen would copy a doc comment to every handle.
pub struct Handle<T: State> {
    own: Mutex<Option<Box<T>>>,
    shared: RwLock<Option<T::Shared>>,
    process: Process,
}

pub(crate) fn new<T: State>((state, shared): (T, T::Shared)) -> *mut Handle<T> {
    Box::into_raw(Box::new(Handle {
        process: Process::here(),
        own: Mutex::new(Some(Box::new(state))),
        shared: RwLock::new(Some(shared)),
    }))
}

impl<T: State> Handle<T> {
    /// A child shares its parent's queues and descriptors, so whatever it did would be done to those.
    #[inline]
    fn is_inherited(&self) -> bool {
        !self.process.is_here()
    }
}

/// The handle, if this process has opened it.
#[inline]
pub(crate) fn ours<T: State>(handle: Option<&Handle<T>>) -> Result<&Handle<T>> {
    match required(handle, T::NAME)? {
        handle if handle.is_inherited() => Err(inherited(T::NAME)),
        handle => Ok(handle),
    }
}

/// The body of a function that makes a handle.
pub(crate) fn open<T: State>(
    place: Option<&mut MaybeUninit<*mut Handle<T>>>,
    make: impl FnOnce() -> Result<(T, T::Shared)>,
) -> Status {
    guard(|| {
        let place = result(place, T::NAME)?;
        *place = new(make()?);
        OK
    })
}

/// Runs `body` on a handle that is open, and in no other call.
#[inline]
pub(crate) fn enter<T: State>(
    handle: Option<&Handle<T>>,
    body: impl FnOnce(&mut T) -> Result<Status>,
) -> Result<Status> {
    let mut own = (ours(handle)?.own.try_lock()).map_err(|refusal| match refusal {
        TryLockError::WouldBlock => busy(T::NAME),
        TryLockError::Poisoned(_) => {
            Failure::internal("an earlier call panicked; close the handle")
        }
    })?;
    body(own.as_deref_mut().ok_or_else(|| closed(T::NAME))?)
}

/// The body of a function that has no result but its status.
#[inline]
pub(crate) fn call<T: State>(
    handle: Option<&Handle<T>>,
    body: impl FnOnce(&mut T) -> Result<()>,
) -> Status {
    guard(|| enter(handle, |state| body(state).and(OK)))
}

/// The body of a function that has one result, with this name.
#[inline]
pub(crate) fn get<T: State, R: Default>(
    handle: Option<&Handle<T>>,
    (place, name): (Option<&mut MaybeUninit<R>>, &str),
    body: impl FnOnce(&mut T) -> Result<R>,
) -> Status {
    guard(|| {
        let place = result(place, name)?;
        enter(handle, |state| {
            *place = body(state)?;
            OK
        })
    })
}

/// Runs `body` on the part that any thread may use. It neither waits nor allocates, so that a signal
/// handler may call it. `None` if the handle is null, closed or inherited.
pub(crate) fn share<T: State, R>(
    handle: Option<&Handle<T>>,
    body: impl FnOnce(&T::Shared) -> R,
) -> Option<R> {
    let handle = handle.filter(|handle| !handle.is_inherited())?;
    handle.shared.try_read().ok()?.as_ref().map(body)
}

/// # Safety
/// `handle` is null or from [`new`], and is not among those that were closed long ago.
pub(crate) unsafe fn close<T: State>(handle: *mut Handle<T>) {
    guard(|| {
        // SAFETY: the caller's.
        let Handle { own, shared, .. } = match unsafe { handle.as_ref() } {
            None => return OK,
            some => ours(some)?,
        };
        let state = match own.try_lock() {
            Ok(mut own) => own.take(),
            Err(TryLockError::Poisoned(own)) => own.into_inner().take(),
            Err(TryLockError::WouldBlock) => return Err(busy(T::NAME)),
        };
        let state = state.ok_or_else(|| closed(T::NAME))?;
        *shared.write().unwrap_or_else(PoisonError::into_inner) = None;
        drop(state);
        let mut kept = CLOSED.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.len() == CLOSED_KEPT {
            kept.pop_front();
        }
        // SAFETY: it is from `new`, and only the call that took its state comes here.
        kept.push_back(unsafe { Box::from_raw(handle) });
        OK
    });
}

#[cold]
fn busy(name: &str) -> Failure {
    Failure::invalid(format!(
        "`{name}` is in another call; use it on one thread at a time, and not from its own callbacks"
    ))
}

#[cold]
fn inherited(name: &str) -> Failure {
    Failure::invalid(format!(
        "`{name}` was opened before a fork; open it in the child process"
    ))
}

#[cold]
pub(crate) fn closed(name: &str) -> Failure {
    Failure::invalid(format!("`{name}` has been closed"))
}
