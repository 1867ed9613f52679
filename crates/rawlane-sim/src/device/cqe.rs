//! The 64 bytes of a completion, in version 1 of the format.

use std::fmt;

use super::trace;
use crate::packet::{Headers, TCP, be16, be32, be64, ipv4};
use crate::wire::Label;

pub const LEN: usize = 64;

const WQE_ID: usize = 2;
const HASH: usize = 12;
const HASH_TYPE: usize = 16;
const HEADERS_OK: usize = 28;
const HEADER_TYPES: usize = 29;
const VLAN: usize = 30;
const USER_INDEX: usize = 32;
const BYTE_COUNT: usize = 44;
const TIMESTAMP: usize = 48;
const SYNDROME: usize = 55;
/// A byte of opcode and the QP's number; a flow's tag displaces the number.
const QUEUE: usize = 56;
const WQE_COUNTER: usize = 60;
pub const OP_OWN: usize = 63;

// A striding queue's byte count.
const FILLER: u32 = 1 << 31;
const STRIDES_SHIFT: u32 = 16;
const STRIDES_MASK: u32 = 0x3fff;

const SENT: u8 = 0;
const RECEIVED: u8 = 2;
const SEND_ERROR: u8 = 13;
const RECEIVE_ERROR: u8 = 14;
pub const INVALID: u8 = 15;
/// In `op_own`: the format of a title.
const COMPRESSED: u8 = 3 << 2;

const L2_OK: u8 = 1;
const L3_OK: u8 = 2;
const L4_OK: u8 = 4;

const TYPE_STRIPPED: u8 = 1;
const TYPE_IP_OPTIONS: u8 = 1 << 1;
const TYPE_IPV6: u8 = 1 << 2;
const TYPE_IPV4: u8 = 2 << 2;
const TYPE_TCP: u8 = 1 << 4;
const TYPE_UDP: u8 = 2 << 4;
const TYPE_FRAGMENT: u8 = 1 << 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Length = 1,
    Operation = 2,
    Protection = 4,
    Flushed = 5,
    Bind = 6,
    /// A remote access error.
    Remote = 0x13,
}

impl Syndrome {
    const ALL: [Self; 6] = [
        Self::Length,
        Self::Operation,
        Self::Protection,
        Self::Flushed,
        Self::Bind,
        Self::Remote,
    ];
}

/// How completions name a queue.
#[derive(Clone, Copy)]
pub struct Identity {
    pub number: u32,
    pub user_index: u32,
}

impl Identity {
    pub fn new(number: u32, user_index: u32) -> Self {
        const MASK: u32 = 0xff_ffff;
        Self {
            number: number & MASK,
            user_index: user_index & MASK,
        }
    }
}

/// A completion that lacks only its owner bit.
pub struct Cqe(pub [u8; LEN]);

impl Cqe {
    fn new(opcode: u8, queue: Identity, wqe: u16) -> Self {
        let mut cqe = Self([0; LEN]);
        cqe.set(USER_INDEX, &queue.user_index.to_be_bytes());
        cqe.set(QUEUE, &queue.number.to_be_bytes());
        cqe.set(WQE_COUNTER, &wqe.to_be_bytes());
        cqe.0[OP_OWN] = opcode << 4;
        cqe
    }

    fn set(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
    }

    pub fn sent(queue: Identity, wqe: u16, wqe_opcode: u8, error: Option<Syndrome>) -> Self {
        let mut cqe = Self::new(error.map_or(SENT, |_| SEND_ERROR), queue, wqe);
        cqe.0[QUEUE] = wqe_opcode;
        cqe.0[SYNDROME] = error.map_or(0, |syndrome| syndrome as u8);
        cqe
    }

    /// Of an RDMA message.
    pub fn with_len(mut self, len: u32) -> Self {
        self.set(BYTE_COUNT, &len.to_be_bytes());
        self
    }

    pub fn receive_error(queue: Identity, wqe: u16, syndrome: Syndrome) -> Self {
        let mut cqe = Self::new(RECEIVE_ERROR, queue, wqe);
        cqe.0[SYNDROME] = syndrome as u8;
        cqe
    }

    pub fn received(queue: Identity, wqe: u16, frame: &[u8], label: Label) -> Self {
        let mut cqe = Self::new(RECEIVED, queue, wqe);
        if label.tag != 0 {
            cqe.set(QUEUE, &label.tag.to_be_bytes());
        }
        cqe.set(HASH, &label.hash.value.to_be_bytes());
        cqe.0[HASH_TYPE] = label.hash.kind;
        cqe.set(BYTE_COUNT, &(frame.len() as u32).to_be_bytes());
        cqe.0[HEADERS_OK] = L2_OK;
        if let Some(ip) = Headers::parse(frame).ip {
            let bit = |set: bool, bit: u8| if set { bit } else { 0 };
            cqe.0[HEADERS_OK] |=
                bit(ip.header_ok(frame), L3_OK) | bit(ip.transport_ok(frame), L4_OK);
            let network = if ip.v6 { TYPE_IPV6 } else { TYPE_IPV4 };
            let transport = if ip.protocol == TCP {
                TYPE_TCP
            } else {
                TYPE_UDP
            };
            cqe.0[HEADER_TYPES] = network
                | bit(!ip.v6 && ip.header.len() > ipv4::LEN, TYPE_IP_OPTIONS)
                | bit(ip.has_ports, transport)
                | bit(ip.fragment, TYPE_FRAGMENT);
        }
        cqe
    }

    /// Uses up the end of a striding descriptor. Its length is zero, as DPDK needs.
    pub fn filler(queue: Identity, wqe: u16) -> Self {
        let mut cqe = Self::new(RECEIVED, queue, wqe);
        cqe.set(BYTE_COUNT, &FILLER.to_be_bytes());
        cqe
    }

    /// Makes this a striding queue's completion, which used `count` strides from `first` on.
    pub fn in_strides(mut self, first: u32, count: u32) -> Self {
        self.0
            .copy_within(WQE_COUNTER..WQE_COUNTER + size_of::<u16>(), WQE_ID);
        self.set(WQE_COUNTER, &(first as u16).to_be_bytes());
        let byte_count = be32(&self.0, BYTE_COUNT) | (count & STRIDES_MASK) << STRIDES_SHIFT;
        self.set(BYTE_COUNT, &byte_count.to_be_bytes());
        self
    }

    pub fn stripped_of(mut self, tag: u16) -> Self {
        self.0[HEADER_TYPES] |= TYPE_STRIPPED;
        self.set(VLAN, &tag.to_be_bytes());
        self
    }

    /// As a card without checksum offload gives it.
    pub fn unchecked(mut self) -> Self {
        self.0[HEADERS_OK] &= L2_OK;
        self
    }

    /// The title of a compressed block that starts with this completion.
    pub fn as_title(&self, block_len: u32) -> Self {
        let mut title = Self(self.0);
        title.set(BYTE_COUNT, &block_len.to_be_bytes());
        title.0[OP_OWN] |= COMPRESSED;
        title
    }

    /// What a title says for every packet of its block, apart from the time.
    pub fn shared_fields(&self) -> (u8, u32, u32) {
        (
            self.0[HASH_TYPE],
            be32(&self.0, HEADERS_OK),
            be32(&self.0, QUEUE),
        )
    }

    pub fn hash(&self) -> u32 {
        be32(&self.0, HASH)
    }

    pub fn user_index(&self) -> u32 {
        be32(&self.0, USER_INDEX)
    }

    pub fn byte_count(&self) -> u32 {
        be32(&self.0, BYTE_COUNT)
    }

    pub fn wqe_counter(&self) -> u16 {
        be16(&self.0, WQE_COUNTER)
    }

    fn opcode(&self) -> u8 {
        self.0[OP_OWN] >> 4
    }

    pub fn is_received(&self) -> bool {
        self.opcode() == RECEIVED
    }

    pub fn is_filler(&self) -> bool {
        self.byte_count() & FILLER != 0
    }

    pub fn stamp(&mut self, time: u64) {
        self.set(TIMESTAMP, &time.to_be_bytes());
    }

    pub fn is_error(&self) -> bool {
        self.opcode() >= SEND_ERROR
    }
}

/// For `--trace`.
impl fmt::Display for Cqe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (counter, count) = (self.wqe_counter(), self.byte_count());
        match (self.opcode(), count >> STRIDES_SHIFT & STRIDES_MASK) {
            (SENT | SEND_ERROR, _) => {
                write!(f, "send WQE {counter}, {}", trace::opcode(self.0[QUEUE]))?
            }
            (_, 0) => write!(f, "receive WQE {counter}")?,
            (_, strides) => {
                let wqe = be16(&self.0, WQE_ID);
                write!(f, "receive WQE {wqe}, {strides} strides from {counter}")?;
            }
        }
        write!(f, ", user index {}", self.user_index())?;
        if self.is_error() {
            let is_meant = |&syndrome: &Syndrome| syndrome as u8 == self.0[SYNDROME];
            return (Syndrome::ALL.into_iter().filter(is_meant))
                .try_for_each(|syndrome| write!(f, ", error: {syndrome:?}"));
        }
        if self.is_filler() {
            f.write_str(", filler")?;
        } else if self.is_received() {
            write!(f, ", {} bytes", count as u16)?;
            for (at, bit, name) in [
                (HEADER_TYPES, TYPE_IPV4, "IPv4"),
                (HEADER_TYPES, TYPE_IPV6, "IPv6"),
                (HEADER_TYPES, TYPE_UDP, "UDP"),
                (HEADER_TYPES, TYPE_TCP, "TCP"),
                (HEADER_TYPES, TYPE_FRAGMENT, "fragment"),
                (HEADERS_OK, L3_OK, "L3 ok"),
                (HEADERS_OK, L4_OK, "L4 ok"),
            ] {
                if self.0[at] & bit != 0 {
                    write!(f, ", {name}")?;
                }
            }
            if self.0[HASH_TYPE] != 0 {
                write!(f, ", hash {:#010x}", self.hash())?;
            }
        }
        write!(f, ", time {:#x}", be64(&self.0, TIMESTAMP))
    }
}
