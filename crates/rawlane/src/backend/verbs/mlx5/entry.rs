//! One entry of a completion ring, and the compressed blocks that stand for several.

#![allow(unsafe_code)]

use crate::queue::{Completion, Status};

/// The fields are in the last 64 bytes of an entry, which may have 128.
pub(super) const FIELDS_SIZE: usize = 64;
/// Offsets in them.
pub(super) const CHECKS: usize = 28;
const USER_INDEX: usize = 32;
pub(super) const BYTE_COUNT: usize = 44;
const TIMESTAMP: usize = 48;
const VENDOR_SYNDROME: usize = 54;
const SYNDROME: usize = 55;
const DESCRIPTOR_INDEX: usize = 60;
pub(super) const OPCODE_AND_OWNER: usize = 63;

pub(super) const OPCODE_MASK: u8 = 0xf0;
/// Sent is 0x00 and received is 0x20. Both errors have this bit.
const OPCODE_ERROR_BIT: u8 = 0x80;
/// What every entry starts as, so that the owner bit alone cannot mislead on the first lap.
pub(super) const OPCODE_INVALID: u8 = 0xf0;
pub(super) const OWNER_BIT: u8 = 0x01;
/// The format of the title of a compressed block.
pub(super) const COMPRESSED: u8 = 0x0c;
/// A success that is no title has none of these bits, but for the owner's.
pub(super) const PLAIN_MASK: u8 = OPCODE_ERROR_BIT | COMPRESSED | OWNER_BIT;
const OPCODE_RECEIVE_ERROR: u8 = 0xe0;

/// What a block has of each completion: a hash or a checksum, and the byte count.
type Mini = [[u8; 4]; 2];
const MINIS_PER_SLOT: usize = 8;

/// IP and UDP checksums good; then UDP, with no stripped tag, no IP options and no fragment.
pub(super) const SOUND_UDP: u16 = u16::from_le_bytes([0x06, 0x20]);
pub(super) const SOUND_UDP_MASK: u16 = u16::from_le_bytes([0x06, 0xf3]);

const SYNDROME_LENGTH: u8 = 0x01;
const SYNDROME_PROTECTION: u8 = 0x04;
const SYNDROME_FLUSHED: u8 = 0x05;

pub(super) const LOW_24_BITS: u32 = 0xff_ffff;

/// # Safety
/// `fields` are those of an entry that the card has finished and that has not been released.
#[inline(always)]
pub(super) unsafe fn decode(fields: *const u8) -> Completion {
    // SAFETY: the caller vouches that nothing writes them.
    let fields = unsafe { &*fields.cast::<[u8; FIELDS_SIZE]>() };
    fn field<const N: usize>(fields: &[u8; FIELDS_SIZE], offset: usize) -> [u8; N] {
        *fields[offset..].first_chunk().unwrap_or(&[0; N])
    }
    Completion {
        status: match (
            fields[OPCODE_AND_OWNER] & OPCODE_ERROR_BIT,
            fields[SYNDROME],
        ) {
            (0, _) => Status::Done,
            (_, SYNDROME_LENGTH) => Status::TooLong,
            (_, SYNDROME_PROTECTION) => Status::Forbidden,
            (_, SYNDROME_FLUSHED) => Status::Flushed,
            _ => Status::Failed,
        },
        byte_count: u32::from_be_bytes(field(fields, BYTE_COUNT)),
        is_sound_udp: u16::from_le_bytes(field(fields, CHECKS)) & SOUND_UDP_MASK == SOUND_UDP,
        queue: u32::from_be_bytes(field(fields, USER_INDEX)) & LOW_24_BITS,
        index: u16::from_be_bytes(field(fields, DESCRIPTOR_INDEX)),
        time: u64::from_be_bytes(field(fields, TIMESTAMP)),
        codes: [fields[SYNDROME].into(), fields[VENDOR_SYNDROME].into()],
    }
}

/// Rewrites a compressed block as the completions that it stands for. They keep the title's
/// descriptor index, which only messages show.
///
/// Every slot has to be written anyway, or it could pass for a completion on the next lap. So this
/// touches no more memory than decoding the minis would, and nothing else need know of blocks.
///
/// # Safety
/// Slot 0 is a ready title. `slot` gives the fields and the owner bit of the `room` entries from
/// there on, none of which has been consumed.
#[inline(always)]
pub(super) unsafe fn expand(room: u32, slot: impl Fn(usize) -> (*mut u8, u8) + Copy) {
    // SAFETY: the title hands over as many slots as it counts, and the caller vouches for them.
    unsafe {
        let title = slot(0).0;
        let count = u32::from_be_bytes(title.add(BYTE_COUNT).cast::<[u8; 4]>().read());
        let flags = title.add(OPCODE_AND_OWNER);
        if !(2..=room).contains(&count) {
            // Nothing behind it can be trusted, and an error has the queue replaced.
            title.add(SYNDROME).write(0);
            return flags.write(OPCODE_RECEIVE_ERROR | flags.read() & OWNER_BIT);
        }
        let (count, opcode) = (count as usize, flags.read() & OPCODE_MASK);
        let checks = title.add(CHECKS).cast::<[u8; 2]>().read();
        let user_index = title.add(USER_INDEX).cast::<[u8; 4]>().read();
        let end = title.add(TIMESTAMP).cast::<[u8; 16]>().read();
        let write = move |number: usize, [_, byte_count]: Mini| {
            let (fields, owner) = slot(number);
            fields.add(CHECKS).cast::<[u8; 2]>().write(checks);
            fields.add(USER_INDEX).cast::<[u8; 4]>().write(user_index);
            fields.add(BYTE_COUNT).cast::<[u8; 4]>().write(byte_count);
            fields.add(TIMESTAMP).cast::<[u8; 16]>().write(end);
            fields.add(OPCODE_AND_OWNER).write(opcode | owner);
        };
        // A copy, as an array is in one of the slots that it is written out to.
        let minis = |first: usize| slot(first.max(1)).0.cast::<[Mini; MINIS_PER_SLOT]>().read();
        let mut first = 0;
        while first + MINIS_PER_SLOT <= count {
            for (nth, &mini) in minis(first).iter().enumerate() {
                write(first + nth, mini);
            }
            first += MINIS_PER_SLOT;
        }
        if first < count {
            for (number, &mini) in (first..count).zip(&minis(first)) {
                write(number, mini);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The software NIC leaves the neighbouring bytes 0, and a card may not.
    #[test]
    fn each_field_is_read_without_its_neighbours() {
        let mut fields = [0xff; FIELDS_SIZE];
        fields[33..36].copy_from_slice(&[1, 2, 3]);
        fields[44..48].copy_from_slice(&[0, 0, 5, 0xea]);
        fields[60..62].copy_from_slice(&[6, 7]);
        fields[63] = 0x21;
        // SAFETY: nothing writes them.
        let done = unsafe { decode(fields.as_ptr()) };
        assert_eq!(
            (done.status, done.queue, done.byte_count, done.index),
            (Status::Done, 0x01_0203, 1514, 0x0607)
        );
    }
}
