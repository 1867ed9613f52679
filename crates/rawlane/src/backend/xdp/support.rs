//! Whether XDP would work on an interface, and how, found out without touching it.

use std::io;

use socket2::{Domain, Socket, Type};

use super::filter;
use super::socket::{self, Memory};
use crate::error::{Error, Result};
use crate::host::{self, Interface, Interfaces, XdpFeatures};
use crate::queue::XdpMode;

/// Some drivers cut longer frames up, though a chunk would hold them.
pub(crate) const SINGLE_BUFFER_LEN: usize = 3072;

// From linux/netdev.h.
const REDIRECT: u64 = 1 << 1;
const ZERO_COPY: u64 = 1 << 3;
const MULTI_BUFFER: u64 = 1 << 5;

/// What the `xdp` back end can expect of a port's driver. Only opening the port tells for sure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct XdpSupport {
    /// The best that the driver claims at the port's MTU. Kernels before Linux 6.3 do not tell.
    pub mode: Option<XdpMode>,
    /// Whether the driver is known to take a filter without interrupting other traffic. Those of
    /// real cards rebuild their queues for it, and most take the carrier down meanwhile.
    pub attaches_quietly: bool,
    /// virtio_net drops the jumbo frames that come into buffers from before the filter, and
    /// tells no socket of it.
    pub loses_first_frames: bool,
    /// The receive queues, each of which gets a socket.
    pub queues: usize,
}

impl XdpSupport {
    /// Checks that this process could receive through XDP on `port`. It attaches nothing.
    ///
    /// # Errors
    ///
    /// Why it could not, and the fix.
    pub(crate) fn probe(port: &Interface) -> Result<Self> {
        check_sending(port)?;
        let support = Self::of(port);
        filter::check(support.queues)?;
        match port.has_xdp_program {
            true => Err(taken(port)),
            false => Ok(support),
        }
    }

    pub(crate) fn of(port: &Interface) -> Self {
        let driver = host::driver_name(port).unwrap_or_default();
        let loses_first_frames = driver == "virtio_net" && has_jumbo_frames(port);
        let claimed = host::xdp_features(port).map(|all| best_mode(all, has_jumbo_frames(port)));
        Self {
            mode: loses_first_frames.then_some(XdpMode::Generic).or(claimed),
            attaches_quietly: driver == "veth",
            loses_first_frames,
            queues: host::receive_queues(port),
        }
    }
}

fn best_mode(features: XdpFeatures, has_jumbo_frames: bool) -> XdpMode {
    let has = |action: u64| features.actions & action != 0;
    if !has(REDIRECT) || has_jumbo_frames && !has(MULTI_BUFFER) {
        XdpMode::Generic
    } else if has(ZERO_COPY) && (!has_jumbo_frames || features.zero_copy_segments > 1) {
        XdpMode::ZeroCopy
    } else {
        XdpMode::Copy
    }
}

/// Whether a frame may come in several buffers.
pub(super) fn has_jumbo_frames(port: &Interface) -> bool {
    port.max_frame_len() > SINGLE_BUFFER_LEN
}

/// Whether some VLAN interface gets its frames through `port`.
pub(crate) fn carries_vlans(port: &Interface) -> bool {
    let is_on_port = |one: &Interface| one.vlan.is_some() && one.port_name() == port.name;
    Interfaces::list().is_ok_and(|list| list.all().iter().any(is_on_port))
}

/// For a port on which tags matter.
pub(crate) fn check_tags_are_kept(port: &Interface) -> Result<()> {
    if !host::strips_vlan_tags(port) {
        return Ok(());
    }
    Err(Error::unavailable(format!(
        "{} removes VLAN tags before XDP sees them, so the filter takes every VLAN's packets for \
         untagged ones; turn that off with `sudo ethtool -K {} rxvlan off`",
        port.name,
        host::quoted(&port.name)
    )))
}

/// Sending needs no filter.
pub(crate) fn check_sending(port: &Interface) -> Result<()> {
    let name = &port.name;
    if !port.is_ethernet {
        return Err(Error::unavailable(format!(
            "XDP needs an Ethernet interface, which {name} is not; use --backend socket"
        )));
    }
    let socket = new_socket().map_err(|cause| match cause.raw_os_error() {
        Some(libc::EAFNOSUPPORT) => Error::unavailable(
            "this kernel has no AF_XDP (CONFIG_XDP_SOCKETS); use --backend socket",
        )
        .with_errno_of(&cause),
        _ => refusal("open an AF_XDP socket", cause),
    })?;
    if has_jumbo_frames(port) && !knows_multi_buffer(&socket) {
        return Err(Error::unavailable(format!(
            "XDP needs Linux 6.6 for {name}'s MTU of {}; lower it with \
             `sudo ip link set {} mtu 3000`, or use --backend socket",
            port.mtu,
            host::quoted(name)
        )));
    }
    Ok(())
}

/// The kernel looks at the flags before it finds that no interface has the index 0.
fn knows_multi_buffer(socket: &Socket) -> bool {
    let flags = libc::XDP_USE_SG;
    let refusal = socket::bind(socket, 0, 0, Memory::Own { flags }).err();
    refusal.and_then(|cause| cause.raw_os_error()) != Some(libc::EINVAL)
}

pub(super) fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)
        .inspect(|socket| crate::host::keep_from_children(socket))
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
        return Error::unavailable(format!("cannot {action}: {cause}; use --backend socket"))
            .with_errno_of(&cause);
    }
    Error::unavailable(format!(
        "this process may not {action}; run it as root, outside any user namespace, or after `sudo \
         setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep {}`",
        host::this_program()
    ))
    .with_errno_of(&cause)
}

pub(super) fn locked_memory_advice() -> String {
    format!(
        "all of this user's programs may lock only {} KiB; raise that with `ulimit -l unlimited` or \
         `memlock` in /etc/security/limits.conf",
        crate::memory::locked_memory_limit().unwrap_or(0) >> 10
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No card that a test can make has a zero-copy mode. These are Linux 6.12's claims.
    #[test]
    fn jumbo_frames_cost_most_drivers_their_best_mode() {
        use XdpMode::{Copy, Generic, ZeroCopy};
        for (driver, actions, zero_copy_segments, modes) in [
            ("ice", 0x6f, 8, [ZeroCopy, ZeroCopy]),
            ("mlx5", 0x6f, 1, [ZeroCopy, Copy]),
            ("ixgbe", 0x0b, 1, [ZeroCopy, Generic]),
            ("veth", 0x23, 0, [Copy, Copy]),
            ("vmxnet3", 0x07, 0, [Copy, Generic]),
            ("e1000e", 0, 0, [Generic, Generic]),
        ] {
            let features = XdpFeatures {
                actions,
                zero_copy_segments,
            };
            let found = [false, true].map(|has_jumbo_frames| best_mode(features, has_jumbo_frames));
            assert_eq!(found, modes, "{driver}");
        }
    }
}
