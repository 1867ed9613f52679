//! From what C passes to what Rust takes.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::time::{Duration, SystemTime};

use rawlane_options::Keywords;

use crate::status::{Failure, Result};

/// Some bytes. Unlike the other structs, this one will never grow.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Bytes {
    pub data: *const u8,
    pub len: usize,
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        let (data, len) = (bytes.as_ptr(), bytes.len());
        Self { data, len }
    }
}

impl From<Option<&[u8]>> for Bytes {
    fn from(bytes: Option<&[u8]>) -> Self {
        bytes.map(Self::from).unwrap_or_default()
    }
}

#[inline]
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Failure::invalid(format!("`{name}` is null")))
}

/// A place for a result. It is cleared at once, so that a failure leaves nothing stale there.
pub(crate) fn result<'a, T: Default>(
    place: Option<&'a mut MaybeUninit<T>>,
    name: &str,
) -> Result<&'a mut T> {
    Ok(required(place, name)?.write(T::default()))
}

/// An array, which may be null if it is empty.
pub(crate) fn array<T>(start: *const T, len: usize, name: &str) -> Result<*const [T]> {
    let start = if len == 0 { ptr::dangling() } else { start };
    required((!start.is_null()).then_some(()), name)?;
    let size = (len.checked_mul(size_of::<T>())).filter(|&size| size <= isize::MAX as usize);
    match size.and_then(|size| start.addr().checked_add(size)) {
        Some(_) => Ok(ptr::slice_from_raw_parts(start, len)),
        None => Err(Failure::invalid(format!("`{name}` cannot be {len} long"))),
    }
}

/// Memory that C owns, and has promised to keep for as long as it is used.
#[derive(Debug)]
pub(crate) struct Lent(*const [u8]);

// SAFETY: memory belongs to no thread.
unsafe impl Send for Lent {}

impl Lent {
    /// # Safety
    /// The bytes outlive it. It is given to `as_mut` only if they are writable and left alone.
    pub(crate) unsafe fn new(start: *const u8, len: usize, name: &str) -> Result<Self> {
        array(start, len, name).map(Self)
    }
}

impl AsRef<[u8]> for Lent {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `new`'s caller vouched for them.
        unsafe { &*self.0 }
    }
}

impl AsMut<[u8]> for Lent {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { &mut *self.0.cast_mut() }
    }
}

/// # Safety
/// It is null, or a C string that outlives the result.
pub(crate) unsafe fn os_text<'a>(text: *const c_char, name: &str) -> Result<&'a OsStr> {
    // SAFETY: the caller's.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    Ok(OsStr::from_bytes(required(text, name)?.to_bytes()))
}

/// # Safety
/// As for [`os_text`].
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's.
    let text = unsafe { os_text(text, name) }?.to_str();
    text.ok_or_else(|| Failure::invalid(format!("`{name}` is not UTF-8")))
}

/// Flags and their values, split as a shell would.
///
/// # Safety
/// As for [`os_text`].
pub(crate) unsafe fn flags(options: *const c_char) -> Result<Vec<(String, String)>> {
    // Every handle is opened with options, so this comes before any message that names one.
    rawlane::Spelling::Flags.choose();
    if options.is_null() {
        return Ok(Vec::new());
    }
    // SAFETY: the caller's.
    let words = shlex::split(unsafe { text(options, "options") }?);
    let words =
        words.ok_or_else(|| Failure::invalid("`options` has a quote that is not closed"))?;
    let (mut words, mut flags) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else {
            let fix = "write options as on a command line, as in \"--format rtp\"";
            return Err(Failure::invalid(format!("{word:?} is no option; {fix}")));
        };
        let mut next_value = || words.next_if(|next| !next.starts_with("--"));
        flags.push(match flag.split_once('=') {
            Some((name, value)) => (name.into(), value.into()),
            None => (flag.into(), next_value().unwrap_or_default()),
        });
    }
    Ok(flags)
}

/// # Safety
/// As for [`os_text`].
pub(crate) unsafe fn parsed<A: Keywords>(options: *const c_char) -> Result<A> {
    // SAFETY: the caller's.
    Ok(A::from_keywords(unsafe { flags(options) }?)?)
}

/// As for poll(2): a negative one is for ever.
pub(crate) fn timeout(milliseconds: c_int) -> Option<Duration> {
    u64::try_from(milliseconds).ok().map(Duration::from_millis)
}

/// The time that is so many nanoseconds after the start of 1970.
pub(crate) fn at(nanoseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds)
}

pub(crate) fn no_array(array: usize) -> Failure {
    Failure::invalid(format!(
        "there is no array {array}; arrays are those that --pattern names"
    ))
}
