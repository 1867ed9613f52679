//! Flow rules: the fields of a frame laid out as one key, and a value and mask over that key.

use std::ops::Range;

use super::hash::{Hash, Hasher};
use super::{Address, Label};
use crate::packet::{Headers, MACS_LEN, be32, ipv4, ipv6};

pub const KEY_LEN: usize = 64;
pub type Key = [u8; KEY_LEN];

/// Where each field lies in a key, in network byte order.
pub mod field {
    use super::Range;

    /// Destination, then source.
    pub const MACS: Range<usize> = 0..12;
    /// The type after any VLAN tag.
    pub const ETHERTYPE: Range<usize> = 12..14;
    pub const VLAN: Range<usize> = 14..16;
    /// Source, then destination.
    pub const IPV4_ADDRESSES: Range<usize> = 16..24;
    pub const IPV6_ADDRESSES: Range<usize> = 16..48;
    pub const FLOW_LABEL: Range<usize> = 48..52;
    pub const SOURCE_PORT: Range<usize> = 52..54;
    pub const DESTINATION_PORT: Range<usize> = 54..56;
    pub const PROTOCOL: Range<usize> = 56..57;
    pub const TRAFFIC_CLASS: Range<usize> = 57..58;
    pub const HOP_LIMIT: Range<usize> = 58..59;
    pub const IP_VERSION: Range<usize> = 59..60;
    pub const HAS_VLAN: Range<usize> = 60..61;
}

pub fn key_of(frame: &[u8]) -> Key {
    let mut key = [0; KEY_LEN];
    let mut set = |field: Range<usize>, bytes: &[u8]| key[field].copy_from_slice(bytes);
    let headers = Headers::parse(frame);
    if let Some(macs) = frame.get(..MACS_LEN) {
        set(field::MACS, macs);
    }
    set(field::ETHERTYPE, &headers.ethertype.to_be_bytes());
    if let Some(tag) = headers.vlan {
        set(field::HAS_VLAN, &[1]);
        set(field::VLAN, &tag.to_be_bytes());
    }
    if let Some(ip) = headers.ip {
        let header = &frame[ip.header.clone()];
        set(field::PROTOCOL, &[ip.protocol]);
        if ip.v6 {
            let first_word = be32(header, 0);
            set(field::IP_VERSION, &[6]);
            set(field::IPV6_ADDRESSES, ip.addresses(frame));
            set(field::TRAFFIC_CLASS, &[(first_word >> 20) as u8]);
            set(field::FLOW_LABEL, &(first_word & 0xf_ffff).to_be_bytes());
            set(field::HOP_LIMIT, &[header[ipv6::HOP_LIMIT]]);
        } else {
            set(field::IP_VERSION, &[4]);
            set(field::IPV4_ADDRESSES, ip.addresses(frame));
            set(field::TRAFFIC_CLASS, &[header[ipv4::TOS]]);
            set(field::HOP_LIMIT, &[header[ipv4::TTL]]);
        }
        if ip.has_ports {
            let ports = &frame[ip.header.end..];
            set(field::SOURCE_PORT, &ports[..2]);
            set(field::DESTINATION_PORT, &ports[2..4]);
        }
    }
    key
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub(super) value: Key,
    pub(super) mask: Key,
}

impl Pattern {
    pub const ANY: Self = Self {
        value: [0; KEY_LEN],
        mask: [0; KEY_LEN],
    };

    /// Narrows the pattern. Returns false if that contradicts what it asks already.
    #[must_use]
    pub fn require(&mut self, field: Range<usize>, value: &[u8], mask: &[u8]) -> bool {
        let mut consistent = true;
        for (at, (value, mask)) in field.zip(value.iter().zip(mask)) {
            consistent &= (self.value[at] ^ value) & self.mask[at] & mask == 0;
            self.value[at] |= value & mask;
            self.mask[at] |= mask;
        }
        consistent
    }

    pub fn multicast() -> Self {
        let mut pattern = Self::ANY;
        (pattern.value[0], pattern.mask[0]) = (1, 1);
        pattern
    }

    pub(super) fn matches(&self, key: &Key) -> bool {
        let difference = |at: usize| (key[at] & self.mask[at]) ^ self.value[at];
        (0..KEY_LEN).fold(0, |any, at| any | difference(at)) == 0
    }
}

/// What a program asks for in `ibv_create_flow`.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub pattern: Pattern,
    /// The table that the rule is in. Lower ones see a frame first.
    pub level: u8,
    pub tag: u32,
}

impl Flow {
    pub const PRIORITIES: u16 = 16;
    /// The level of default flows, which get what neither another flow nor the kernel takes.
    pub const LEFTOVERS: u8 = 101;
    /// The level of sniffers, which get a copy of all that the port sends and receives.
    pub const SNIFFER: u8 = 102;

    /// As in the kernel, each priority has a table for rules that let the frame go on, then one for
    /// rules that keep it. Multicast rules that keep it come last, whatever their priority.
    pub fn level(priority: u16, traps: bool, multicast: bool) -> u8 {
        let priority = if traps && multicast {
            Self::PRIORITIES
        } else {
            priority
        };
        priority as u8 * 2 + u8::from(traps)
    }

    pub(super) fn traps(&self) -> bool {
        self.level & 1 != 0
    }

    /// Whether the two are one entry of one table, which then delivers to both.
    pub fn merges_with(&self, other: &Self) -> bool {
        self.level == other.level && self.pattern == other.pattern
    }
}

/// A flow, and the queues that it feeds.
#[derive(Clone, Debug)]
pub struct Rule {
    pub flow: Flow,
    /// Unique, and higher for later rules.
    pub id: u32,
    pub context: u32,
    /// A power of two of them, among which the hash chooses.
    pub inboxes: Vec<Address>,
    pub hasher: Option<Hasher>,
    /// Whether the queue takes its own context's frames.
    pub loopback: Loopback,
    /// Its slot, if it counts its frames there. Adding a rule fills the number in.
    pub counted_in: Option<usize>,
}

impl Rule {
    /// Where a frame that matches goes.
    pub(super) fn hop(&self, frame: &[u8]) -> (Address, Label) {
        let hash = (self.hasher.as_ref()).map_or_else(Hash::default, |hasher| hasher.hash(frame));
        let inbox = self.inboxes[hash.value as usize & (self.inboxes.len() - 1)];
        (
            inbox,
            Label {
                tag: self.flow.tag,
                hash,
            },
        )
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Loopback {
    pub unicast: bool,
    pub multicast: bool,
}
