//! Captures, built byte by byte.

use std::io::Write;

use etherparse::PacketBuilder;
use flate2::write::GzEncoder;

pub const RAW_IP: u16 = 101;

pub fn ipv4(port: u16, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv4([192, 0, 2, 1], [239, 1, 2, 3], 9).udp(1234, port);
    builder.write(&mut packet, payload).unwrap();
    packet
}

pub fn ipv6(payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv6([1; 16], [2; 16], 9).udp(1234, 5000);
    builder.write(&mut packet, payload).unwrap();
    packet
}

/// Cuts an IPv4 or IPv6 packet into fragments of `size` bytes.
pub fn fragments(packet: &[u8], id: u16, size: usize) -> Vec<Vec<u8>> {
    let is_v4 = packet[0] >> 4 == 4;
    let (header, body) = packet.split_at(if is_v4 { 20 } else { 40 });
    let fragment = |(index, part): (usize, &[u8])| {
        let (offset, len) = ((index * size) as u16, part.len() as u16);
        let more = u16::from(index * size + part.len() < body.len());
        let mut header = header.to_vec();
        if is_v4 {
            let fields = [20 + len, id, (offset / 8) | (more << 13)];
            header.splice(2..8, fields.into_iter().flat_map(u16::to_be_bytes));
        } else {
            header[4..6].copy_from_slice(&(8 + len).to_be_bytes());
            header[6] = 44;
            header.extend(
                [17 << 8, offset | more, 0, id]
                    .into_iter()
                    .flat_map(u16::to_be_bytes),
            );
        }
        [&header, part].concat()
    };
    body.chunks(size).enumerate().map(fragment).collect()
}

/// Writes containers in either byte order.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Little,
    Big,
}

impl Order {
    pub fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = |word: &u32| {
            if self == Self::Big {
                word.to_be_bytes()
            } else {
                word.to_le_bytes()
            }
        };
        words.iter().flat_map(bytes).collect()
    }

    /// Two 16-bit fields as one word.
    pub fn pair(self, first: u16, second: u16) -> u32 {
        let (high, low) = if self == Self::Big {
            (first, second)
        } else {
            (second, first)
        };
        (u32::from(high) << 16) | u32::from(low)
    }

    pub fn pcap(self, magic: u32, link_type: u32, snap_len: usize, frames: &[Vec<u8>]) -> Vec<u8> {
        let mut file = self.words(&[magic, self.pair(2, 4), 0, 0, snap_len as u32, link_type]);
        for frame in frames {
            let kept = frame.len().min(snap_len);
            file.extend(self.words(&[1, 2, kept as u32, frame.len() as u32]));
            file.extend(&frame[..kept]);
        }
        file
    }

    pub fn block(self, block_type: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(fields), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        [self.words(&[block_type, len]), body, self.words(&[len])].concat()
    }

    pub fn option(self, code: u16, value: &[u8]) -> Vec<u8> {
        let mut option = [&self.words(&[self.pair(code, value.len() as u16)]), value].concat();
        option.resize(option.len().next_multiple_of(4), 0);
        option
    }

    pub fn wide_option(self, code: u16, value: u64) -> Vec<u8> {
        match self {
            Self::Little => self.option(code, &value.to_le_bytes()),
            Self::Big => self.option(code, &value.to_be_bytes()),
        }
    }

    pub fn section(self, link_types: &[u16]) -> Vec<u8> {
        let mut file = self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), !0, !0], &[]);
        for &link_type in link_types {
            file.extend(self.block(1, &[self.pair(link_type, 0), 0], &[]));
        }
        file
    }

    pub fn enhanced_packet(self, interface: u32, frame: &[u8]) -> Vec<u8> {
        let mut data = frame.to_vec();
        data.resize(data.len().next_multiple_of(4), 0);
        data.extend(self.words(&[self.pair(2, 4), 1, 0])); // a flags option, and the end
        self.block(
            6,
            &[interface, 0, 0, frame.len() as u32, frame.len() as u32],
            &data,
        )
    }
}

pub fn pcap(frames: &[Vec<u8>]) -> Vec<u8> {
    snapped_pcap(1 << 18, frames)
}

pub fn snapped_pcap(snap_len: usize, frames: &[Vec<u8>]) -> Vec<u8> {
    Order::Little.pcap(0xa1b2_c3d4, RAW_IP.into(), snap_len, frames)
}

/// Two sections of opposite byte order with every kind of packet block: payloads a, b, c, d.
pub fn pcapng() -> Vec<u8> {
    let (little, big) = (Order::Little, Order::Big);
    let looped = [&[2, 0, 0, 0][..], &ipv4(5000, b"b")].concat();
    [
        little.section(&[RAW_IP, 0]),
        little.enhanced_packet(0, &ipv4(5000, b"a")),
        little.block(0xbad, &[1, 2, 3], &[]),
        little.enhanced_packet(1, &looped),
        big.section(&[RAW_IP, 105, RAW_IP]),
        big.block(3, &[29], &ipv4(5000, b"c")),
        big.enhanced_packet(1, b"a radio frame"),
        big.block(2, &[big.pair(2, 0), 0, 0, 29, 29], &ipv4(5000, b"d")),
    ]
    .concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
