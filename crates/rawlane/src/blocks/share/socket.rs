//! The socket behind a name, and who may be at its other end.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::error::{Error, Result};
use crate::host::keep_from_children;

/// Between tries of what failed for want of descriptors or memory.
pub(super) const RETRY: Duration = Duration::from_millis(10);
const MAX_NAME_LEN: usize = 64;
const ROOT: u32 = 0;
const READ_LEN: usize = 16 << 10;
const FILES_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

fn address(name: &str) -> Result<SocketAddr> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !(1..=MAX_NAME_LEN).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(Error::invalid(format!(
            "{name:?} cannot name shared blocks; use 1 to {MAX_NAME_LEN} letters, digits, dots, \
             dashes and underscores"
        )));
    }
    SocketAddr::from_abstract_name(format!("rawlane/{name}"))
        .map_err(|cause| Error::io(format_args!("use the name {name}"), cause))
}

pub(super) fn claim(name: &str) -> Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address(name)?).inspect(|new| keep_from_children(new));
    let ready = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    ready.map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => Error::unavailable(format!(
            "a running receiver already shares its blocks as {name:?}; choose another name, or end \
             it: `ss -xlp src @rawlane/{name}` shows its process"
        ))
        .with_errno_of(&cause),
        _ => Error::io(format_args!("share blocks as {name}"), cause),
    })
}

/// Only to one's own user or root: the other end says which memory to read.
pub(super) fn connect(name: &str) -> Result<UnixStream> {
    let failure = |cause: io::Error| {
        match cause.kind() {
        io::ErrorKind::ConnectionRefused => Error::unavailable(format!(
            "no receiver shares its blocks as {name:?}; start one with --share {name:?} first, in this \
             network namespace"
        )).with_errno_of(&cause),
        _ => Error::io(format_args!("attach to {name}"), cause),
    }
    };
    let socket = UnixStream::connect_addr(&address(name)?).map_err(failure)?;
    keep_from_children(&socket);
    match user_of(&socket).map_err(failure)? {
        user if user == ROOT || user == this_user() => Ok(socket),
        user => Err(Error::unavailable(format!(
            "{name} is shared by user {user}; run the consumer as that user"
        ))),
    }
}

/// Why the process at the other end may not read our blocks, if it may not.
pub(super) fn objection(socket: &UnixStream) -> Option<String> {
    let (ours, theirs) = (this_user(), user_of(socket).ok());
    let sudoer = || std::env::var("SUDO_UID").ok()?.parse().ok();
    let is_admitted =
        theirs == Some(ours) || (ours == ROOT && theirs.is_some() && theirs == sudoer());
    (!is_admitted).then(|| format!("it is shared by user {ours}; run the consumer as that user"))
}

fn this_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn user_of(socket: &UnixStream) -> io::Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(socket)?.uid.as_raw())
}

/// Sends some of the bytes, and the files with them. It raises no SIGPIPE.
pub(super) fn send(socket: &UnixStream, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); FILES_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let bytes = [IoSlice::new(bytes)];
    let send = || rustix::net::sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(send)?)
}

/// Appends what has come, without waiting. `false` once the other end is gone.
pub(super) fn receive(socket: &UnixStream, bytes: &mut Vec<u8>, files: &mut Vec<OwnedFd>) -> bool {
    let mut space = [MaybeUninit::uninit(); FILES_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut read = [0; READ_LEN];
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    match rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut read)],
        &mut control,
        flags,
    ) {
        Ok(received) => {
            bytes.extend_from_slice(&read[..received.bytes]);
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = message {
                    files.extend(passed);
                }
            }
            received.bytes > 0
        }
        Err(Errno::AGAIN | Errno::INTR) => true,
        Err(Errno::CONNRESET) => false,
        // A failure on this side says nothing of the other, which may still be reading its blocks.
        Err(_) => {
            std::thread::sleep(RETRY);
            true
        }
    }
}
