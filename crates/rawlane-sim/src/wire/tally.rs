//! Counts of what happened in all processes, for the summary at the end.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Wire, layout};
use crate::dice::RandomFault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tally {
    Sent,
    SentInEmpw,
    Waits,
    Received,
    ReceivedInStrides,
    Compressed,
    Fillers,
    BrokenRules,
    Struck(RandomFault),
}

/// In the order of the summary. A count's place in the file is its place here.
const NAMES: [(Tally, &str); 16] = [
    (Tally::Sent, "sent"),
    (Tally::SentInEmpw, "empw"),
    (Tally::Waits, "waits"),
    (Tally::Received, "received"),
    (Tally::ReceivedInStrides, "striding"),
    (Tally::Fillers, "fillers"),
    (Tally::Compressed, "compressed"),
    (Tally::Struck(RandomFault::Drop), "dropped"),
    (Tally::Struck(RandomFault::Reorder), "reordered"),
    (Tally::Struck(RandomFault::Duplicate), "duplicated"),
    (Tally::Struck(RandomFault::Corrupt), "corrupted"),
    (Tally::Struck(RandomFault::Delay), "delayed"),
    (Tally::Struck(RandomFault::Error), "errors"),
    (Tally::Struck(RandomFault::Flap), "flaps"),
    (Tally::Struck(RandomFault::Remove), "removals"),
    (Tally::BrokenRules, "broken_rules"),
];

impl Wire {
    fn counter(&self, tally: Tally) -> &AtomicU64 {
        let place = NAMES.iter().position(|entry| entry.0 == tally);
        let place = place.expect("every count has a name");
        self.memory.u64(layout::TALLY + place * size_of::<u64>())
    }

    pub fn count(&self, tally: Tally, count: usize) {
        // All processes share the counters' cache lines, so they count only what may be read.
        if self.config.summary || tally == Tally::BrokenRules {
            self.counter(tally).fetch_add(count as u64, Relaxed);
        }
    }

    pub fn total(&self, tally: Tally) -> u64 {
        self.counter(tally).load(Relaxed)
    }

    pub fn total_of(&self, name: &str) -> Option<u64> {
        let (tally, _) = NAMES.iter().find(|entry| entry.1 == name)?;
        self.config.summary.then(|| self.total(*tally))
    }

    /// Pairs of `name=count`.
    pub fn summary(&self) -> String {
        let counts = NAMES.map(|(tally, name)| format!("{name}={}", self.total(tally)));
        let (seed, drops) = (self.config.seed, self.drops().load(Relaxed));
        format!("seed={seed} {} out_of_buffer={drops}", counts.join(" "))
    }
}
