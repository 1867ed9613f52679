//! The launcher's system calls, made safe to call.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_ulong};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{mem, ptr};

pub fn check(result: c_int) -> io::Result<c_int> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

pub fn unshare(flags: c_int) -> io::Result<()> {
    // SAFETY: takes no pointer, and no caller unshares descriptors.
    check(unsafe { libc::unshare(flags) }).map(drop)
}

pub fn enter_network(namespace: &File) -> io::Result<()> {
    // SAFETY: takes no pointer.
    check(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }).map(drop)
}

pub fn effective_ids() -> (u32, u32) {
    // SAFETY: these cannot fail.
    unsafe { (libc::geteuid(), libc::getegid()) }
}

pub fn mount(source: &Path, target: &Path, kind: &CStr, flags: c_ulong) -> io::Result<()> {
    let source = CString::new(source.as_os_str().as_bytes())?;
    let target = CString::new(target.as_os_str().as_bytes())?;
    let (source, target, kind) = (source.as_ptr(), target.as_ptr(), kind.as_ptr());
    // SAFETY: all three are C strings.
    check(unsafe { libc::mount(source, target, kind, flags, ptr::null()) }).map(drop)
}

pub fn interface_index(name: &str) -> io::Result<u32> {
    let name = CString::new(name)?;
    // SAFETY: the name is a C string.
    match unsafe { libc::if_nametoindex(name.as_ptr()) } {
        0 => Err(io::Error::last_os_error()),
        index => Ok(index),
    }
}

/// Asks about an interface in the network namespace where the socket was made.
fn ask_interface(
    socket: &impl AsRawFd,
    interface: u32,
    question: libc::Ioctl,
) -> io::Result<libc::ifreq> {
    // SAFETY: zeros are a valid request. The first call fills in the name, and the second a number.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_ifru.ifru_ifindex = interface as c_int;
        for call in [libc::SIOCGIFNAME, question] {
            check(libc::ioctl(socket.as_raw_fd(), call, &raw mut request))?;
        }
        Ok(request)
    }
}

pub fn interface_flags(socket: &impl AsRawFd, interface: u32) -> io::Result<c_int> {
    let answer = ask_interface(socket, interface, libc::SIOCGIFFLAGS)?;
    // SAFETY: that question fills in this member.
    Ok(unsafe { answer.ifr_ifru.ifru_flags }.into())
}

pub fn interface_mtu(socket: &impl AsRawFd, interface: u32) -> io::Result<usize> {
    let answer = ask_interface(socket, interface, libc::SIOCGIFMTU)?;
    // SAFETY: that question fills in this member.
    Ok(unsafe { answer.ifr_ifru.ifru_mtu } as usize)
}

fn prctl(option: c_int, first: c_int, second: c_int) -> io::Result<()> {
    let [first, second, zero] = [first, second, 0].map(|value| value as c_ulong);
    // SAFETY: no caller uses an option that takes a pointer.
    check(unsafe { libc::prctl(option, first, second, zero, zero) }).map(drop)
}

/// Lets these capabilities survive `exec`, though the user is not root.
pub fn bequeath(capabilities: &[c_int]) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const INHERITABLE: usize = 2;
    let mut header = [VERSION_3, 0];
    let mut sets = [[0u32; 3]; 2];
    // SAFETY: the arrays have the layout of the kernel's header and of its two data structures.
    unsafe {
        check(libc::syscall(libc::SYS_capget, &mut header, &mut sets) as c_int)?;
        sets[0][INHERITABLE] = capabilities.iter().map(|bit| 1 << bit).sum();
        check(libc::syscall(libc::SYS_capset, &mut header, &sets) as c_int)?;
    }
    (capabilities.iter())
        .try_for_each(|&bit| prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE, bit))
}

/// Sets `RLIMIT_MEMLOCK`, or comes as near as the hard limit allows.
pub fn limit_locked_memory(bytes: u64) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    // SAFETY: `limit` is valid for each call.
    unsafe {
        if libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) != 0 {
            check(libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit))?;
            limit.rlim_cur = limit.rlim_max;
            check(libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit))?;
        }
    }
    Ok(())
}

/// Runs `inside` here, and then `outside` in a child that was forked before. Says whether `outside`
/// succeeded. The process must have one thread.
pub fn with_outside_helper(
    inside: impl FnOnce() -> io::Result<()>,
    outside: impl FnOnce() -> io::Result<()>,
) -> io::Result<bool> {
    let (mut wait, mut go) = io::pipe()?;
    // SAFETY: with one thread, no lock can be held in the child.
    let child = check(unsafe { libc::fork() })?;
    if child == 0 {
        drop(go);
        let failed = wait.read_exact(&mut [0]).and_then(|()| outside()).is_err();
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(failed.into()) };
    }
    let result = inside().and_then(|()| go.write_all(&[0]));
    drop(go);
    let mut status = -1;
    // SAFETY: `status` is valid for the call.
    unsafe { libc::waitpid(child, &mut status, 0) };
    result.map(|()| status == 0)
}

/// Makes orphaned descendants our children, so that they can be found at the end.
pub fn adopt_orphans() -> io::Result<()> {
    prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0)
}

pub fn signal_process(pid: u32, signal: c_int) {
    // SAFETY: takes no pointer. A process that is gone already needs no signal.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Collects a child that has ended. It is an error if there is no child at all.
pub fn collect_child() -> io::Result<Option<(u32, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for the call.
    let pid = check(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    Ok((pid > 0).then(|| (pid as u32, ExitStatus::from_raw(status))))
}

/// Signals that are held back from this thread and those it starts, to be taken in turn.
pub struct Signals {
    held: libc::sigset_t,
    before: libc::sigset_t,
}

pub struct Signal {
    pub number: c_int,
    pub from_kernel: bool,
}

impl Signals {
    pub fn hold(numbers: &[c_int]) -> Self {
        // SAFETY: zeros are an empty set, and every pointer is to a live one.
        unsafe {
            let mut signals: Self = mem::zeroed();
            for &number in numbers {
                libc::sigaddset(&mut signals.held, number);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals.held, &mut signals.before);
            // If this were inherited as ignored, children would leave no status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            signals
        }
    }

    /// Gives the command the mask that we had, and has it killed if we are.
    pub fn prepare(&self, command: &mut Command) {
        let before = self.before;
        let in_child = move || {
            // SAFETY: the set is valid.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
            prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL, 0)
        };
        // SAFETY: the closure makes two async-signal-safe calls and allocates nothing.
        unsafe { command.pre_exec(in_child) };
    }

    pub fn next(&self, timeout: Duration) -> Option<Signal> {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: zeros are a valid `siginfo_t`, and every pointer is to a live value.
        let (number, info) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&self.held, &mut info, &timeout), info)
        };
        let from_kernel = info.si_code == libc::SI_KERNEL;
        (number > 0).then_some(Signal {
            number,
            from_kernel,
        })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // One that came after the command's end was meant for it, and must not replace its status.
        while self.next(Duration::ZERO).is_some() {}
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}
