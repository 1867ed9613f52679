//! Which frames a queue is to get.

use std::net::SocketAddr;

use super::Link;
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::{host, wire};

/// What a frame must have. `None` takes anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Rule {
    pub destination_mac: Option<[u8; 6]>,
    pub vlan: Option<u16>,
    pub ether_type: Option<u16>,
    /// An unspecified address stands for any of its family.
    pub udp: Option<Endpoint>,
    /// Whether the kernel, and other rules, still get the frames.
    pub is_copy: bool,
}

impl Rule {
    pub(crate) fn udp(endpoint: Endpoint, vlan: Option<u16>) -> Self {
        Self {
            udp: Some(endpoint),
            vlan,
            ..Self::default()
        }
    }

    /// Whether a datagram is one that the rule asks for.
    pub(crate) fn takes(&self, source: SocketAddr, destination: SocketAddr) -> bool {
        self.udp.is_none_or(|endpoint| {
            let wanted = endpoint.address();
            destination.port() == wanted.port()
                && (wanted.ip().is_unspecified() || destination.ip() == wanted.ip())
                && endpoint.sender().is_none_or(|sender| sender == source.ip())
        })
    }

    /// Whether both take some of the same UDP packets, without being the same. A card gives such a
    /// packet to only one of them.
    pub(crate) fn competes_with(&self, other: &Self) -> bool {
        fn meet<T: PartialEq>(ours: Option<T>, theirs: Option<T>) -> bool {
            ours.zip(theirs).is_none_or(|(ours, theirs)| ours == theirs)
        }
        let (Some(ours), Some(theirs)) = (self.udp, other.udp) else {
            return false;
        };
        self != other
            && !(self.is_copy || other.is_copy)
            && ours.address() == theirs.address()
            && meet(ours.sender(), theirs.sender())
            && meet(self.vlan, other.vlan)
    }

    pub(crate) fn is_ipv6(&self) -> bool {
        self.udp.is_some_and(|udp| udp.address().is_ipv6())
    }

    /// Adds what follows from the interface and the UDP address.
    pub(crate) fn on(self, link: &Link) -> Result<Self> {
        if let Some(udp) = self.udp.filter(|_| !link.interface.is_any()) {
            // The rule could never match a broadcast, or another host's address.
            host::receiving_interface(udp.address().ip(), Some(link.interface()))?;
        }
        let implied_mac = self.udp.map(|udp| match udp.address().ip() {
            group if group.is_multicast() => wire::multicast_mac(group),
            _ => link.mac(),
        });
        Ok(Self {
            destination_mac: self.destination_mac.or(implied_mac),
            vlan: link.vlan(self.vlan)?,
            ..self
        })
    }
}
