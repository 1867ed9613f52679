//! Holds back UDP sockets while the simulator is behind with what they have sent.
//!
//! A kernel sender is faster than the simulated path after it, and the kernel cannot make it wait.
//! But it runs with the preload library like any other program, so its send calls can.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::memory::Mapping;

pub const PATH: &str = "/sys/class/rawlane_sim/brake";
/// The longest that a sender waits for a backlog that does not move. The receiver may well be
/// waiting for the sender, or be the same thread.
pub const PATIENCE: Duration = Duration::from_millis(250);
const NAP: Duration = Duration::from_micros(500);

/// One shared byte, which the launcher sets.
pub struct Brake(Mapping);

impl Brake {
    pub fn open() -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(PATH)?;
        Mapping::new(&file, 1).map(Self)
    }

    pub fn set(&self, on: bool) {
        self.0.u8(0).store(on.into(), Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.0.u8(0).load(Relaxed) != 0
    }

    pub fn wait(&self) {
        let start = Instant::now();
        while self.is_on() && start.elapsed() < PATIENCE {
            thread::sleep(NAP);
        }
    }
}
