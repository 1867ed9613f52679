//! Packets that fit nowhere, on their way to Python. The receiving thread must not wait for the GIL.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rawlane::ReceiverBuilder;

const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Queue {
    /// Frames and their times.
    packets: VecDeque<(Vec<u8>, u64)>,
    bytes: usize,
    missed: u64,
}

#[derive(Clone, Default)]
pub struct Unplaced(Arc<Mutex<Queue>>);

impl Unplaced {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn attach(self, builder: ReceiverBuilder) -> ReceiverBuilder {
        builder.on_unplaced(move |packet| {
            let mut queue = self.lock();
            if queue.bytes + packet.frame.len() > MAX_BYTES {
                queue.missed += 1;
            } else {
                queue.bytes += packet.frame.len();
                queue.packets.push_back((packet.frame.into(), packet.time));
            }
        })
    }

    /// The oldest.
    pub fn pop(&self) -> Option<(Vec<u8>, u64)> {
        let mut queue = self.lock();
        let packet = queue.packets.pop_front()?;
        queue.bytes -= packet.0.len();
        Some(packet)
    }

    /// How many wait, and how many have found no room.
    pub fn counts(&self) -> (usize, u64) {
        let queue = self.lock();
        (queue.packets.len(), queue.missed)
    }
}
