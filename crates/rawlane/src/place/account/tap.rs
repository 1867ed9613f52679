//! Showing packets to the user as whole frames: each as it comes, or those that fit nowhere.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::place::packet::Envelope;
use crate::queue::Origin;
use crate::wire::{UdpHeader, multicast_mac};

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
    /// 1 on the backup leg, else 0.
    pub leg: usize,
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
            Origin::Frame(frame) => frame,
            Origin::Addresses {
                sender,
                destination,
            } => {
                let header = UdpHeader {
                    source_mac: [0; 6],
                    destination_mac: match destination.ip() {
                        group if group.is_multicast() => multicast_mac(group),
                        _ => [0; 6],
                    },
                    vlan: None,
                    source: sender,
                    destination,
                    ttl: MADE_UP_TTL,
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
    addresses: (SocketAddr, SocketAddr),
}

impl Aside {
    pub(in crate::place) fn new(hook: TapHook, destination: Option<SocketAddr>) -> Self {
        let nobody = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let addresses = match destination.unwrap_or(nobody) {
            own @ SocketAddr::V4(_) => (nobody, own),
            own @ SocketAddr::V6(_) => ((Ipv6Addr::UNSPECIFIED, 0).into(), own),
        };
        let tap = Tap::new(hook);
        Self { tap, addresses }
    }

    pub(super) fn keep(&mut self, datagram: &[u8], envelope: &Envelope) {
        let (sender, destination) = envelope.addresses.unwrap_or(self.addresses);
        let origin = Origin::Addresses {
            sender,
            destination,
        };
        self.tap.show(datagram, origin, envelope);
    }
}
