//! Where a sender's datagrams go, and the headers that take them there.

use std::net::SocketAddr;
use std::sync::Arc;

use socket2::Socket;

use crate::backend::socket;
use crate::error::{Error, Result};
use crate::host::{self, Route};
use crate::io::Adapter;
use crate::memory::CACHE_LINE;
use crate::queue::{Backend, Span, TxQueue};
use crate::wire::{Framing, UdpHeader};

/// With IPv6 and a tag.
pub(crate) const MAX_UDP_HEADERS_LEN: usize = Framing {
    ipv6: true,
    tagged: true,
    is_raw: false,
}
.len();

/// The choices that go into a datagram's headers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct UdpOptions {
    pub ttl: Option<u8>,
    pub vlan: Option<u16>,
    pub vlan_priority: u8,
    pub software_checksums: bool,
    pub dscp: u8,
    pub source_port: Option<u16>,
}

impl UdpOptions {
    pub(crate) fn offloads_checksums(&self, device: &Adapter) -> bool {
        device.backend() == Backend::Socket
            || device.computes_checksums() && !self.software_checksums
    }

    pub(crate) fn check(&self, device: &Adapter) -> Result<()> {
        match device.backend() {
            Backend::Socket => socket::check_vlan(device, self.vlan),
            _ => device.vlan(self.vlan).map(drop),
        }
    }

    /// The headers of datagrams to `destination`. Those for a socket never have a tag.
    pub(crate) fn framing(&self, device: &Adapter, destination: SocketAddr) -> Result<Framing> {
        Ok(Framing {
            ipv6: destination.is_ipv6(),
            tagged: self.tag(device)?.is_some(),
            is_raw: false,
        })
    }

    fn tag(&self, device: &Adapter) -> Result<Option<u16>> {
        self.check(device)?;
        match device.backend() {
            Backend::Socket if self.vlan_priority > 0 => Err(Error::unavailable(
                "a UDP socket cannot set a VLAN's priority; leave out --vlan-priority and map it \
                 with the interface's egress-qos-map, or use --backend xdp",
            )),
            Backend::Socket => Ok(None),
            _ => self.raw_tag(device),
        }
    }

    /// The priority and the id, for frames whose headers we write.
    pub(crate) fn raw_tag(&self, device: &Adapter) -> Result<Option<u16>> {
        match (device.vlan(self.vlan)?, self.vlan_priority) {
            (None, 1..) => Err(Error::invalid(
                "only a VLAN tag has a priority; give --vlan too",
            )),
            (id, priority) => Ok(id.map(|id| u16::from(priority) << 13 | id)),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct UdpSink {
    pub header: UdpHeader,
    pub framing: Framing,
    /// The headers of an empty datagram.
    template: [u8; MAX_UDP_HEADERS_LEN],
    /// Holds the source port, unless the queue is a socket.
    port: Option<Arc<Socket>>,
}

impl UdpSink {
    /// Finds the next hop's Ethernet address. It shares the source port of any of `earlier` that has
    /// the same source address.
    pub(crate) fn new(
        device: &Adapter,
        queue: &dyn TxQueue,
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
        if route.is_local && device.backend() == Backend::Xdp {
            return Err(Error::unavailable(format!(
                "{} is this host, which does not get the frames that it sends through XDP; use \
                 --backend socket",
                destination.ip()
            )));
        }
        let known = (earlier.iter()).find(|sink| sink.header.source.ip() == route.source);
        let (port, source) = match (queue.source_port(destination.is_ipv6()), known) {
            (Some(port), _) => (
                None,
                SocketAddr::new(route.source, options.source_port.unwrap_or(port?)),
            ),
            (None, Some(sink)) => (sink.port.clone(), sink.header.source),
            (None, None) => {
                let (port, source) = host::reserve_source_port(route, options.source_port)?;
                (Some(port.into()), source)
            }
        };
        let header = UdpHeader {
            vlan: options.tag(device)?,
            source_mac: device.mac(),
            // A socket has no use for it, but would lose its packets in silence without one.
            destination_mac: match port.is_some() || route.interface.has_neighbours {
                true => route.destination_mac()?,
                false => [0; 6],
            },
            source,
            destination,
            dscp: options.dscp,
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

    /// Likewise into just the bytes that the headers take.
    #[inline]
    pub(crate) fn write_exactly(&self, headers: &mut [u8], payload_len: usize) {
        headers.copy_from_slice(&self.template[..headers.len()]);
        self.framing.set_payload_len(headers, payload_len as u16);
    }

    /// Likewise for each payload, in slots that are `stride` bytes apart and never held a checksum.
    #[inline(never)]
    pub(crate) fn write_all(&self, slots: &mut [u8], stride: usize, payloads: &[Span]) {
        // Only the longest headers' checksum lies past the first cache line, and that stays 0.
        const { assert!(MAX_UDP_HEADERS_LEN - 2 == CACHE_LINE) };
        let fields = self.framing.length_fields();
        for (slot, payload) in slots.chunks_exact_mut(stride).zip(payloads) {
            let slot = &mut slot[..CACHE_LINE];
            slot.copy_from_slice(&self.template[..CACHE_LINE]);
            for (offset, counted) in fields {
                let len = (payload.len as u16).wrapping_add(counted);
                slot[offset..offset + 2].copy_from_slice(&len.to_be_bytes());
            }
        }
    }
}
