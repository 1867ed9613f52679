//! Sending frames as they are through a packet socket, many to a call.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use socket2::Socket;

use crate::error::Result;
use crate::host::PacketSocket;
use crate::queue::{Link, SendSpec, Sge};

/// To a call.
const FRAMES: usize = 64;

pub(crate) struct RawOutlet {
    pub socket: Socket,
    vectors: Vec<libc::iovec>,
    headers: Vec<libc::mmsghdr>,
}

// SAFETY: the pointers in the vectors and headers are set anew for each call.
unsafe impl Send for RawOutlet {}

impl RawOutlet {
    pub(crate) fn new(device: &Link, spec: &SendSpec) -> Result<Self> {
        Ok(Self {
            socket: PacketSocket::new(&device.interface)?.sending()?,
            vectors: Vec::with_capacity(FRAMES * spec.pieces),
            headers: Vec::with_capacity(FRAMES),
        })
    }

    /// Sends frames until the socket is full, and adds their number to `sent`. An error is that of
    /// the next one.
    ///
    /// # Safety
    /// Their pieces can be read.
    #[inline(never)]
    pub(crate) unsafe fn offer<'a>(
        &mut self,
        mut frames: impl ExactSizeIterator<Item = &'a [Sge]> + Clone,
        sent: &mut u64,
    ) -> io::Result<()> {
        while frames.len() > 0 {
            self.gather(frames.clone().take(FRAMES));
            let (fd, flags) = (self.socket.as_raw_fd(), libc::MSG_DONTWAIT as _);
            let (headers, count) = (self.headers.as_mut_ptr(), self.headers.len() as _);
            // SAFETY: the kernel writes only the headers, and the caller vouches for the frames.
            if let taken @ 1.. = unsafe { libc::sendmmsg(fd, headers, count, flags) } {
                *sent += taken as u64;
                frames.nth(taken as usize - 1);
                continue;
            }
            let cause = io::Error::last_os_error();
            match cause.raw_os_error() {
                Some(libc::EAGAIN | libc::ENOBUFS) => break,
                Some(libc::EINTR) => {}
                _ => return Err(cause),
            }
        }
        Ok(())
    }

    fn gather<'a>(&mut self, frames: impl Iterator<Item = &'a [Sge]> + Clone) {
        self.vectors.clear();
        self.headers.clear();
        (self.vectors).extend(frames.clone().flatten().map(|piece| libc::iovec {
            iov_base: ptr::with_exposed_provenance_mut(piece.address as usize),
            iov_len: piece.len as usize,
        }));
        let mut first = self.vectors.as_mut_ptr();
        self.headers.extend(frames.map(|frame| {
            // SAFETY: it is numbers and pointers, for which zero is a value.
            let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (first, frame.len() as _);
            first = first.wrapping_add(frame.len());
            header
        }));
    }
}
