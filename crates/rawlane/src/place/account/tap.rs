//! Showing packets to the user as whole frames: each as it comes, or those that fit nowhere.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use crate::place::packet::Envelope;
use crate::queue::{Addresses, Origin};
use crate::wire::{Address, Framing, UdpHeader, ethernet, multicast_mac};

const MADE_UP_TTL: u8 = 64;

/// A packet as [`tap`](crate::ReceiverBuilder::tap) and
/// [`on_unplaced`](crate::ReceiverBuilder::on_unplaced) see it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Tapped<'a> {
    /// The Ethernet frame. Where the back end has none, its headers are made up from the addresses.
    pub frame: &'a [u8],
    /// The frame's length before any snap length cut it.
    pub len: usize,
    /// Nanoseconds since 1970.
    pub time: u64,
    /// 0 on the main leg, and from 1 on the backups in the order in which they were given.
    pub leg: usize,
}

/// A packet as [`on_control`](crate::ReceiverBuilder::on_control) sees it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ControlPacket<'a> {
    /// The whole UDP payload, or all that follows the EtherType.
    pub payload: &'a [u8],
    /// When it came, in nanoseconds since 1970, or 0 if that is not known.
    pub time: u64,
    /// 0 on the main leg.
    pub leg: usize,
}

pub(crate) struct ControlHook(pub Box<dyn FnMut(ControlPacket<'_>) + Send>);

impl fmt::Debug for ControlHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlHook").finish_non_exhaustive()
    }
}

pub(crate) type TapHook = Box<dyn FnMut(Tapped<'_>) -> bool + Send>;

pub(in crate::place) struct Tap {
    hook: TapHook,
    made_up: Vec<u8>,
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").finish_non_exhaustive()
    }
}

impl Tap {
    pub(in crate::place) fn new(hook: TapHook) -> Self {
        let made_up = Vec::with_capacity(1 << 17);
        Self { hook, made_up }
    }

    /// Whether the user had room for it.
    pub(in crate::place) fn show(
        &mut self,
        datagram: &[u8],
        origin: Origin<'_>,
        envelope: &Envelope,
    ) -> bool {
        let frame = match origin {
            Origin::Frame(frame) | Origin::RawFrame(frame) => frame,
            Origin::Addresses {
                sender,
                destination: Address::Ethernet { ether_type, mac },
            } => {
                let tag = envelope.tag.map(u16::from);
                self.made_up.resize(Framing::raw(tag.is_some()).len(), 0);
                let macs = [mac, sender.mac().unwrap_or_default()];
                ethernet::write(&mut self.made_up, macs, tag, ether_type);
                self.made_up.extend_from_slice(datagram);
                &self.made_up
            }
            Origin::Addresses {
                sender,
                destination: Address::Udp(destination),
            } => {
                let header = UdpHeader {
                    source_mac: [0; 6],
                    destination_mac: match destination.ip() {
                        group if group.is_multicast() => multicast_mac(group),
                        _ => [0; 6],
                    },
                    vlan: None,
                    source: sender.udp().unwrap_or(Address::NO_UDP),
                    destination,
                    ttl: MADE_UP_TTL,
                    dscp: 0,
                };
                let len = datagram.len() + envelope.missing;
                self.made_up.resize(header.framing().len(), 0);
                header.write(&mut self.made_up, len as u16);
                header.finish_checksums(&mut self.made_up, [datagram]);
                self.made_up.extend_from_slice(datagram);
                &self.made_up
            }
        };
        (self.hook)(Tapped {
            frame,
            len: frame.len() + envelope.missing,
            time: envelope.time,
            leg: envelope.leg.into(),
        })
    }
}

/// Takes the packets that fit nowhere.
#[derive(Debug)]
pub(in crate::place) struct Aside {
    tap: Tap,
    /// For packets whose addresses are not known, as where a socket writes payloads in place.
    addresses: Addresses,
}

impl Aside {
    pub(in crate::place) fn new(hook: TapHook, destination: Option<Address>) -> Self {
        let nobody = match destination {
            Some(Address::Udp(SocketAddr::V6(_))) => (Ipv6Addr::UNSPECIFIED, 0).into(),
            _ => Address::NO_UDP,
        };
        let addresses = (nobody.into(), destination.unwrap_or(nobody.into()));
        let tap = Tap::new(hook);
        Self { tap, addresses }
    }

    pub(super) fn keep(&mut self, datagram: &[u8], envelope: &Envelope) {
        let (sender, destination) = self.addresses;
        let of_ends = envelope.ends.map(|ends| {
            let destination = ends.destination.unwrap_or(destination);
            (ends.sender.unwrap_or(sender), destination)
        });
        let (sender, destination) = envelope.addresses.or(of_ends).unwrap_or(self.addresses);
        let origin = Origin::Addresses {
            sender,
            destination,
        };
        self.tap.show(datagram, origin, envelope);
    }
}
