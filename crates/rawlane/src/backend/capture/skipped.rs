//! The frames of a capture that yield no datagram, counted by their kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::link;
use crate::wire::{Flaw, ethernet};

/// Tunnels in tunnels.
pub(super) const MAX_DEPTH: usize = 4;
const MAX_LISTED: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Skip {
    LinkType(u16),
    EtherType(u16),
    IpProtocol(u8),
    NotIp,
    TooDeep,
    TooLong,
    Malformed,
}

impl From<Flaw> for Skip {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::NotUdp => Self::NotIp,
            Flaw::Fragment | Flaw::Malformed => Self::Malformed,
        }
    }
}

fn network_protocol(ether_type: u16) -> Option<&'static str> {
    Some(match ether_type {
        ..ethernet::LEAST_TYPE => "LLC",
        ethernet::IPV4 | ethernet::IPV6 => "IP",
        ethernet::ARP => "ARP",
        0x22ea | 0x88f5 | 0x88f6 => "MRP",
        0x8808 => "flow control",
        0x8809 => "LACP or SyncE",
        0x8847 | 0x8848 => "MPLS without IP",
        0x8863 | 0x8864 => "PPPoE",
        0x888e => "802.1X",
        0x88cc => "LLDP",
        0x88e5 => "MACsec",
        0x88f7 => "PTP",
        _ => return None,
    })
}

/// Whether frames of this type are a stream only for someone who names it.
pub(super) fn runs_a_network(ether_type: u16) -> bool {
    network_protocol(ether_type).is_some()
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::EtherType(number) => match network_protocol(number) {
                Some(name) => name,
                None => return write!(f, "EtherType {number:#06x}"),
            },
            Self::IpProtocol(1 | 58) => "ICMP",
            Self::IpProtocol(2) => "IGMP",
            Self::IpProtocol(6) => "TCP",
            Self::IpProtocol(47) => "GRE of another kind",
            Self::IpProtocol(50 | 51) => "IPsec",
            Self::IpProtocol(number) => return write!(f, "IP protocol {number}"),
            Self::LinkType(number) => return write!(f, "link type {number}"),
            Self::NotIp => "not IP",
            Self::TooDeep => return write!(f, "more than {MAX_DEPTH} tunnels deep"),
            Self::TooLong => "longer than any datagram",
            Self::Malformed => "damaged",
        })
    }
}

#[derive(Default)]
pub(super) struct Skipped(BTreeMap<Skip, u64>);

impl Skipped {
    pub fn count(&mut self, skip: Skip) {
        *self.0.entry(skip).or_default() += 1;
    }

    /// The sum of some kinds, and the commonest of them in words.
    fn list(&self, is_listed: fn(Skip) -> bool) -> Option<(u64, String)> {
        let mut kinds: Vec<_> = self
            .0
            .iter()
            .filter(|(skip, _)| is_listed(**skip))
            .collect();
        kinds.sort_by_key(|&(_, &frames)| Reverse(frames));
        let listed = kinds.iter().take(MAX_LISTED);
        let listed = listed.map(|(skip, frames)| format!("{skip} ({frames})"));
        let others = (kinds.len() > MAX_LISTED).then(|| "and others".into());
        let list = listed.chain(others).collect::<Vec<_>>().join(", ");
        (!kinds.is_empty()).then(|| (kinds.iter().map(|(_, frames)| **frames).sum(), list))
    }

    pub fn of_unknown_links(&self) -> Option<String> {
        let (frames, list) = self.list(|skip| matches!(skip, Skip::LinkType(_)))?;
        Some(format!(
            "{frames} of the capture's packets are left out because their link is not supported: \
             {list}; {} are",
            link::SUPPORTED
        ))
    }

    pub fn warnings(&self) -> Vec<String> {
        let damaged = self.0.get(&Skip::Malformed).map(|frames| {
            format!(
                "{frames} of the capture's packets are left out because their headers are damaged \
                 or cut by the snap length"
            )
        });
        let others = self.list(|skip| !matches!(skip, Skip::LinkType(_) | Skip::Malformed));
        let others = others.map(|(frames, list)| {
            format!(
                "{frames} of the capture's packets are passed over, as they show no UDP: {list}"
            )
        });
        let all = [damaged, self.of_unknown_links(), others];
        all.into_iter().flatten().collect()
    }
}
