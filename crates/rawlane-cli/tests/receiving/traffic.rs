//! Frames, built by another library than the one under test.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpHeaders, IpNumber, Ipv4Header, Ipv6Extensions, Ipv6FragmentHeader, Ipv6Header, PacketBuilder,
    VlanId,
};
use rawlane::Endpoint;

use crate::common::{datagram, nic};

/// How a frame differs from the usual ones of its path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Quirk {
    None,
    /// With a VLAN tag, though the receiver may name none.
    Tagged,
    /// IPv4 only: behind an IPv6 extension header, the card does not look for ports.
    Options,
    BadUdpChecksum,
    /// IPv6 has none, so there it is UDP's.
    BadIpChecksum,
    /// The first of several. The card does not look for its ports, so no UDP rule takes it.
    Fragment,
}

impl Quirk {
    pub fn is_damage(self) -> bool {
        matches!(
            self,
            Self::BadUdpChecksum | Self::BadIpChecksum | Self::Fragment
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Path {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub vlan: Option<u16>,
}

impl Path {
    pub fn new(source: &str, destination: &str) -> Self {
        Self {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
            vlan: None,
        }
    }

    pub fn unicast(port: u16) -> Self {
        Self::new("192.0.2.9:1234", &format!("192.0.2.1:{port}"))
    }

    /// Both versions of IP, with and without a tag, to groups and to this host.
    pub fn all() -> [Self; 4] {
        let vlan = Some(7);
        [
            Self::new("192.0.2.9:1234", "239.1.2.3:5000"),
            Self::new("[2001:db8::9]:1234", "[2001:db8::1]:5000"),
            Self {
                vlan,
                ..Self::unicast(5000)
            },
            Self {
                vlan,
                ..Self::new("[2001:db8::9]:1234", "[ff15::1]:5000")
            },
        ]
    }

    pub fn endpoint(self) -> Endpoint {
        self.destination.into()
    }

    /// Of this path's sender alone.
    pub fn source_specific(self) -> Endpoint {
        let sender = SocketAddr::new(self.source.ip(), 0).to_string();
        let sender = sender.strip_suffix(":0").unwrap();
        format!("udp://{sender}@{}", self.destination)
            .parse()
            .unwrap()
    }

    /// The frame of a [`datagram`].
    pub fn keyed(self, key: u64, len: usize) -> Vec<u8> {
        self.frame(&datagram(key, len), Quirk::None)
    }

    pub fn inject(self, keys: impl IntoIterator<Item = u64>, len: usize) {
        for key in keys {
            nic::inject(&self.keyed(key, len));
        }
    }

    pub fn frame(self, datagram: &[u8], quirk: Quirk) -> Vec<u8> {
        let link = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 9], self.destination_mac());
        let vlan = self.vlan.or((quirk == Quirk::Tagged).then_some(9));
        let ip = match vlan {
            Some(id) => link
                .single_vlan(VlanId::try_new(id).unwrap())
                .ip(self.ip(quirk)),
            None => link.ip(self.ip(quirk)),
        };
        let mut frame = Vec::new();
        let udp = ip.udp(self.source.port(), self.destination.port());
        udp.write(&mut frame, datagram).unwrap();
        let ip_checksum = if vlan.is_some() { 28 } else { 24 };
        match quirk {
            Quirk::BadIpChecksum if self.source.is_ipv4() => frame[ip_checksum] ^= 1,
            Quirk::BadIpChecksum | Quirk::BadUdpChecksum => *frame.last_mut().unwrap() ^= 1,
            _ => {}
        }
        frame.resize(frame.len().max(60), 0);
        frame
    }

    fn destination_mac(self) -> [u8; 6] {
        match self.destination.ip() {
            ip if !ip.is_multicast() => nic::MAC,
            IpAddr::V4(ip) => {
                let [_, b, c, d] = ip.octets();
                [1, 0, 0x5e, b & 0x7f, c, d]
            }
            IpAddr::V6(ip) => {
                let [.., a, b, c, d] = ip.octets();
                [0x33, 0x33, a, b, c, d]
            }
        }
    }

    fn ip(self, quirk: Quirk) -> IpHeaders {
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let mut ip =
                    Ipv4Header::new(0, 9, IpNumber::UDP, from.octets(), to.octets()).unwrap();
                (ip.dont_fragment, ip.more_fragments) = (false, quirk == Quirk::Fragment);
                if quirk == Quirk::Options {
                    ip.options = [1; 8].into();
                }
                IpHeaders::Ipv4(ip, Default::default())
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let ip = Ipv6Header {
                    source: from.octets(),
                    destination: to.octets(),
                    hop_limit: 9,
                    ..Default::default()
                };
                let first = Ipv6FragmentHeader::new(IpNumber::UDP, Default::default(), true, 1);
                let extensions = Ipv6Extensions {
                    fragment: (quirk == Quirk::Fragment).then_some(first),
                    ..Default::default()
                };
                IpHeaders::Ipv6(ip, extensions)
            }
            _ => panic!("{self:?} mixes IPv4 and IPv6"),
        }
    }
}

/// Each piece's array and length.
pub type Pieces = Vec<(usize, usize)>;

/// Patterns of 192 bytes: one that reorders, and one with more pieces than a scatter list holds.
pub fn patterns() -> [Pieces; 2] {
    [
        vec![(1, 50), (0, 31), (2, 1), (1, 14), (0, 96)],
        (0..48).map(|piece| (piece % 3, 4)).collect(),
    ]
}

/// The rows that a pattern makes of `bytes`, with zeros for what they lack.
pub fn deal(pieces: &[(usize, usize)], bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut rows = vec![Vec::new(); pieces.iter().map(|piece| piece.0 + 1).max().unwrap_or(0)];
    let mut bytes = bytes.iter().copied().chain(std::iter::repeat(0));
    for &(array, len) in pieces {
        rows[array].extend(bytes.by_ref().take(len));
    }
    rows
}

pub fn pcap<'a>(frames: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]
        .map(u32::to_le_bytes)
        .concat();
    for frame in frames {
        let len = frame.len() as u32;
        file.extend([0, 0, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}
