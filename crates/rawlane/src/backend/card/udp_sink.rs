//! Where a sender's datagrams go, and the headers that take them there.

use std::net::SocketAddr;
use std::sync::Arc;

use socket2::Socket;

use crate::host::{self, Route};
use crate::wire::{Framing, UdpHeader};
use crate::{Device, Error, Result};

/// With IPv6 and a tag.
pub(crate) const MAX_UDP_HEADERS_LEN: usize = Framing {
    ipv6: true,
    tagged: true,
}
.len();

/// The choices that go into a datagram's headers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct UdpOptions {
    pub ttl: Option<u8>,
    pub vlan: Option<u16>,
    pub software_checksums: bool,
}

impl UdpOptions {
    pub(crate) fn offloads_checksums(&self, device: &Device) -> bool {
        device.context.abilities.offloads_checksums && !self.software_checksums
    }
}

#[derive(Debug, Clone)]
pub(crate) struct UdpSink {
    pub header: UdpHeader,
    pub framing: Framing,
    /// The headers of an empty datagram.
    template: [u8; MAX_UDP_HEADERS_LEN],
    /// Holds the source port.
    port: Arc<Socket>,
}

impl UdpSink {
    /// Finds the next hop's Ethernet address. It shares the source port of any of `earlier` that has
    /// the same source address.
    pub(crate) fn new(
        device: &Device,
        route: &Route,
        destination: SocketAddr,
        options: UdpOptions,
        earlier: &[Self],
    ) -> Result<Self> {
        if destination.port() == 0 {
            return Err(Error::invalid(format!(
                "cannot send to port 0 of {}; name the receiver's port",
                destination.ip()
            )));
        }
        let (port, source) = match earlier
            .iter()
            .find(|sink| sink.header.source.ip() == route.source)
        {
            Some(sink) => (Arc::clone(&sink.port), sink.header.source),
            None => host::reserve_source_port(route).map(|(port, source)| (port.into(), source))?,
        };
        let header = UdpHeader {
            vlan: device.vlan(options.vlan)?,
            source_mac: device.mac(),
            destination_mac: route.destination_mac()?,
            source,
            destination,
            // As with a socket.
            ttl: (options.ttl).unwrap_or(if destination.ip().is_multicast() {
                1
            } else {
                64
            }),
        };
        let mut template = [0; MAX_UDP_HEADERS_LEN];
        header.write(&mut template, 0);
        Ok(Self {
            framing: header.framing(),
            header,
            template,
            port,
        })
    }

    /// Writes the headers of a payload that fits the MTU, without checksums. It may use all of
    /// `slot`'s first [`MAX_UDP_HEADERS_LEN`] bytes.
    #[inline]
    pub(crate) fn write(&self, slot: &mut [u8], payload_len: usize) {
        slot[..MAX_UDP_HEADERS_LEN].copy_from_slice(&self.template);
        self.framing.set_payload_len(slot, payload_len as u16);
    }
}
