//! Holds a receiver's threads while its rings fill, so that they find a backlog, as threads do that
//! are needed. The card is far slower than they are, and they would take each packet as it came.
//!
//! A runt makes one of them call the hook for unplaced packets, which waits. It has the placer
//! meanwhile, so the others wait too.

use std::sync::{Arc, Barrier};

use anyhow::Result;
use rawlane::ReceiverBuilder;

use crate::ffi;
use crate::traffic::{SOURCE_PORT, network_headers};

pub struct Gate {
    barrier: Arc<Barrier>,
    is_closed: bool,
    pub runts: u64,
}

impl Gate {
    pub fn on(builder: ReceiverBuilder) -> (ReceiverBuilder, Self) {
        let barrier = Arc::new(Barrier::new(2));
        let theirs = Arc::clone(&barrier);
        let hold = move |_: rawlane::Tapped<'_>| (0..2).for_each(|_| _ = theirs.wait());
        let gate = Self {
            barrier,
            is_closed: false,
            runts: 0,
        };
        (builder.on_unplaced(hold), gate)
    }

    pub fn close(&mut self) -> Result<()> {
        let mut runt = [&network_headers(1)[..], &[0; 18]].concat();
        // From no source's port, so that it takes no slot of theirs.
        runt[SOURCE_PORT] = 1;
        let sum = runt[14..34]
            .chunks(2)
            .map(|word| u32::from(word[0]) << 8 | u32::from(word[1]))
            .sum::<u32>();
        runt[24..26].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
        ffi::inject(&runt)?;
        self.barrier.wait();
        (self.is_closed, self.runts) = (true, self.runts + 1);
        Ok(())
    }

    pub fn open(&mut self) {
        if std::mem::take(&mut self.is_closed) {
            self.barrier.wait();
        }
    }
}
