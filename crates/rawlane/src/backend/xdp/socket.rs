//! The system calls on an AF_XDP socket, as `linux/if_xdp.h` declares them.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::Socket;

use crate::host;
use crate::memory::Region;

/// The kernel frees a closed socket's queue in the background.
const QUEUE_RELEASE: Duration = Duration::from_secs(2);
const MEMBARRIER_GLOBAL: i32 = 1;

/// Pins `region`.
///
/// # Safety
/// The kernel may write the chunks that a fill ring has, and read those that a send ring has.
pub(super) unsafe fn register(
    socket: &Socket,
    region: &Region,
    chunk_len: usize,
) -> io::Result<()> {
    let start = region.at(0, region.len()).expose_provenance() as u64;
    let request = [
        &start.to_ne_bytes()[..],
        &(region.len() as u64).to_ne_bytes(),
        &(chunk_len as u32).to_ne_bytes(),
        &[0; 12],
    ];
    let request: [u8; 32] = request.concat().try_into().expect("struct xdp_umem_reg");
    host::set_option(socket, (libc::SOL_XDP, libc::XDP_UMEM_REG), request)
}

/// Whose memory a socket uses.
#[derive(Clone, Copy)]
pub(super) enum Memory<'a> {
    Own { flags: u16 },
    SharedWith(&'a Socket),
}

pub(super) fn bind(socket: &Socket, interface: u32, queue: usize, of: Memory) -> io::Result<()> {
    let (sxdp_flags, sxdp_shared_umem_fd) = match of {
        Memory::Own { flags } => (flags | libc::XDP_USE_NEED_WAKEUP, 0),
        Memory::SharedWith(owner) => (libc::XDP_SHARED_UMEM, owner.as_raw_fd() as u32),
    };
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags,
        sxdp_ifindex: interface,
        sxdp_queue_id: queue as u32,
        sxdp_shared_umem_fd,
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel only reads the address, whose size it is told.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Repeats `open` while it fails with one of these errors, as the last user of the queue or of the
/// locked memory may only just have ended.
pub(super) fn when_free<T>(busy: &[i32], mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match open() {
            Err(error)
                if busy.contains(&error.raw_os_error().unwrap_or(0))
                    && start.elapsed() < QUEUE_RELEASE =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            opened => return opened,
        }
    }
}

pub(super) fn is_zero_copy(socket: &Socket) -> bool {
    host::option(socket, (libc::SOL_XDP, libc::XDP_OPTIONS))
        .is_ok_and(|flags: u32| flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
}

pub(super) struct Statistics {
    /// Frames that the filter picked, and that found no room.
    pub dropped: u64,
    /// Whether the fill ring has ever been found empty.
    pub has_starved: bool,
}

pub(super) fn statistics(socket: &Socket) -> io::Result<Statistics> {
    let [no_buffer, _, _, ring_full, fill_empty, _]: [u64; 6] =
        host::option(socket, (libc::SOL_XDP, libc::XDP_STATISTICS))?;
    Ok(Statistics {
        dropped: no_buffer + ring_full,
        has_starved: fill_empty > 0,
    })
}

/// Has the kernel look at the send ring.
#[inline]
pub(super) fn start_sending(socket: &Socket) -> io::Result<()> {
    socket.send_with_flags(&[], libc::MSG_DONTWAIT).map(drop)
}

/// Has the driver look at the fill ring.
#[cold]
pub(super) fn resume_receiving(socket: &Socket) {
    // It fails only if the link is down, and then there is nothing to receive.
    let _ = socket.recv_with_flags(&mut [], libc::MSG_DONTWAIT);
}

/// Waits until no CPU is still running a program or using a socket that has been replaced.
pub(super) fn wait_for_old_filters() {
    // SAFETY: it takes no address. This command waits for a grace period of RCU.
    if unsafe { libc::syscall(libc::SYS_membarrier, MEMBARRIER_GLOBAL, 0, 0) } != 0 {
        // Kernels with `nohz_full` refuse it. A driver's poll takes microseconds.
        thread::sleep(Duration::from_millis(20));
    }
}
