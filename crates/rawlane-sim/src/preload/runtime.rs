//! A process's one device, and the thread that steps it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use crate::device::Device;
use crate::memory::Dma;
use crate::sys;
use crate::wire::Wire;

// Nothing tells us of a store to a doorbell, so the thread polls, less often as time goes by.
// A frame from the wire wakes it at once.
const SHORTEST_NAP: Duration = Duration::from_micros(10);
const LONGEST_NAP: Duration = Duration::from_millis(1);
const NAP_WHILE_CLOSED: Duration = Duration::from_millis(100);

pub struct Runtime {
    device: Mutex<Device>,
    /// The program's threads that want the lock. A busy device thread would starve them.
    waiting: AtomicUsize,
    pub wire: Arc<Wire>,
    pub pid: u32,
}

impl Runtime {
    pub fn start(dma: Dma) -> io::Result<&'static Self> {
        let wire = Arc::new(Wire::join_simulation()?);
        let runtime: &Self = Box::leak(Box::new(Self {
            device: Mutex::new(Device::new(Arc::clone(&wire), dma, None)?),
            waiting: AtomicUsize::new(0),
            wire,
            pid: process::id(),
        }));
        if env::var_os("RAWLANE_SIM_MANUAL").is_none_or(|value| value != "1") {
            let builder = thread::Builder::new().name("rawlane-sim".into());
            sys::with_signals_blocked(|| builder.spawn(|| runtime.work()))?;
        }
        Ok(runtime)
    }

    fn lock(&self) -> MutexGuard<'_, Device> {
        self.device.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `action` for one of the program's threads.
    pub fn with<T>(&self, action: impl FnOnce(&mut Device) -> T) -> T {
        self.waiting.fetch_add(1, Relaxed);
        let mut device = self.lock();
        self.waiting.fetch_sub(1, Relaxed);
        action(&mut device)
    }

    fn work(&self) {
        let mut last_work = Instant::now();
        let mut inboxes = Vec::new();
        loop {
            while self.waiting.load(Relaxed) > 0 {
                thread::sleep(SHORTEST_NAP);
            }
            let mut device = self.lock();
            let now = Instant::now();
            if device.step(now) {
                last_work = now;
                continue;
            }
            let nap = match device.is_open() {
                true => ((now - last_work) / 4).clamp(SHORTEST_NAP, LONGEST_NAP),
                false => NAP_WHILE_CLOSED,
            };
            inboxes.clear();
            inboxes.extend(device.open_inboxes());
            // The lock goes only once we count as asleep, so that a command's wake-up is not lost.
            self.wire.sleep(nap, || {
                drop(device);
                self.wire.has_mail(&inboxes)
            });
        }
    }
}
