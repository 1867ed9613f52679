//! Receive-side scaling: the Toeplitz hash of a frame's addresses and ports.

use crate::packet::{Headers, TCP, UDP};

pub const KEY_LEN: usize = 40;
pub const MAX_TABLE_LEN: usize = 512;

/// Bits of `rx_hash_fields_mask`. Each pair is a source and then a destination.
pub mod fields {
    pub const IPV4: u8 = 0x03;
    pub const IPV6: u8 = 0x0c;
    pub const TCP: u8 = 0x30;
    pub const UDP: u8 = 0xc0;
    pub const SOURCES: u8 = 0x55;
}

// How a CQE says what was hashed.
const TYPE_IPV4: u8 = 1 << 2;
const TYPE_IPV6: u8 = 2 << 2;
const TYPE_TCP: u8 = 1 << 6;
const TYPE_UDP: u8 = 2 << 6;

#[derive(Clone, Copy, Debug)]
pub struct Hasher {
    pub fields: u8,
    pub key: [u8; KEY_LEN],
}

/// All zero if the frame has none of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hash {
    pub value: u32,
    pub kind: u8,
}

impl Hasher {
    pub fn hash(&self, frame: &[u8]) -> Hash {
        let mut hash = Hash::default();
        let Some(ip) = Headers::parse(frame).ip else {
            return hash;
        };
        let (network, other, network_type) = match ip.v6 {
            true => (fields::IPV6, fields::IPV4, TYPE_IPV6),
            false => (fields::IPV4, fields::IPV6, TYPE_IPV4),
        };
        if self.fields & other != 0 {
            return hash;
        }
        let mut position = 0;
        let mut add_pair = |pair: u8, kind: u8, bytes: &[u8]| {
            let (source, destination) = bytes.split_at(bytes.len() / 2);
            for (side, bytes) in [(fields::SOURCES, source), (!fields::SOURCES, destination)] {
                if self.fields & pair & side != 0 {
                    hash.value ^= self.toeplitz(position, bytes);
                    hash.kind |= kind;
                    position += bytes.len();
                }
            }
        };
        add_pair(network, network_type, ip.addresses(frame));
        if ip.has_ports {
            let ports = &frame[ip.header.end..][..2 * size_of::<u16>()];
            match ip.protocol {
                TCP => add_pair(fields::TCP, TYPE_TCP, ports),
                UDP => add_pair(fields::UDP, TYPE_UDP, ports),
                _ => {}
            }
        }
        hash
    }

    /// Each set bit of the input adds the 32 bits of the key that start at its position.
    fn toeplitz(&self, position: usize, bytes: &[u8]) -> u32 {
        let mut sum = 0;
        for (byte, key) in bytes.iter().zip(self.key[position..].windows(5)) {
            let window = key
                .iter()
                .fold(0, |bits, &next| bits << 8 | u64::from(next));
            for bit in (0..8).filter(|bit| byte & 0x80 >> bit != 0) {
                sum ^= (window >> (8 - bit)) as u32;
            }
        }
        sum
    }
}
