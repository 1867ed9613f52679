//! Telling a forked child from its parent, and the descriptors that it must not keep.
//!
//! Close-on-exec does nothing for a child that never execs, as those of Python's `multiprocessing`.
//! Its copies would keep our ports, names and filters taken, and hide our death from other processes.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use super::wait_until_readable;

/// How long `fork` waits for a child that does not get to run, as under a debugger.
const PATIENCE: Duration = Duration::from_secs(2);

/// The forks that led to this process. Unlike its id, that takes no system call to read, and is
/// never an ancestor's.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process that something was made in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The caller's.
    pub fn here() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static COUNTING: Once = Once::new();
        // SAFETY: the function only adds to an atomic.
        COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self(FORKS.load(Relaxed))
    }

    /// `false` in a forked child. A signal handler may call it.
    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// With the device and inode of each, which tell it from a later file under the same number.
type Descriptors = BTreeMap<RawFd, (u64, u64)>;

static OURS: Mutex<Descriptors> = Mutex::new(BTreeMap::new());

struct Fork {
    ours: MutexGuard<'static, Descriptors>,
    /// The child closes it once it has let go.
    pipe: Option<(PipeReader, PipeWriter)>,
}

thread_local! {
    static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) };
}

/// In every child that is forked from now on, the number stands for an empty pipe instead.
///
/// A socket needs nothing more. A file without an inode of its own must be given to
/// [`leave_to_children`] before it is closed.
pub(crate) fn keep_from_children(file: impl AsFd) {
    static HANDLERS: Once = Once::new();
    // SAFETY: the child's handler makes only system calls, and releases a lock that it holds.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
    let fd = file.as_fd().as_raw_fd();
    ours().extend(identity(fd).map(|identity| (fd, identity)));
}

pub(crate) fn leave_to_children(file: impl AsFd) {
    ours().remove(&file.as_fd().as_raw_fd());
}

fn ours() -> MutexGuard<'static, Descriptors> {
    OURS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn identity(fd: RawFd) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: any number may be asked about, and success fills in the answer.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.map(|status| (status.st_dev, status.st_ino))
}

extern "C" fn before() {
    let mut ours = ours();
    ours.retain(|&fd, &mut known| identity(fd) == Some(known));
    let pipe = (!ours.is_empty()).then(io::pipe).and_then(Result::ok);
    let _ = FORK.try_with(|fork| fork.replace(Some(Fork { ours, pipe })));
}

fn take_fork() -> Option<Fork> {
    FORK.try_with(RefCell::take).ok().flatten()
}

/// Waits for the child, so that what is closed right after the fork is free at once.
extern "C" fn in_parent() {
    let Some((mut reader, writer)) = take_fork().and_then(|fork| fork.pipe) else {
        return;
    };
    // The caller of a fork that failed is about to read this.
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    drop(writer);
    let _ = rustix::io::ioctl_fionbio(&reader, true);
    let start = Instant::now();
    while io::Read::read(&mut reader, &mut [0]).is_err() && start.elapsed() < PATIENCE {
        wait_until_readable(
            [Some(reader.as_fd())],
            PATIENCE.saturating_sub(start.elapsed()),
        );
    }
    // SAFETY: it is this thread's own variable.
    unsafe { *libc::__errno_location() = errno };
}

extern "C" fn in_child() {
    let Some(fork) = take_fork() else { return };
    let Some((reader, _)) = &fork.pipe else {
        return;
    };
    for (&fd, &known) in fork.ours.iter() {
        if identity(fd) == Some(known) {
            // SAFETY: the number stays open, so its owner can still use and close it.
            unsafe { libc::dup3(reader.as_raw_fd(), fd, libc::O_CLOEXEC) };
        }
    }
}
