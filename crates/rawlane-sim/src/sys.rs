//! The few system calls that the preload library needs and the standard library lacks.
//!
//! They are declared here because that half of the crate cannot use `libc` (see build.rs). A test
//! compares the constants.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{fmt, ptr};

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("the software NIC needs Linux on x86-64 or aarch64");

/// Why a verbs command is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub const EPERM: Errno = Errno(1);
pub const EIO: Errno = Errno(5);
pub const EBADF: Errno = Errno(9);
pub const ENOMEM: Errno = Errno(12);
pub const EFAULT: Errno = Errno(14);
pub const EBUSY: Errno = Errno(16);
pub const EEXIST: Errno = Errno(17);
pub const ENODEV: Errno = Errno(19);
pub const EINVAL: Errno = Errno(22);
pub const EMFILE: Errno = Errno(24);
pub const ENOSPC: Errno = Errno(28);
pub const ENOSYS: Errno = Errno(38);
pub const EPROTONOSUPPORT: Errno = Errno(93);
pub const EOPNOTSUPP: Errno = Errno(95);
pub const EREMOTEIO: Errno = Errno(121);

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or(EIO, Self)
    }
}

const X86: bool = cfg!(target_arch = "x86_64");
const SYS_MMAP: c_long = if X86 { 9 } else { 222 };
const SYS_IOCTL: c_long = if X86 { 16 } else { 29 };
const SYS_FUTEX: c_long = if X86 { 202 } else { 98 };
const FUTEX_WAIT: c_long = 0;
const FUTEX_WAKE: c_long = 1;
const F_OFD_SETLK: c_int = 37;
const F_DUPFD_CLOEXEC: c_int = 1030;
const F_WRLCK: i16 = 1;
const F_UNLCK: i16 = 2;
const AF_UNIX: c_int = 1;
const SOCK_SEQPACKET: c_int = 5;
const SOCK_CLOEXEC: c_int = 0o2_000_000;
const MSG_PEEK: c_int = 2;
const MSG_DONTWAIT: c_int = 0x40;
const MSG_NOSIGNAL: c_int = 0x4000;
const MFD_CLOEXEC: u32 = 1;
const SIG_SETMASK: c_int = 2;
const CLOCK_REALTIME: c_int = 0;
const SC_PAGESIZE: c_int = 30;
pub const PROT_READ_WRITE: c_int = 3;
pub const MAP_SHARED: c_int = 1;

#[repr(C)]
struct FileLock {
    kind: i16,
    whence: i16,
    start: i64,
    len: i64,
    pid: i32,
}

type SignalSet = [u64; 16];

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
    fn socketpair(domain: c_int, kind: c_int, protocol: c_int, fds: *mut c_int) -> c_int;
    fn send(fd: c_int, bytes: *const c_void, len: usize, flags: c_int) -> isize;
    fn recv(fd: c_int, bytes: *mut c_void, len: usize, flags: c_int) -> isize;
    fn memfd_create(name: *const std::ffi::c_char, flags: u32) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const SignalSet, old: *mut SignalSet) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn sysconf(name: c_int) -> c_long;
    pub fn munmap(address: *mut c_void, len: usize) -> c_int;
}

pub fn say(message: impl fmt::Display) {
    say_as("", message);
}

/// Writes one line to standard error, in one piece so that processes do not interleave.
pub fn say_as(kind: &str, message: impl fmt::Display) {
    let line = format!("rawlane sim{kind}: {message}\n");
    // With standard error gone there is nobody left to tell.
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn page_size() -> usize {
    sysconf(SC_PAGESIZE) as usize
}

/// Seconds and nanoseconds since 1970. Each completion needs it, and `SystemTime` costs twice as much.
pub fn real_time() -> (u64, u64) {
    let mut time = [0; 2];
    clock_gettime(CLOCK_REALTIME, &mut time);
    (time[0] as u64, time[1] as u64)
}

/// Where the mapping that holds `address` ends, if there is one and it allows the access. `maps` is
/// `/proc/self/maps`. Fails before Linux 6.11.
pub fn query_mapping(maps: &File, address: u64, writable: bool) -> io::Result<Option<u64>> {
    const PROCMAP_QUERY: c_long = 0xc068_6611;
    const READABLE: u64 = 1;
    const WRITABLE: u64 = 2;

    #[repr(C)]
    #[derive(Default)]
    struct Query {
        size: u64,
        needed: u64,
        address: u64,
        start: u64,
        end: u64,
        rest: [u64; 8],
    }
    let mut query = Query {
        size: size_of::<Query>() as u64,
        needed: READABLE | if writable { WRITABLE } else { 0 },
        address,
        ..Query::default()
    };
    let fd = c_long::from(maps.as_raw_fd());
    // SAFETY: `Query` has the layout of `struct procmap_query`, and names no buffer.
    if unsafe { syscall(SYS_IOCTL, fd, PROCMAP_QUERY, &raw mut query) } == 0 {
        return Ok(Some(query.end));
    }
    match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::NotFound => Ok(None),
        error => Err(error),
    }
}

/// `mmap` by system call: an allocator may call our hook at a time when `dlsym` cannot be used.
///
/// # Safety
/// As for `mmap`.
pub unsafe fn map(
    address: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    let [protection, flags, fd] = [protection, flags, fd].map(c_long::from);
    // SAFETY: the caller's.
    unsafe { syscall(SYS_MMAP, address, len, protection, flags, fd, offset) as *mut c_void }
}

/// Sleeps while `word` holds `expected`, for at most `timeout`. May return early.
pub fn futex_wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    let timespec = [timeout.as_secs() as i64, timeout.subsec_nanos().into()];
    let expected = c_long::from(expected);
    // SAFETY: both pointers are valid for the length of the call.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), FUTEX_WAIT, expected, &timespec) };
}

pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the pointer is valid, and the kernel only uses it as a name.
    unsafe { syscall(SYS_FUTEX, word.as_ptr(), FUTEX_WAKE, c_long::from(i32::MAX)) };
}

/// Locks or unlocks one byte of a file without waiting, and says whether that worked. The kernel
/// unlocks it when the process ends, however it ends.
pub fn lock_byte(file: &File, byte: usize, locked: bool) -> bool {
    let lock = FileLock {
        kind: if locked { F_WRLCK } else { F_UNLCK },
        whence: 0,
        start: byte as i64,
        len: 1,
        pid: 0,
    };
    // SAFETY: `FileLock` has the layout of `struct flock`.
    unsafe { fcntl(file.as_raw_fd(), F_OFD_SETLK, &lock) == 0 }
}

fn own(fd: c_int) -> io::Result<OwnedFd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: every caller passes a descriptor that the kernel has just made.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn duplicate(fd: c_int) -> io::Result<File> {
    // SAFETY: duplicating changes nothing, and a bad number is an error.
    own(unsafe { fcntl(fd, F_DUPFD_CLOEXEC, 3) }).map(File::from)
}

pub fn memory_file(len: usize) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let fd = unsafe { memfd_create(c"rawlane-sim".as_ptr(), MFD_CLOEXEC) };
    let file = File::from(own(fd)?);
    file.set_len(len as u64)?;
    Ok(file)
}

/// Two connected sockets that keep message boundaries.
pub fn message_pair() -> io::Result<(File, File)> {
    let mut fds = [-1; 2];
    // SAFETY: `fds` has room for two descriptors. On failure they stay negative.
    unsafe { socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.as_mut_ptr()) };
    Ok((own(fds[0])?.into(), own(fds[1])?.into()))
}

pub fn try_send(socket: &File, message: &[u8]) -> bool {
    let (fd, flags) = (socket.as_raw_fd(), MSG_DONTWAIT | MSG_NOSIGNAL);
    // SAFETY: the pointer and length are those of a slice.
    unsafe { send(fd, message.as_ptr().cast(), message.len(), flags) > 0 }
}

/// Returns the length of the next message, if one waits. With `peek` it stays there.
pub fn try_receive(socket: &File, buffer: &mut [u8], peek: bool) -> Option<usize> {
    let flags = MSG_DONTWAIT | if peek { MSG_PEEK } else { 0 };
    let fd = socket.as_raw_fd();
    // SAFETY: the pointer and length are those of a slice.
    let len = unsafe { recv(fd, buffer.as_mut_ptr().cast(), buffer.len(), flags) };
    (len > 0).then_some(len as usize)
}

/// Runs `action` with every signal blocked, so that a thread it starts never takes one.
pub fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let mut before: SignalSet = [0; 16];
    // SAFETY: `SignalSet` has the size of `sigset_t`.
    unsafe { pthread_sigmask(SIG_SETMASK, &[!0; 16], &mut before) };
    let result = action();
    // SAFETY: as above.
    unsafe { pthread_sigmask(SIG_SETMASK, &before, ptr::null_mut()) };
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_agree_with_libc() {
        macro_rules! same {
            ($($name:ident)*) => { $(assert_eq!($name, libc::$name as _, stringify!($name));)* };
        }
        macro_rules! same_errno {
            ($($name:ident)*) => { $(assert_eq!($name, Errno(libc::$name));)* };
        }
        same_errno!(EPERM EIO EBADF ENOMEM EFAULT EBUSY EEXIST ENODEV EINVAL EMFILE ENOSPC ENOSYS);
        same_errno!(EPROTONOSUPPORT EOPNOTSUPP EREMOTEIO);
        same!(F_OFD_SETLK F_DUPFD_CLOEXEC AF_UNIX SOCK_SEQPACKET SOCK_CLOEXEC MSG_PEEK);
        same!(MSG_DONTWAIT MSG_NOSIGNAL MFD_CLOEXEC SIG_SETMASK MAP_SHARED);
        same!(CLOCK_REALTIME);
        assert_eq!(SYS_IOCTL, libc::SYS_ioctl);
        same!(F_WRLCK F_UNLCK FUTEX_WAIT FUTEX_WAKE);
        assert_eq!([SYS_MMAP, SYS_FUTEX], [libc::SYS_mmap, libc::SYS_futex]);
        assert_eq!(SC_PAGESIZE, libc::_SC_PAGESIZE);
        assert_eq!(PROT_READ_WRITE, libc::PROT_READ | libc::PROT_WRITE);
        assert_eq!(size_of::<FileLock>(), size_of::<libc::flock>());
        assert_eq!(size_of::<SignalSet>(), size_of::<libc::sigset_t>());
    }
}
