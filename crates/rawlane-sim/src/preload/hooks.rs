//! The hooks that put the device behind its path, and the symbols through which tests drive it.
//!
//! Every process under the simulator runs these, so they pass on whatever is not about the device
//! without locking or allocating. `open` and `ioctl` are variadic in C; on the supported ABIs
//! integer arguments arrive in the same registers either way.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, Once, PoisonError};
use std::{fs, process, ptr, slice};

use super::ethtool::{self, SIOCETHTOOL};
use super::ioctl::{self as verbs_ioctl, RDMA_VERBS_IOCTL};
use super::next::{fail, next};
use super::rdma_cm::{self, Refusal};
use super::runtime::Runtime;
use crate::config::HOST_INTERFACE;
use crate::device::uar;
use crate::fault::{self, Named};
use crate::memory::Dma;
use crate::sys::{self, EFAULT, EINVAL, EMFILE, ENODEV, EOPNOTSUPP, Errno};
use crate::wire::Wire;

const DEVICE_PATH: &CStr = c"/dev/infiniband/uverbs0";
const CM_PATH: &CStr = c"/dev/infiniband/rdma_cm";
/// A character device with the number that our sysfs gives, so that `fstat` needs no hook.
const STAND_IN: &CStr = c"/dev/null";
const MAP_FAILED: *mut c_void = ptr::without_provenance_mut(usize::MAX);
const MAP_ANONYMOUS: c_int = 0x20;

unsafe extern "C" {
    safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
}

static RUNTIME: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());
/// One bit for each descriptor that is an open of the device.
static OURS: Descriptors = [const { AtomicU64::new(0) }; _];
/// The same for the connection manager.
static OF_CM: Descriptors = [const { AtomicU64::new(0) }; _];
static CM_IDS: Mutex<rdma_cm::Ids> = Mutex::new(rdma_cm::Ids::new());

type Descriptors = [AtomicU64; 1024];

fn runtime() -> Option<&'static Runtime> {
    // SAFETY: the pointer is null or comes from a `&'static Runtime`.
    unsafe { RUNTIME.load(Acquire).as_ref() }
}

fn bit_of(set: &'static Descriptors, fd: c_int) -> Option<(&'static AtomicU64, u64)> {
    let fd = usize::try_from(fd).ok()?;
    Some((set.get(fd / 64)?, 1 << (fd % 64)))
}

fn runtime_behind(fd: c_int) -> Option<&'static Runtime> {
    runtime_if_in(&OURS, fd)
}

fn runtime_if_in(set: &'static Descriptors, fd: c_int) -> Option<&'static Runtime> {
    let (word, bit) = bit_of(set, fd)?;
    // A child of vfork shares our memory, but what it closes is its own.
    runtime().filter(|runtime| word.load(Relaxed) & bit != 0 && runtime.pid == process::id())
}

/// A forked child has no device thread. It forgets its parent's device, and may open its own.
extern "C" fn after_fork() {
    if let Some(runtime) = runtime() {
        RUNTIME.store(ptr::null_mut(), Release);
        OURS.iter()
            .chain(&OF_CM)
            .for_each(|word| word.store(0, Relaxed));
        // SAFETY: nothing refers to the runtime any more, and it is never dropped.
        unsafe { close(runtime.wire.lifeline().as_raw_fd()) };
    }
}

fn attach(fd: c_int, is_cm: bool) -> Result<(), Errno> {
    static STARTING: Mutex<()> = Mutex::new(());
    static FORK_HANDLER: Once = Once::new();

    let (word, bit) = bit_of(if is_cm { &OF_CM } else { &OURS }, fd).ok_or(EMFILE)?;
    let _one_at_a_time = STARTING.lock();
    let runtime = match runtime() {
        Some(runtime) => runtime,
        // SAFETY: the verbs API has the program give the device its memory on just these terms.
        None => Runtime::start(unsafe { Dma::new() }).map_err(|error| {
            sys::say(format_args!("cannot join the wire: {error}"));
            ENODEV
        })?,
    };
    RUNTIME.store(ptr::from_ref(runtime).cast_mut(), Release);
    FORK_HANDLER.call_once(|| _ = pthread_atfork(None, None, Some(after_fork)));
    if !is_cm {
        // The launcher follows the MTU too, but may not have seen a change that was made just now.
        let mtu = fs::read_to_string(format!("/sys/class/net/{HOST_INTERFACE}/mtu"));
        if let Some(mtu) = mtu.ok().and_then(|text| text.trim().parse().ok()) {
            runtime.wire.set_mtu(mtu);
        }
        runtime.with(|device| device.open(fd))?;
    }
    word.fetch_or(bit, Relaxed);
    Ok(())
}

/// # Safety
/// `path` must be null or a C string.
unsafe fn redirect(path: *const c_char) -> *const c_char {
    // SAFETY: the caller's.
    let is_device =
        !path.is_null() && [DEVICE_PATH, CM_PATH].contains(&unsafe { CStr::from_ptr(path) });
    if is_device { STAND_IN.as_ptr() } else { path }
}

macro_rules! hook_open {
    ($($name:ident)*) => {$(
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $name(asked: *const c_char, flags: c_int, mode: c_uint) -> c_int {
            type Open = unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int;
            // SAFETY: the arguments are the caller's own, under the same contract.
            unsafe {
                let path = redirect(asked);
                let fd = next!($name(path, flags, mode) as Open);
                if path != asked && fd >= 0 && let Err(errno) = attach(fd, CStr::from_ptr(asked) == CM_PATH) {
                    close(fd);
                    return fail(errno);
                }
                fd
            }
        }
    )*};
}
hook_open!(open open64 __open_2 __open64_2);

macro_rules! hook_stat {
    ($($name:ident($($version:ident: $int:ty)?))*) => {$(
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($version: $int,)? path: *const c_char, out: *mut u8) -> c_int {
            type Stat = unsafe extern "C" fn($($int,)? *const c_char, *mut u8) -> c_int;
            // SAFETY: the arguments are the caller's own, under the same contract.
            unsafe {
                let path = redirect(path);
                next!($name($($version,)? path, out) as Stat)
            }
        }
    )*};
}
// Libraries that were built against glibc before 2.33 call the last two.
hook_stat!(stat() stat64() __xstat(version: c_int) __xstat64(version: c_int));

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    if let (Some(runtime), Some((word, bit))) = (runtime_behind(fd), bit_of(&OURS, fd)) {
        word.fetch_and(!bit, Relaxed);
        runtime.with(|device| device.close(fd));
    }
    if let (Some(_), Some((word, bit))) = (runtime_if_in(&OF_CM, fd), bit_of(&OF_CM, fd)) {
        word.fetch_and(!bit, Relaxed);
    }
    // SAFETY: the argument is the caller's own, under the same contract.
    unsafe { next!(close(fd) as unsafe extern "C" fn(c_int) -> c_int) }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if request as u32 == RDMA_VERBS_IOCTL
        && let Some(runtime) = runtime_behind(fd)
    {
        // SAFETY: this request's argument is a verbs command.
        let execute = |nic: &mut _| unsafe { verbs_ioctl::execute(nic, fd, argument.cast()) };
        let result = runtime.with(|nic| execute(nic).inspect(|()| nic.count_loopback_users()));
        runtime.wire.wake_self();
        return result.map_or_else(fail, |()| 0);
    }
    if request as u32 == SIOCETHTOOL
        // SAFETY: this request's argument is an `ifreq` that points to a command.
        && let Some(result) = unsafe { ethtool::answer(argument.cast()) }
    {
        return result.map_or_else(fail, |()| 0);
    }
    type Ioctl = unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int;
    // SAFETY: the arguments are the caller's own, under the same contract.
    unsafe { next!(ioctl(fd, request, argument) as Ioctl) }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn write(fd: c_int, bytes: *const u8, len: usize) -> isize {
    let (runtime, refusal) = if let Some(runtime) = runtime_if_in(&OF_CM, fd) {
        if bytes.is_null() {
            return fail(EFAULT) as isize;
        }
        let mut ids = CM_IDS.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller passes `len` bytes.
        match ids.execute(unsafe { slice::from_raw_parts(bytes, len) }) {
            Ok(rdma_cm::Response { address, bytes }) => {
                if !bytes.is_empty() {
                    if address == 0 {
                        return fail(EFAULT) as isize;
                    }
                    // SAFETY: the command names this buffer, and the response was cut to its length.
                    unsafe { ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) };
                }
                return len as isize;
            }
            Err(refusal) => (runtime, refusal),
        }
    } else if let Some(runtime) = runtime_behind(fd) {
        let what = "a verbs command by write() rather than ioctl()";
        (runtime, Refusal::Unsupported(what.into()))
    } else {
        type Write = unsafe extern "C" fn(c_int, *const u8, usize) -> isize;
        // SAFETY: the arguments are the caller's own, under the same contract.
        return unsafe { next!(write(fd, bytes, len) as Write) };
    };
    let errno = match refusal {
        Refusal::Failed(errno) => errno,
        Refusal::Unsupported(what) => {
            runtime.with(|device| {
                device
                    .log()
                    .note(format_args!("{what} is not supported (EOPNOTSUPP)"))
            });
            EOPNOTSUPP
        }
    };
    fail(errno) as isize
}

/// The file and offset behind a page of the device. Its offset is `command << 8 | index`, in pages.
fn device_page(
    runtime: &Runtime,
    fd: c_int,
    len: usize,
    offset: i64,
) -> Result<(c_int, i64), Errno> {
    /// The commands for a regular, a write-combining and an uncached doorbell page.
    const DOORBELL_COMMANDS: [i64; 3] = [0, 2, 3];
    const CORE_CLOCK: (i64, i64) = (5, 0);
    /// The command for a thread domain's doorbell page.
    const SHARED_DOORBELLS: i64 = 6;
    const CLOCK_INFO_V1: (i64, i64) = (7, 0);
    let page_size = sys::page_size() as i64;
    // More would reach the next registers, or run past the end of the file behind the page.
    if len > page_size as usize {
        return Err(EINVAL);
    }
    let (command, index) = ((offset / page_size) >> 8, (offset / page_size) & 0xff);
    if (command, index) == CLOCK_INFO_V1 {
        return runtime.with(|device| Ok((device.context(fd)?.0.clock.file.as_raw_fd(), 0)));
    }
    if (command, index) == CORE_CLOCK {
        return runtime.with(|device| Ok((device.context(fd)?.1.ticks.file.as_raw_fd(), 0)));
    }
    let (first, count) = match command {
        SHARED_DOORBELLS => (uar::PAGES, uar::SHARED_PAGES),
        _ if DOORBELL_COMMANDS.contains(&command) => (0, uar::PAGES),
        _ => (0, 0),
    };
    if index >= count as i64 {
        let message =
            format_args!("mmap of page {index} by command {command} is not supported (EINVAL)");
        return runtime.with(|device| device.log().decline(EINVAL, message));
    }
    runtime.with(|device| {
        Ok((
            device.context(fd)?.0.uar.file.as_raw_fd(),
            (first as i64 + index) * page_size,
        ))
    })
}

macro_rules! hook_mmap {
    ($($name:ident)*) => {$(
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $name(
            address: *mut c_void,
            len: usize,
            protection: c_int,
            flags: c_int,
            fd: c_int,
            offset: i64,
        ) -> *mut c_void {
            let source = match runtime_behind(fd).filter(|_| flags & MAP_ANONYMOUS == 0) {
                Some(runtime) => device_page(runtime, fd, len, offset),
                None => Ok((fd, offset)),
            };
            match source.map_err(fail) {
                // SAFETY: the arguments are the caller's own, but for the file.
                Ok((fd, offset)) => unsafe { sys::map(address, len, protection, flags, fd, offset) },
                Err(_) => MAP_FAILED,
            }
        }
    )*};
}
hook_mmap!(mmap mmap64);

/// Does all the work that the device can do now.
#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn rawlane_sim_step() {
    if let Some(runtime) = runtime() {
        runtime.with(|device| device.settle());
    }
}

/// Lets all that the card has written to dma-bufs arrive, as a GPU's own flush does.
#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn rawlane_sim_flush() {
    if let Some(runtime) = runtime() {
        runtime.with(|device| device.flush_writes());
    }
}

/// Hands a frame to this process's flow rules, as if it had come off the wire.
///
/// # Safety
/// `frame` must point to `len` bytes.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn rawlane_sim_inject(frame: *const u8, len: usize) {
    if let Some(runtime) = runtime().filter(|_| !frame.is_null()) {
        // SAFETY: the caller's.
        runtime.with(|device| device.inject(unsafe { slice::from_raw_parts(frame, len) }));
    }
}

/// One of the summary's counts as it stands, or -1 if there is none or the device was never opened.
///
/// # Safety
/// `name` must be null or a C string.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn rawlane_sim_count(name: *const c_char) -> i64 {
    // SAFETY: the caller's.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let total = name.and_then(|name| runtime()?.wire.total_of(name.to_str().ok()?));
    total.map_or_else(|| fail(EINVAL).into(), |total| total as i64)
}

/// Raises a fault. Returns 0 once it has happened, or -1.
///
/// # Safety
/// `name` must be null or a C string.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn rawlane_sim_fault(name: *const c_char) -> c_int {
    // SAFETY: the caller's.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    match (
        name.and_then(|name| fault::parse(name.to_str().ok()?)),
        runtime(),
    ) {
        (None, _) => return fail(EINVAL),
        (Some(Named::Queue(_)), None) => return fail(ENODEV),
        (Some(Named::Queue(fault)), Some(runtime)) => runtime.with(|device| device.raise(fault)),
        (Some(Named::Discard(count)), _) => match Wire::join_simulation() {
            Ok(wire) => wire.discard_next(count),
            Err(error) => return fail(error.into()),
        },
        (Some(Named::Port(fault)), runtime) => {
            if let Err(error) = Wire::join_simulation().and_then(|wire| wire.request(fault)) {
                sys::say(format_args!("cannot raise the fault: {error}"));
                return fail(error.into());
            }
            if let Some(runtime) = runtime {
                runtime.with(|device| device.notice_port());
            }
        }
    }
    0
}
