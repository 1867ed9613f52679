//! One destination of a stream, and the network headers that take its packets there.

use std::net::SocketAddr;

use super::{UdpOptions, UdpSink};
use crate::error::Result;
use crate::host::Route;
use crate::io::Adapter;
use crate::queue::TxQueue;
use crate::wire::{Framing, UdpHeader, ethernet};

pub(crate) enum Target {
    Udp(SocketAddr, Route),
    Ethernet { mac: [u8; 6], ether_type: u16 },
}

pub(super) enum Sink {
    Udp(UdpSink),
    Ethernet([u8; Framing::raw(true).len()]),
}

impl Sink {
    /// One for each target.
    pub(super) fn all(
        device: &Adapter,
        queue: &dyn TxQueue,
        targets: &[Target],
        options: UdpOptions,
    ) -> Result<Vec<Self>> {
        let (mut udp, mut raw) = (Vec::new(), Vec::new());
        for target in targets {
            match *target {
                Target::Udp(address, ref route) => {
                    udp.push(UdpSink::new(device, queue, route, address, options, &udp)?);
                }
                Target::Ethernet { mac, ether_type } => {
                    let (mut header, tag) =
                        ([0; Framing::raw(true).len()], options.raw_tag(device)?);
                    ethernet::write(&mut header, [mac, device.mac()], tag, ether_type);
                    raw.push(Self::Ethernet(header));
                }
            }
        }
        Ok(udp.into_iter().map(Self::Udp).chain(raw).collect())
    }

    #[inline]
    pub(super) fn udp_header(&self) -> Option<&UdpHeader> {
        match self {
            Self::Udp(sink) => Some(&sink.header),
            Self::Ethernet(_) => None,
        }
    }

    /// Fills `headers`, but for any checksums.
    #[inline]
    pub(super) fn write(&self, headers: &mut [u8], payload_len: usize) {
        match self {
            Self::Udp(sink) => sink.write_exactly(headers, payload_len),
            Self::Ethernet(header) => headers.copy_from_slice(&header[..headers.len()]),
        }
    }
}
