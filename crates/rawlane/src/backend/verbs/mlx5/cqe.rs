//! One completion queue entry (CQE), and the compressed blocks that stand for several. The names
//! are those of rdma-core's `struct mlx5_cqe64`.

#![allow(unsafe_code)]

use crate::memory::Summary;
use crate::queue::{Completion, Status};

/// The fields are in the last 64 bytes of a CQE, which may have 128.
pub(super) const CQE64: usize = 64;
/// Offsets in them. The first is followed by `l4_hdr_type_etc`, and read with it.
pub(super) const HDS_IP_EXT: usize = 28;
const SRQN_UIDX: usize = 32;
pub(super) const BYTE_CNT: usize = 44;
const TIMESTAMP: usize = 48;
const VENDOR_ERR_SYND: usize = 54;
const SYNDROME: usize = 55;
const WQE_COUNTER: usize = 60;
pub(super) const OP_OWN: usize = 63;

pub(super) const OPCODE_MASK: u8 = 0xf0;
/// Sent is 0x00 and received is 0x20. Both errors have this bit.
const OPCODE_ERROR_BIT: u8 = 0x80;
const OPCODE_RESP_ERR: u8 = 0xe0;
/// What every CQE starts as, so that the owner bit alone cannot mislead on the first lap.
pub(super) const OPCODE_INVALID: u8 = 0xf0;
pub(super) const OWNER_BIT: u8 = 0x01;
/// The format of a title, which is the first CQE of a compressed block.
pub(super) const COMPRESSED: u8 = 0x0c;
/// A success that is no title has none of these bits, but for the owner's.
pub(super) const PLAIN_MASK: u8 = OPCODE_ERROR_BIT | COMPRESSED | OWNER_BIT;

/// What a block has of each completion: a hash or a checksum, and the byte count.
type MiniCqe = [u32; 2];
pub(super) const MINIS_PER_ARRAY: usize = 8;

/// IP and UDP checksums good; then UDP, with no stripped tag, no IP options and no fragment.
pub(super) const SOUND_UDP: u16 = u16::from_le_bytes([0x06, 0x20]);
pub(super) const SOUND_UDP_MASK: u16 = u16::from_le_bytes([0x06, 0xf3]);

const SYNDROME_LOCAL_LENGTH_ERR: u8 = 0x01;
const SYNDROME_LOCAL_PROT_ERR: u8 = 0x04;
const SYNDROME_WR_FLUSH_ERR: u8 = 0x05;

pub(super) const LOW_24_BITS: u32 = 0xff_ffff;

/// # Safety
/// The card has finished the CQE, and it has not been released.
#[inline(always)]
pub(super) unsafe fn decode(cqe: *const u8) -> Completion {
    // SAFETY: the caller vouches that nothing writes it.
    let cqe = unsafe { &*cqe.cast::<[u8; CQE64]>() };
    fn field<const N: usize>(cqe: &[u8; CQE64], offset: usize) -> [u8; N] {
        *cqe[offset..].first_chunk().unwrap_or(&[0; N])
    }
    Completion {
        status: match (cqe[OP_OWN] & OPCODE_ERROR_BIT, cqe[SYNDROME]) {
            (0, _) => Status::Done,
            (_, SYNDROME_LOCAL_LENGTH_ERR) => Status::TooLong,
            (_, SYNDROME_LOCAL_PROT_ERR) => Status::Forbidden,
            (_, SYNDROME_WR_FLUSH_ERR) => Status::Flushed,
            _ => Status::Failed,
        },
        byte_count: u32::from_be_bytes(field(cqe, BYTE_CNT)),
        is_sound_udp: u16::from_le_bytes(field(cqe, HDS_IP_EXT)) & SOUND_UDP_MASK == SOUND_UDP,
        queue: u32::from_be_bytes(field(cqe, SRQN_UIDX)) & LOW_24_BITS,
        index: u16::from_be_bytes(field(cqe, WQE_COUNTER)),
        time: u64::from_be_bytes(field(cqe, TIMESTAMP)),
        codes: [cqe[SYNDROME].into(), cqe[VENDOR_ERR_SYND].into()],
    }
}

/// Summarises a block of `count` successes from its mini CQEs. It also marks the block's CQEs as
/// invalid, or they could pass for completions on the next lap.
///
/// # Safety
/// `cqe` gives the block's CQEs, from its title on, and they are ours. `summaries` has room for
/// `count`, rounded up to whole arrays.
#[inline(always)]
pub(super) unsafe fn read_minis(
    cqe: impl Fn(usize) -> *mut u8,
    count: usize,
    summaries: *mut Summary,
) {
    // SAFETY: the caller vouches for the CQEs and the room.
    unsafe {
        let is_sound_udp = decode(cqe(0)).is_sound_udp;
        let summarise = |first: usize| {
            let minis = (cqe(first.max(1)).cast::<[MiniCqe; MINIS_PER_ARRAY]>()).read_unaligned();
            let group = minis.map(|[_, len]| Summary::new(u32::from_be(len), is_sound_udp));
            (summaries.add(first).cast::<[Summary; MINIS_PER_ARRAY]>()).write(group);
        };
        let invalidate = |nth: usize| cqe(nth).add(OP_OWN).write(OPCODE_INVALID);
        let mut first = 0;
        while first + MINIS_PER_ARRAY <= count {
            summarise(first);
            (0..MINIS_PER_ARRAY).for_each(|nth| invalidate(first + nth));
            first += MINIS_PER_ARRAY;
        }
        if first < count {
            summarise(first);
            (first..count).for_each(invalidate);
        }
    }
}

/// Makes a CQE a plain error that stops the queue. Its syndrome is 0, which no card gives.
///
/// # Safety
/// The CQE is ours.
pub(super) unsafe fn make_fatal(title: *mut u8) {
    // SAFETY: the caller vouches for it.
    unsafe {
        title.add(SYNDROME).write(0);
        let op_own = title.add(OP_OWN);
        op_own.write(OPCODE_RESP_ERR | op_own.read() & OWNER_BIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The software NIC leaves the neighbouring bytes 0, and a card may not.
    #[test]
    fn each_field_is_read_without_its_neighbours() {
        let mut cqe = [0xff; CQE64];
        cqe[33..36].copy_from_slice(&[1, 2, 3]);
        cqe[44..48].copy_from_slice(&[0, 0, 5, 0xea]);
        cqe[60..62].copy_from_slice(&[6, 7]);
        cqe[63] = 0x21;
        // SAFETY: nothing writes them.
        let done = unsafe { decode(cqe.as_ptr()) };
        assert_eq!(
            (done.status, done.queue, done.byte_count, done.index),
            (Status::Done, 0x01_0203, 1514, 0x0607)
        );
    }
}
