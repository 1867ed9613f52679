//! The streams of a capture, counted so that a message can list them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::wire::Address;

const MAX_COUNTED: usize = 65_536;
const MAX_LISTED: usize = 32;

#[derive(Default)]
pub(super) struct Census {
    packets: BTreeMap<Address, u64>,
    /// Packets to destinations that found the table full.
    uncounted: u64,
}

impl Census {
    pub fn count(&mut self, destination: Address, packets: u64) {
        if self.packets.len() < MAX_COUNTED || self.packets.contains_key(&destination) {
            *self.packets.entry(destination).or_default() += packets;
        } else {
            self.uncounted += packets;
        }
    }

    /// Keeps only the streams of this EtherType if there are any, or else those of UDP if there are.
    pub fn prefer(&mut self, wanted: Option<u16>) {
        let rank = |address: &Address| match *address {
            Address::Ethernet { ether_type, .. } if Some(ether_type) == wanted => 0,
            Address::Udp(_) => 1,
            Address::Ethernet { .. } => 2,
        };
        let best = self.packets.keys().map(rank).min();
        self.packets
            .retain(|address, _| Some(rank(address)) == best);
    }

    pub fn has_ethernet(&self) -> bool {
        self.packets.keys().any(|address| address.udp().is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn first(&self) -> Option<Address> {
        self.packets.keys().next().copied()
    }

    pub fn has_several(&self) -> bool {
        self.packets.len() > 1
    }

    /// A line for each stream, the busiest first, with the `flag` that chooses it. Every line
    /// starts with a line break.
    pub fn list(&self, flag: &str) -> String {
        let mut streams: Vec<_> = self.packets.iter().collect();
        streams.sort_by_key(|&(_, &packets)| Reverse(packets));
        let (listed, others) = streams.split_at(streams.len().min(MAX_LISTED));
        let mut list = String::new();
        for &(destination, &packets) in listed {
            let plural = if packets == 1 { "" } else { "s" };
            list += &format!("\n  {flag} {destination:<21}  {packets} packet{plural}");
        }
        let unlisted = self.uncounted + others.iter().map(|&(_, packets)| packets).sum::<u64>();
        if unlisted > 0 {
            list += &format!("\n  and {unlisted} more to other destinations");
        }
        list
    }
}
