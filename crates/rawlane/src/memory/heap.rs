//! Large allocations that are refused with an error where memory is short, rather than aborting.

use zerocopy::FromZeros;

use super::check_room;
use crate::error::{Error, Result};

/// What came of allocating `len` items, unless it leaves too little for the small allocations.
fn leaving_room<T, A>(len: usize, allocated: Option<A>) -> Result<A> {
    if let Some(allocated) = allocated.filter(|_| check_room().is_ok()) {
        return Ok(allocated);
    }
    let kibibytes = len.saturating_mul(size_of::<T>()).div_ceil(1024);
    Err(Error::unavailable(format!(
        "cannot get {kibibytes} KiB of memory for the receiver; raise the limit with `ulimit -v`, \
         or give a smaller --memory or --window"
    )))
}

/// An empty vector with room for `len` items.
pub(crate) fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    leaving_room::<T, _>(len, items.try_reserve_exact(len).ok())?;
    Ok(items)
}

/// Its pages take no memory until they are written.
pub(crate) fn zeroed<T: FromZeros>(len: usize) -> Result<Box<[T]>> {
    leaving_room::<T, _>(len, <[T]>::new_box_zeroed_with_elems(len).ok())
}
