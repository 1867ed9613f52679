//! The test frames. They are built here, and not by the library that they test.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, bail};

pub const MIN_FRAME_LEN: usize = 60;
/// Offsets in an untagged IPv4 frame.
pub const IP_CHECKSUM: usize = 24;
pub const UDP_CHECKSUM: usize = 40;
const UDP: u8 = 17;
const TIME_TO_LIVE: u8 = 1;
/// These ranges are set aside for benchmarks (RFC 2544, RFC 5180).
pub const IPV4: [Ipv4Addr; 2] = [Ipv4Addr::new(198, 18, 0, 1), Ipv4Addr::new(198, 19, 0, 1)];
const IPV6: [Ipv6Addr; 2] = [
    Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1),
    Ipv6Addr::new(0x2001, 2, 0, 1, 0, 0, 0, 1),
];

/// Set aside for tests (RFC 5771).
pub const GROUP: Ipv4Addr = Ipv4Addr::new(233, 252, 0, 99);
const GROUP_MAC: [u8; 6] = [1, 0, 0x5e, 0x7c, 0, 99];

/// UDP between the ports of the test.
#[derive(Clone, Copy)]
pub struct Flow {
    /// The receiving port's, and then the sending port's.
    pub macs: [[u8; 6]; 2],
    /// [`GROUP`] or any address of one family, and a port.
    pub to: SocketAddr,
    pub source_port: u16,
    /// With a priority tag, which names no VLAN.
    pub is_tagged: bool,
}

impl Flow {
    /// A frame of `len` bytes, with a [`datagram`].
    pub fn frame(&self, number: usize, len: usize) -> Vec<u8> {
        let headers_len = self.frame_of(&[]).len();
        self.frame_of(&datagram(number, len - headers_len))
    }

    pub fn frame_of(&self, datagram: &[u8]) -> Vec<u8> {
        let udp_len = 8 + datagram.len() as u16;
        let (mut macs, mut ipv4) = (self.macs, IPV4);
        if self.to.ip().is_multicast() {
            (macs[0], ipv4[1]) = (GROUP_MAC, GROUP);
        }
        let mut frame = macs.concat();
        if self.is_tagged {
            frame.extend([0x81, 0, 0, 0]);
        }
        let addresses = if self.to.is_ipv6() {
            frame.extend([0x86, 0xdd, 0x60, 0, 0, 0]);
            frame.extend(udp_len.to_be_bytes());
            frame.extend([UDP, TIME_TO_LIVE]);
            IPV6.map(|address| address.octets()).concat()
        } else {
            let [high, low] = (20 + udp_len).to_be_bytes();
            let start = [0x45, 0, high, low, 0, 0, 0x40, 0, TIME_TO_LIVE, UDP];
            let addresses = ipv4.map(|address| address.octets()).concat();
            frame.extend([0x08, 0]);
            frame.extend(start);
            frame.extend(checksum(&[&start, &addresses]).to_be_bytes());
            addresses
        };
        let udp = [self.source_port, self.to.port(), udp_len].map(u16::to_be_bytes);
        let [high, low] = udp_len.to_be_bytes();
        let pseudo_header = [0, UDP, high, low];
        let sum = checksum(&[&addresses, &pseudo_header, udp.as_flattened(), datagram]);
        frame.extend(addresses);
        frame.extend(udp.as_flattened());
        // 0 would mean that there is none.
        frame.extend(if sum == 0 { u16::MAX } else { sum }.to_be_bytes());
        frame.extend(datagram);
        frame
    }
}

/// The Internet checksum. Only the last part may have an odd length.
fn checksum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
    let mut sum: u32 = words.map(word).map(u32::from).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

/// Its number in 8 bytes, and then bytes that differ for every number.
pub fn datagram(number: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes[..8].copy_from_slice(&(number as u64).to_be_bytes());
    bytes
}

/// Both ends of the range, every length near the lower one, and a scatter of the rest.
pub fn mixed_len(number: usize, shortest: usize, longest: usize) -> usize {
    match number % 4 {
        _ if number % 64 == 1 => longest,
        1 => fastrand::Rng::with_seed(number as u64).usize(shortest..=longest),
        _ => longest.min(shortest + number / 4 % 200),
    }
}

/// `what` names the bytes, for the message.
pub fn compare(what: impl Fn() -> String, got: &[u8], due: &[u8]) -> Result<()> {
    if got.len() != due.len() {
        bail!("{} has {} bytes, not {}", what(), got.len(), due.len());
    }
    match got.iter().zip(due).position(|(got, due)| got != due) {
        Some(at) => bail!(
            "byte {at} of {} is {:#04x}, not {:#04x}",
            what(),
            got[at],
            due[at]
        ),
        None => Ok(()),
    }
}
