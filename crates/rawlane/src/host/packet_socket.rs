//! Packet sockets, which receive and send whole Ethernet frames on any interface.

use std::io;

use socket2::{Domain, Socket, Type};

use super::{Interface, ffi, interface, keep_from_children, this_program};
use crate::error::{Error, Result};

pub(super) const PACKET_IGNORE_OUTGOING: i32 = 23;

/// One that is not bound yet.
pub(crate) struct PacketSocket {
    pub socket: Socket,
    /// A VLAN's parent stands for it, as only that shows the frames with their tags.
    port: Interface,
}

impl PacketSocket {
    pub(crate) fn new(on: &Interface) -> Result<Self> {
        let port = interface(on.port_name())?;
        let socket = Socket::new(Domain::PACKET, Type::RAW, None).map_err(|cause| {
            if cause.kind() != io::ErrorKind::PermissionDenied {
                return Error::io("open a packet socket", cause);
            }
            Error::unavailable(format!(
                "raw Ethernet needs the capability CAP_NET_RAW; run as root, or give it with `sudo \
                 setcap cap_net_raw+ep {}`",
                this_program()
            ))
            .with_errno_of(&cause)
        })?;
        keep_from_children(&socket);
        Ok(Self { socket, port })
    }

    /// The interface takes the frames of every destination and VLAN for as long as the socket lives.
    pub(crate) fn promiscuous(self) -> Result<Self> {
        // `struct packet_mreq`: the interface, the kind of membership and no address.
        let kind = [libc::PACKET_MR_PROMISC as u16, 0];
        let request: [u32; 4] = [self.port.index, zerocopy::transmute!(kind), 0, 0];
        let option = (libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP);
        ffi::set_option(&self.socket, option, request).map_err(|cause| self.failure(cause))?;
        Ok(self)
    }

    /// Starts it taking the frames that come, with their tags beside them, and perhaps those that go.
    pub(crate) fn receiving(self, takes_sent: bool) -> Result<Socket> {
        // Loopback would show each frame twice.
        let ignores_sent = i32::from(!takes_sent || self.port.is_loopback);
        let set = |name, value| ffi::set_option(&self.socket, (libc::SOL_PACKET, name), value);
        (set(libc::PACKET_AUXDATA, 1))
            .and_then(|()| set(PACKET_IGNORE_OUTGOING, ignores_sent))
            .and_then(|()| ffi::bind_to_frames(&self.socket, self.port.index, true))
            .map_err(|cause| self.failure(cause))?;
        Ok(self.socket)
    }

    /// It takes no frames.
    pub(crate) fn sending(self) -> Result<Socket> {
        ffi::bind_to_frames(&self.socket, self.port.index, false)
            .map_err(|cause| self.failure(cause))?;
        Ok(self.socket)
    }

    pub(crate) fn failure(&self, cause: io::Error) -> Error {
        let name = &self.port.name;
        Error::io(format_args!("set up a packet socket on {name}"), cause)
    }
}
