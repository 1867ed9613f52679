//! The wire between processes: a switch in one shared file.
//!
//! Flow rules live in a table that everybody reads, so the sender decides where a frame goes and
//! copies it into the inbox of each queue that gets it. A frame is therefore out of its sender's
//! hands when the send completes, and a queue without buffers holds up only its own context.
//!
//! Each process is a *member*, and holds a lock on one byte of the file. When that lock can be
//! taken, the member is dead, and whoever notices frees what it had.

mod groups;
pub mod hash;
mod impair;
mod inbox;
mod link;
mod port;
pub mod rule;
mod switch;
mod table;
mod tally;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

pub use impair::Impairer;
pub use inbox::{Address, Inbox, Label};
pub use switch::{Origin, Route, Switch, to_hub};
pub use tally::Tally;

use crate::config::{Config, DROP_COUNTER_PATH, MTU, WIRE_PATH};
use crate::memory::Mapping;
use crate::sys;

const MEMBERS: usize = 256;

/// Offsets in the file. Its pages take memory only once they are used.
mod layout {
    pub const REMOVED: usize = 0;
    pub const NEXT_NUMBER: usize = 16;
    pub const RULE_GENERATION: usize = 24;
    pub const LINK_CHANGES: usize = 32;
    pub const FAULT_REQUEST: usize = 36;
    pub const LOOPBACK_USERS: usize = 40;
    pub const MTU: usize = 44;
    pub const DISCARDS_DUE: usize = 48;
    pub const DROPS: usize = 64;
    pub const DROPS_LOCK: usize = 72;
    pub const OVERSIZE: usize = 80;
    pub const DISCARDS: usize = 88;
    pub const FRAMES: usize = 128;
    pub const TALLY: usize = 1 << 9;
    pub const CONFIG: usize = 1 << 10;

    pub const MEMBERS: usize = 1 << 12;
    pub const MEMBER_LEN: usize = 64;
    pub const MEMBER_ALIVE: usize = 0;
    pub const MEMBER_ASLEEP: usize = 4;
    pub const MEMBER_LOOPBACK_USERS: usize = 8;

    pub const INBOX_HEADS: usize = 1 << 16;
    pub const RULES: usize = 1 << 20;
    pub const INBOX_RINGS: usize = 1 << 25;
    pub const LEN: usize = INBOX_RINGS + super::inbox::COUNT * super::inbox::RING_LEN;
}

/// One member's hold on the wire.
pub struct Wire {
    memory: Mapping,
    /// Opened apart from the mapping, which would keep the lock alive in a forked child.
    lock: File,
    drop_counter: File,
    /// Counted from 1, so that 0 can mean nobody.
    member: u32,
    pub config: Config,
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

fn config_words(memory: &Mapping) -> impl Iterator<Item = &AtomicU64> {
    (layout::CONFIG..layout::MEMBERS)
        .step_by(size_of::<u64>())
        .map(|at| memory.u64(at))
}

impl Wire {
    /// Makes the file, and joins as the first member.
    pub fn create(path: &Path, drop_counter: &Path, config: Config) -> io::Result<Self> {
        File::create(path)?.set_len(layout::LEN as u64)?;
        std::fs::write(drop_counter, "0\n")?;
        let memory = Mapping::of_whole(&open(path)?)?;
        for (word, value) in config_words(&memory).zip(config.to_words()) {
            word.store(value, Relaxed);
        }
        Self::join(path, drop_counter).inspect(|wire| wire.set_mtu(MTU))
    }

    /// Joins the wire of the simulation that this process is in.
    pub fn join_simulation() -> io::Result<Self> {
        Self::join(Path::new(WIRE_PATH), Path::new(DROP_COUNTER_PATH))
    }

    pub fn join(path: &Path, drop_counter: &Path) -> io::Result<Self> {
        let memory = Mapping::of_whole(&open(path)?)?;
        if memory.len() != layout::LEN {
            return Err(io::Error::other("the wire has another version's layout"));
        }
        let config = Config::from_words(config_words(&memory).map(|word| word.load(Relaxed)));
        let lock = open(path)?;
        let member = (1..MEMBERS)
            .find(|&member| sys::lock_byte(&lock, member, true))
            .ok_or_else(|| io::Error::other("255 processes use the device already"))?;
        let wire = Self {
            memory,
            lock,
            drop_counter: open(drop_counter)?,
            member: member as u32,
            config,
        };
        wire.free_all_of(wire.member);
        wire.member_word(wire.member, layout::MEMBER_ALIVE)
            .store(1, Release);
        Ok(wire)
    }

    /// The descriptor whose closing tells the others that this member is gone.
    pub fn lifeline(&self) -> &File {
        &self.lock
    }

    /// A number that is not zero and that nobody else on the wire gets.
    pub fn unique_number(&self) -> u32 {
        self.memory.u32(layout::NEXT_NUMBER).fetch_add(1, Relaxed) + 1
    }

    /// Frees the rules, inboxes and locks of members that have died.
    pub fn reap(&self) {
        for member in (1..MEMBERS as u32).filter(|&member| member != self.member) {
            let alive = self.member_word(member, layout::MEMBER_ALIVE);
            if alive.load(Acquire) != 0 && sys::lock_byte(&self.lock, member as usize, true) {
                self.free_all_of(member);
                alive.store(0, Release);
                sys::lock_byte(&self.lock, member as usize, false);
            }
        }
    }

    fn free_all_of(&self, member: u32) {
        self.free_rules_of(member);
        self.free_inboxes_of(member);
        self.set_loopback_users_of(member, 0);
        let lock = self.memory.u32(layout::DROPS_LOCK);
        if lock.compare_exchange(member, 0, SeqCst, Relaxed).is_ok() {
            self.count_drops(0);
        }
    }

    fn member_word(&self, member: u32, field: usize) -> &AtomicU32 {
        let index = member as usize % MEMBERS;
        self.memory
            .u32(layout::MEMBERS + index * layout::MEMBER_LEN + field)
    }

    /// Sleeps until a frame comes for this member, for at most `timeout`.
    pub fn sleep(&self, timeout: Duration, has_work: impl FnOnce() -> bool) {
        // A sender stores its frame and then reads the flag; we store the flag and then look for
        // frames. All four are sequentially consistent, so one side sees the other.
        let asleep = self.member_word(self.member, layout::MEMBER_ASLEEP);
        asleep.store(1, SeqCst);
        if !has_work() {
            sys::futex_wait(asleep, 1, timeout);
        }
        asleep.store(0, Relaxed);
    }

    pub fn wake_self(&self) {
        self.wake(self.member);
    }

    fn wake(&self, member: u32) {
        let asleep = self.member_word(member, layout::MEMBER_ASLEEP);
        if asleep.load(SeqCst) != 0 && asleep.swap(0, SeqCst) != 0 {
            sys::futex_wake(asleep);
        }
    }

    fn drops(&self) -> &AtomicU64 {
        self.memory.u64(layout::DROPS)
    }

    /// Adds to `out_of_buffer`, and rewrites its file so that any way of reading it works.
    pub fn count_drops(&self, count: u64) {
        self.drops().fetch_add(count, SeqCst);
        let lock = self.memory.u32(layout::DROPS_LOCK);
        // Whoever holds the lock looks again after letting go, and so writes our share too.
        while lock
            .compare_exchange(0, self.member, SeqCst, SeqCst)
            .is_ok()
        {
            let total = self.drops().load(SeqCst);
            // The number never gets shorter, so it covers the last one.
            let text = format!("{total}\n");
            if let Err(error) = self.drop_counter.write_all_at(text.as_bytes(), 0) {
                sys::say(format_args!("cannot update out_of_buffer: {error}"));
            }
            lock.store(0, SeqCst);
            if self.drops().load(SeqCst) == total {
                break;
            }
        }
    }
}
