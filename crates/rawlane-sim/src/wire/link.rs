//! The state of the port, which every process reads and only the launcher changes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{MEMBERS, Wire, layout};
use crate::fault::PortFault;

const PATIENCE: Duration = Duration::from_secs(20);
const NAP: Duration = Duration::from_millis(1);

impl Wire {
    /// How often the link has gone down or up. It starts up.
    pub fn link_changes(&self) -> u32 {
        self.memory.u32(layout::LINK_CHANGES).load(Acquire)
    }

    pub fn link_is_up(&self) -> bool {
        self.link_changes().is_multiple_of(2)
    }

    pub fn is_removed(&self) -> bool {
        self.memory.u8(layout::REMOVED).load(Acquire) != 0
    }

    pub fn carries_frames(&self) -> bool {
        self.link_is_up() && !self.is_removed()
    }

    /// Asks the launcher for a fault, and waits until it has happened.
    pub fn request(&self, fault: PortFault) -> io::Result<()> {
        let (word, start) = (self.memory.u32(layout::FAULT_REQUEST), Instant::now());
        let wait_until = |is_done: &dyn Fn() -> bool| {
            while !is_done() {
                if start.elapsed() > PATIENCE {
                    return Err(io::Error::other("the simulator does not answer"));
                }
                thread::sleep(NAP);
            }
            Ok(())
        };
        wait_until(&|| (word.compare_exchange(0, fault as u32, Acquire, Relaxed)).is_ok())?;
        wait_until(&|| word.load(Acquire) != fault as u32)
    }

    pub fn requested_fault(&self) -> Option<PortFault> {
        let code = self.memory.u32(layout::FAULT_REQUEST).load(Acquire);
        (PortFault::ALL.into_iter()).find(|&fault| fault as u32 == code)
    }

    /// Makes every process see a fault that changes something.
    pub fn publish(&self, fault: PortFault) {
        match fault {
            PortFault::Remove => self.memory.u8(layout::REMOVED).store(1, Release),
            _ => _ = self.memory.u32(layout::LINK_CHANGES).fetch_add(1, Release),
        }
        (1..MEMBERS as u32).for_each(|member| self.wake(member));
    }

    pub fn finish_request(&self) {
        self.memory.u32(layout::FAULT_REQUEST).store(0, Release);
    }
}
