//! What an interface's driver can do.

use std::io::Read;

use netlink_packet_core::{NlasIterator, parse_u16, parse_u32, parse_u64};
use socket2::{Domain, Protocol, Socket, Type};

use super::{Interface, ffi};

// From linux/ethtool.h.
const GET_DRIVER: u32 = 0x03;
const GET_FLAGS: u32 = 0x25;
const STRIPS_TAGS: u32 = 1 << 8;
const GET_GRO: u32 = 0x2b;
const GET_CHANNELS: u32 = 0x3c;

// From linux/genetlink.h and linux/netdev.h, as a command, its argument and its answer.
const CONTROLLER: u16 = 0x10;
const GET_FAMILY: (u8, u16, u16) = (3, 2, 1);
const GET_XDP_FEATURES: (u8, u16, u16) = (1, 1, 3);
const GET_ZERO_COPY_SEGMENTS: (u8, u16, u16) = (1, 1, 4);
/// Netlink's own, and generic netlink's.
const HEADERS_LEN: usize = 20;

/// As in `mlx5_core` or `veth`.
pub(crate) fn driver_name(interface: &Interface) -> Option<String> {
    let words = ffi::ethtool(&interface.name, GET_DRIVER).ok()?;
    let bytes = words.into_iter().flat_map(u32::to_ne_bytes);
    Some(
        bytes
            .take_while(|&byte| byte != 0)
            .map(char::from)
            .collect(),
    )
}

/// Whether received frames lose their VLAN tag to the card.
pub(crate) fn strips_vlan_tags(interface: &Interface) -> bool {
    ffi::ethtool(&interface.name, GET_FLAGS).is_ok_and(|[flags, ..]| flags & STRIPS_TAGS != 0)
}

/// Whether the kernel merges runs of received packets.
pub(crate) fn has_gro(interface: &Interface) -> bool {
    ffi::ethtool(&interface.name, GET_GRO).is_ok_and(|[is_on, ..]| is_on != 0)
}

/// How many receive queues are in use.
pub(crate) fn receive_queues(interface: &Interface) -> usize {
    let channels = ffi::ethtool(&interface.name, GET_CHANNELS).ok();
    let in_use = channels.map(|[.., receive, _, _, combined]| (receive + combined) as usize);
    (in_use.filter(|&count| count > 0)).unwrap_or(interface.receive_queues.max(1))
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct XdpFeatures {
    /// The `NETDEV_XDP_ACT_` bits.
    pub actions: u64,
    /// How many buffers a frame may have in zero-copy mode.
    pub zero_copy_segments: u32,
}

/// What the driver claims, which kernels tell from Linux 6.3 on.
pub(crate) fn xdp_features(interface: &Interface) -> Option<XdpFeatures> {
    let family = parse_u16(&ask(CONTROLLER, GET_FAMILY, b"netdev\0")?).ok()?;
    let index = interface.index.to_ne_bytes();
    let segments = ask(family, GET_ZERO_COPY_SEGMENTS, &index);
    Some(XdpFeatures {
        actions: parse_u64(&ask(family, GET_XDP_FEATURES, &index)?).ok()?,
        zero_copy_segments: segments
            .and_then(|value| parse_u32(&value).ok())
            .unwrap_or(1),
    })
}

/// One question to a family of generic netlink.
fn ask(family: u16, (command, argument, wanted): (u8, u16, u16), value: &[u8]) -> Option<Vec<u8>> {
    let len = HEADERS_LEN + 4 + value.len().next_multiple_of(4);
    let mut request = [
        &(len as u32).to_ne_bytes()[..],
        &family.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[command, 1, 0, 0],
        &(4 + value.len() as u16).to_ne_bytes(),
        &argument.to_ne_bytes(),
        value,
    ]
    .concat();
    request.resize(len, 0);
    let protocol = Protocol::from(libc::NETLINK_GENERIC);
    let mut socket =
        Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, Some(protocol)).ok()?;
    socket.send(&request).ok()?;
    let mut answer = vec![0; 32 << 10];
    let len = socket.read(&mut answer).ok()?;
    // An error comes as a message of another type.
    let attributes = (answer.get(HEADERS_LEN..len)).filter(|_| answer[4..6] == request[4..6])?;
    NlasIterator::new(attributes)
        .map_while(Result::ok)
        .find(|attribute| attribute.kind() == wanted)
        .map(|attribute| attribute.value().to_vec())
}
