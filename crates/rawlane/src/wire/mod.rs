//! Ethernet, VLAN, IP, UDP and tunnels' headers. Pure: no I/O, no allocation, and no input panics.

mod address;
mod checksum;
pub(crate) mod ethernet;
mod framing;
mod header;
pub(crate) mod ip;
pub mod pcapng;
#[cfg(test)]
mod tests;
pub(crate) mod tunnel;
mod udp;

pub use address::Address;
pub(crate) use address::{parse_ether_type, parse_mac};
pub(crate) use framing::{Framing, PlainUdp};
pub(crate) use header::{UdpHeader, multicast_mac};
pub(crate) use udp::{Checksum, Udp};

/// The longest UDP payload: 16 bits of length, less the UDP header.
pub(crate) const MAX_DATAGRAM: usize = 65_527;

/// Why a frame yields no UDP datagram.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// It carries another protocol.
    NotUdp,
    /// It carries one IP fragment of a UDP datagram.
    Fragment,
    /// Its headers contradict each other, or promise more bytes than there are.
    Malformed,
}

/// Finds the whole UDP datagram in an Ethernet frame. Checksums are not looked at.
pub(crate) fn parse_ethernet(frame: &[u8]) -> Result<Udp<'_>, Flaw> {
    let (ether_type, packet) = ethernet::parse(frame)?;
    let packet = ip::Packet::parse(ether_type, packet)?;
    if packet.fragment.is_some() {
        return Err(Flaw::Fragment);
    }
    if packet.is_cut() {
        return Err(Flaw::Malformed);
    }
    Udp::parse(&packet)
}

/// Splits a fixed-size header from what follows it.
fn split_header<const N: usize>(bytes: &[u8]) -> Result<(&[u8; N], &[u8]), Flaw> {
    bytes.split_first_chunk().ok_or(Flaw::Malformed)
}

/// The `N` bytes at a constant offset of a fixed-size header.
#[inline(always)]
fn field<const N: usize, const LEN: usize>(header: &[u8; LEN], offset: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&header[offset..offset + N]);
    field
}

fn be16<const LEN: usize>(header: &[u8; LEN], offset: usize) -> u16 {
    u16::from_be_bytes(field(header, offset))
}
