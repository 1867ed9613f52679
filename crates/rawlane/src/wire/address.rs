//! Where a packet comes from or goes to, over UDP or in raw Ethernet.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result};

/// The sender or the destination of a packet.
///
/// It parses from, and prints as, `192.0.2.1:5000`, `02:00:00:00:00:01` or `0xAEFE/02:00:00:00:00:01`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    /// An IP address and a port.
    Udp(SocketAddr),
    /// One end of a raw Ethernet frame.
    Ethernet {
        /// The frame's, in a destination. It is 0 in a sender.
        ether_type: u16,
        /// The Ethernet address.
        mac: [u8; 6],
    },
}

impl Address {
    /// What a call that gives only UDP addresses has for a raw Ethernet frame.
    pub(crate) const NO_UDP: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

    /// The IP address and the port, unless it is of raw Ethernet.
    #[inline]
    pub fn udp(self) -> Option<SocketAddr> {
        match self {
            Self::Udp(address) => Some(address),
            Self::Ethernet { .. } => None,
        }
    }

    /// The Ethernet address, unless it is of UDP.
    pub fn mac(self) -> Option<[u8; 6]> {
        match self {
            Self::Udp(_) => None,
            Self::Ethernet { mac, .. } => Some(mac),
        }
    }

    pub(crate) fn of_mac(mac: [u8; 6]) -> Self {
        Self::Ethernet { ether_type: 0, mac }
    }
}

impl From<SocketAddr> for Address {
    #[inline]
    fn from(address: SocketAddr) -> Self {
        Self::Udp(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |mac: &[u8; 6]| mac.map(|byte| format!("{byte:02x}")).join(":");
        match self {
            Self::Udp(address) => address.fmt(f),
            Self::Ethernet { ether_type: 0, mac } => f.pad(&text(mac)),
            Self::Ethernet { ether_type, mac } => {
                f.pad(&format!("{ether_type:#06X}/{}", text(mac)))
            }
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let ethernet = || {
            let (ether_type, mac) = text.split_once('/').unwrap_or(("0x0", text));
            let (ether_type, mac) = parse_ether_type(ether_type).zip(parse_mac(mac))?;
            Some(Self::Ethernet { ether_type, mac })
        };
        let address = text.parse().map(Self::Udp).ok().or_else(ethernet);
        address.ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is no address; write ADDR:PORT, or a MAC address such as 02:00:00:00:00:01"
            ))
        })
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

fn is_hexadecimal(digits: &str) -> bool {
    digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Six bytes with colons or hyphens between them.
pub(crate) fn parse_mac(text: &str) -> Option<[u8; 6]> {
    let byte = |digits: &str| {
        (digits.len() == 2 && is_hexadecimal(digits))
            .then(|| u8::from_str_radix(digits, 16).ok())?
    };
    let bytes: Option<Vec<u8>> = text.split([':', '-']).map(byte).collect();
    bytes?.try_into().ok()
}

/// In hexadecimal, after `0x`.
pub(crate) fn parse_ether_type(text: &str) -> Option<u16> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"))?;
    is_hexadecimal(digits).then(|| u16::from_str_radix(digits, 16).ok())?
}
