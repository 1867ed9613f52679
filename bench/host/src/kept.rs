//! A consumer that keeps the latest blocks, to check them once the clock has stopped.

use std::collections::VecDeque;

use rawlane::{Block, Layout, Receiver, ReceiverBuilder};

const PERIOD: u64 = 251;
/// For the window, beside the blocks that are kept.
const OTHER_MEMORY: usize = 128 << 20;

pub struct Kept {
    blocks: VecDeque<Block>,
    bytes: usize,
    most_bytes: usize,
}

impl Kept {
    pub fn new(most_bytes: usize) -> Self {
        Self {
            blocks: VecDeque::with_capacity(1 << 12),
            bytes: 0,
            most_bytes,
        }
    }

    /// A receiver with memory for this. Headers take up to twice what small payloads do.
    pub fn builder(&self, layout: Layout) -> ReceiverBuilder {
        Receiver::builder(layout).memory(3 * self.most_bytes + OTHER_MEMORY)
    }

    pub fn push(&mut self, block: Block) {
        self.bytes += block.payload().len();
        self.blocks.push_back(block);
        while self.bytes > self.most_bytes && self.blocks.len() > 1 {
            self.bytes -= self.blocks.pop_front().map_or(0, |old| old.payload().len());
        }
    }

    /// How many payloads are right, in a stream that starts again after `period` packets.
    pub fn verified(&self, period: u64) -> usize {
        let ramp: Vec<u8> = (0..PERIOD as u8).cycle().take(1 << 16).collect();
        let in_block = |block: &Block| {
            let first = block.first_key() * block.sources() as u64;
            let is_right = |&slot: &usize| {
                let start = (first + slot as u64) % period % PERIOD;
                block.packet(slot) == Some(&ramp[start as usize..][..block.payload_len()])
            };
            (0..block.len()).filter(is_right).count()
        };
        self.blocks.iter().map(in_block).sum()
    }
}
