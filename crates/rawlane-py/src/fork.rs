//! Keeps the blocks that a forked child inherits as they were, whatever its parent then does.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use pyo3::prelude::*;
use rawlane::ForkCopy;

use crate::errors::exception;
use crate::intake::Taken;

/// It is locked only with the GIL, and so never during a fork.
static HELD: Mutex<Vec<Weak<Taken>>> = Mutex::new(Vec::new());

thread_local! {
    static COPIES: RefCell<Vec<ForkCopy>> = const { RefCell::new(Vec::new()) };
}

fn held(_gil: Python<'_>) -> MutexGuard<'static, Vec<Weak<Taken>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn hold(py: Python<'_>, taken: Taken) -> Arc<Taken> {
    let (taken, mut held) = (Arc::new(taken), held(py));
    if held.len() == held.capacity() {
        held.retain(|block| block.strong_count() > 0);
    }
    held.push(Arc::downgrade(&taken));
    taken
}

#[pyfunction]
pub fn before_fork(py: Python<'_>) -> PyResult<()> {
    for taken in held(py).iter().filter_map(Weak::upgrade) {
        let copy = taken.block.copy_for_fork().map_err(exception)?;
        COPIES.with_borrow_mut(|copies| copies.extend(copy));
    }
    Ok(())
}

/// For both the parent and the child.
#[pyfunction]
pub fn after_fork() -> PyResult<()> {
    let mut copies = COPIES.take().into_iter();
    copies.try_for_each(ForkCopy::adopt).map_err(exception)
}
