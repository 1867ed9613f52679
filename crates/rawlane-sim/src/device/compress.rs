//! Compressed completions: a title, and arrays of eight-byte minis, in the slots of a whole block.

use std::collections::VecDeque;

use super::cqe::{self, Cqe};

/// The most completions in a block.
pub const MAX_BLOCK: usize = 64;
const MINI_LEN: usize = 8;
const MINIS_PER_SLOT: usize = cqe::LEN / MINI_LEN;

/// What a mini holds beside its byte count. Numbered as in `enum mlx5_ib_cqe_comp_res_format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MiniFormat {
    Hash = 1,
    Checksum = 2,
    ChecksumAndStride = 4,
}

impl MiniFormat {
    pub const ALL: [Self; 3] = [Self::Hash, Self::Checksum, Self::ChecksumAndStride];

    fn mini(self, cqe: &Cqe) -> [u8; MINI_LEN] {
        // The checksum is zero here, as it is in a whole completion.
        let first = match self {
            Self::Hash => cqe.hash(),
            Self::Checksum => 0,
            Self::ChecksumAndStride => cqe.wqe_counter().into(),
        };
        (u64::from(first) << 32 | u64::from(cqe.byte_count())).to_be_bytes()
    }
}

/// How many of the first completions one title can stand for. A filler may join a block, but has no
/// packet's flags to give it.
pub fn run_len(pending: &VecDeque<Cqe>) -> usize {
    let Some(first) = pending
        .front()
        .filter(|cqe| cqe.is_received() && !cqe.is_filler())
    else {
        return 0;
    };
    let joins = |cqe: &&Cqe| {
        cqe.is_received()
            && cqe.user_index() == first.user_index()
            && (cqe.is_filler() || cqe.shared_fields() == first.shared_fields())
    };
    pending.iter().take(MAX_BLOCK).take_while(joins).count()
}

/// Each array of a block, with its distance in slots from the title.
pub fn arrays(block: &[Cqe], format: MiniFormat) -> impl Iterator<Item = (u32, [u8; cqe::LEN])> {
    block
        .chunks(MINIS_PER_SLOT)
        .enumerate()
        .map(move |(nth, cqes)| {
            let mut array = [0; cqe::LEN];
            for (mini, cqe) in array.as_chunks_mut().0.iter_mut().zip(cqes) {
                *mini = format.mini(cqe);
            }
            ((nth * MINIS_PER_SLOT).max(1) as u32, array)
        })
}
