//! The link headers that capture tools save, by their `LINKTYPE_` numbers.

use crate::wire::tunnel::{BRIDGED, Contents, by_ip_version};
use crate::wire::{Flaw, ethernet};

/// The link types that [`Link::new`] knows, for messages.
pub(super) const SUPPORTED: &str = "Ethernet, Linux cooked, raw IP and BSD loopback";

#[derive(Debug, Clone, Copy)]
pub(super) enum Link {
    Ethernet,
    /// `tcpdump -i any`: a header of `len` bytes with an EtherType in it.
    Cooked {
        len: usize,
        ether_type_at: usize,
        sender_at: usize,
    },
    RawIp,
    /// Four bytes of address family, in the byte order of either end.
    Loopback,
}

impl Link {
    pub fn new(link_type: u16) -> Option<Self> {
        Some(match link_type {
            1 => Self::Ethernet,
            113 => Self::Cooked {
                len: 16,
                ether_type_at: 14,
                sender_at: 6,
            },
            276 => Self::Cooked {
                len: 20,
                ether_type_at: 0,
                sender_at: 12,
            },
            // 12 and 14 are the systems' own numbers for raw IP, which old tools wrote to files.
            12 | 14 | 101 | 228 | 229 => Self::RawIp,
            0 | 108 => Self::Loopback,
            _ => return None,
        })
    }

    /// The MAC address in a cooked header, which has no destination. Otherwise zeros.
    pub fn sender(self, frame: &[u8]) -> [u8; 6] {
        let Self::Cooked { sender_at, .. } = self else {
            return [0; 6];
        };
        (frame.get(sender_at..).and_then(<[u8]>::first_chunk)).map_or([0; 6], |&mac| mac)
    }

    #[inline]
    pub fn contents(self, frame: &[u8]) -> Result<Contents<'_>, Flaw> {
        let split = |len| frame.split_at_checked(len).ok_or(Flaw::Malformed);
        match self {
            Self::Ethernet => Ok((BRIDGED, frame)),
            Self::Cooked {
                len, ether_type_at, ..
            } => {
                let (header, rest) = split(len)?;
                let ether_type = [header[ether_type_at], header[ether_type_at + 1]];
                ethernet::skip_tags(u16::from_be_bytes(ether_type), rest)
            }
            Self::RawIp => by_ip_version(frame),
            // Each system numbers IPv6 differently, so the packet is a better guide than the family.
            Self::Loopback => by_ip_version(split(4)?.1),
        }
    }
}
