//! Whether XDP would work on an interface, found out without touching it.

use std::io;

use socket2::{Domain, Socket, Type};

use crate::backend::bpf::{Assembler, Kind, Program};
use crate::error::{Error, Result};
use crate::host::{self, Interface};

/// What a program returns to leave a frame to the kernel.
pub(super) const PASS: i32 = 2;

// From linux/netdev.h.
const REDIRECT: u64 = 1 << 1;
const ZERO_COPY: u64 = 1 << 3;
const MULTI_BUFFER: u64 = 1 << 5;

/// What the `xdp` back end would get from an interface's driver.
///
/// Kernels before Linux 6.3 do not tell, and the options are then `None`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct XdpSupport {
    /// Whether the driver runs the filter itself. If not, the kernel does, which gains little.
    pub native: Option<bool>,
    /// Whether the card writes to our memory. If not, the kernel copies each frame.
    pub zero_copy: Option<bool>,
    /// Whether the driver takes frames that are longer than a page.
    pub multi_buffer: Option<bool>,
    /// The receive queues, each of which gets a socket.
    pub queues: usize,
}

impl XdpSupport {
    /// Checks that this process could receive through XDP on `interface`. It attaches nothing.
    ///
    /// # Errors
    ///
    /// Why it could not, and the fix.
    pub(crate) fn probe(interface: &str) -> Result<Self> {
        let port = host::interface(host::interface(interface)?.port_name())?;
        check_sending(&port)?;
        check_filters()?;
        if port.has_xdp_program {
            return Err(taken(&port));
        }
        Ok(Self::of(&port))
    }

    pub(crate) fn of(port: &Interface) -> Self {
        let features = host::xdp_features(port);
        let has = |feature: u64| features.map(|features| features & feature != 0);
        Self {
            native: has(REDIRECT),
            zero_copy: has(ZERO_COPY),
            multi_buffer: has(MULTI_BUFFER),
            queues: host::receive_queues(port),
        }
    }
}

/// Sending needs no filter.
pub(crate) fn check_sending(interface: &Interface) -> Result<()> {
    check_link(interface).and_then(|()| check_sockets())
}

fn check_link(port: &Interface) -> Result<()> {
    if port.is_ethernet {
        return Ok(());
    }
    Err(Error::unavailable(format!(
        "XDP needs an Ethernet interface, which {} is not; use --backend socket",
        port.name
    )))
}

pub(super) fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)
        .inspect(|socket| crate::host::keep_from_children(socket))
}

fn check_sockets() -> Result<()> {
    new_socket()
        .map(drop)
        .map_err(|cause| match cause.raw_os_error() {
            Some(libc::EAFNOSUPPORT) => Error::unavailable(
                "this kernel has no AF_XDP (CONFIG_XDP_SOCKETS); use --backend socket",
            ),
            _ => refusal("open an AF_XDP socket", cause),
        })
}

/// Loads a program, and attaches it nowhere.
pub(super) fn check_filters() -> Result<()> {
    let mut code = Assembler::default();
    code.finish_with(PASS);
    let loaded = Program::load(Kind::Xdp, code);
    (loaded.map(drop)).map_err(|cause| refusal("load an XDP filter", cause))
}

pub(super) fn taken(port: &Interface) -> Error {
    Error::unavailable(format!(
        "another program uses XDP on {0}, and only one can; stop it (`ip link show {0}` names its \
         filter), or use --backend socket",
        port.name
    ))
}

/// `action` completes the sentence "cannot …".
pub(super) fn refusal(action: &str, cause: io::Error) -> Error {
    if cause.raw_os_error() != Some(libc::EPERM) {
        return Error::unavailable(format!("cannot {action}: {cause}; use --backend socket"));
    }
    Error::unavailable(format!(
        "this process may not {action}; run it as root, outside any user namespace, or after `sudo \
         setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep {}`",
        host::this_program()
    ))
}
