//! Showing each packet to the user as it comes, as a whole frame.

use std::fmt;

use crate::place::packet::Envelope;
use crate::queue::Origin;
use crate::wire::{UdpHeader, multicast_mac};

const MADE_UP_TTL: u8 = 64;

/// A packet as [`tap`](crate::ReceiverBuilder::tap) sees it.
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
