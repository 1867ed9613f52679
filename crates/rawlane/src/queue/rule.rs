//! Which frames a queue is to get.

use super::Link;
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::wire::Address;
use crate::{host, wire};

/// What a frame must have. `None` takes anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Rule {
    pub destination_mac: Option<[u8; 6]>,
    pub vlan: Option<u16>,
    pub ether_type: Option<u16>,
    /// An unspecified address stands for any of its family.
    pub udp: Option<Endpoint>,
    /// Where the packets come from. Only a card can ask for it.
    pub sender: Option<Address>,
    /// Whether the kernel, and other rules, still get the frames.
    pub is_copy: bool,
    /// Whether a copy of every frame also has those that the port sends.
    pub takes_sent: bool,
}

impl Rule {
    /// For the packets of a stream's address.
    pub(crate) fn of(endpoint: Endpoint, vlan: Option<u16>) -> Self {
        Self {
            udp: (!endpoint.is_ethernet()).then_some(endpoint),
            ether_type: endpoint.ether_type(),
            destination_mac: endpoint.mac(),
            is_copy: endpoint.is_every_frame(),
            takes_sent: endpoint.is_every_frame(),
            vlan,
            ..Self::default()
        }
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

    pub(crate) fn endpoints(rules: &[Self]) -> Vec<Endpoint> {
        rules.iter().filter_map(|rule| rule.udp).collect()
    }

    /// Adds what follows from the interface and the UDP address.
    pub(crate) fn on(self, link: &Link) -> Result<Self> {
        Ok(Self::all_on(&[self], link)?[0])
    }

    pub(super) fn all_on(rules: &[Self], link: &Link) -> Result<Vec<Self>> {
        let addresses = Self::endpoints(rules);
        if !addresses.is_empty() && !link.interface.is_any() {
            // A rule could never match a broadcast, or another host's address.
            let addresses = addresses.iter().map(|udp| udp.address().ip());
            host::receiving_interfaces(addresses, Some(link.interface()))?;
        }
        rules.iter().map(|rule| rule.completed(link)).collect()
    }

    fn completed(self, link: &Link) -> Result<Self> {
        let implied_mac = self.udp.map(|udp| match udp.address().ip() {
            group if group.is_multicast() => wire::multicast_mac(group),
            _ => link.mac(),
        });
        let vlan = link.vlan(self.vlan)?;
        Ok(Self {
            destination_mac: self.destination_mac.or(implied_mac),
            // A card's rule for both directions can ask nothing of a frame.
            takes_sent: self.takes_sent && vlan.is_none(),
            vlan,
            ..self
        })
    }
}
