//! Deliberate loss, reordering and duplicates, for testing receivers.

use crate::error::{Error, Result};

/// The chance that a sender drops, delays or repeats each packet. A seed gives the same faults
/// every time.
///
/// ```
/// let faults = rawlane::Faults::new(7).drop(0.01).reorder(0.02);
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Faults {
    seed: u64,
    drop: f64,
    reorder: f64,
    duplicate: f64,
}

impl Faults {
    /// No faults yet.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            drop: 0.0,
            reorder: 0.0,
            duplicate: 0.0,
        }
    }

    /// The chance, from 0 to 1, that a packet is left out. Its key is used up.
    pub fn drop(self, drop: f64) -> Self {
        Self { drop, ..self }
    }

    /// The chance that a packet goes after the next one of its source, within its buffer.
    pub fn reorder(self, reorder: f64) -> Self {
        Self { reorder, ..self }
    }

    /// The chance that a packet goes twice.
    pub fn duplicate(self, duplicate: f64) -> Self {
        Self { duplicate, ..self }
    }
}

/// What happens to one packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Fate {
    pub dropped: bool,
    pub delayed: bool,
    pub repeated: bool,
}

#[derive(Debug)]
pub(super) struct Dice {
    faults: Faults,
    random: fastrand::Rng,
}

impl Dice {
    /// `None` if there are no faults to roll for. Each leg has its own.
    pub(super) fn new(faults: Faults, leg: u64) -> Result<Option<Self>> {
        let chances = [faults.drop, faults.reorder, faults.duplicate];
        if let Some(wrong) = chances.iter().find(|chance| !(0.0..=1.0).contains(*chance)) {
            return Err(Error::invalid(format!(
                "a fault cannot have a chance of {wrong}; give one from 0 to 1"
            )));
        }
        // Seeds that differ in one bit give related numbers, so a leg's seed is itself drawn.
        let first = fastrand::Rng::with_seed(faults.seed);
        let random = (0..leg).fold(first, |mut random, _| random.fork());
        Ok((chances != [0.0; 3]).then_some(Self { faults, random }))
    }

    pub(super) fn roll(&mut self) -> Fate {
        Fate {
            dropped: self.random.f64() < self.faults.drop,
            delayed: self.random.f64() < self.faults.reorder,
            repeated: self.random.f64() < self.faults.duplicate,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_legs_lose_packets_independently() {
        for seed in 0..4 {
            let mut faults = Faults::new(seed);
            faults.drop = 0.5;
            let [mut main, mut backup] = [0, 1].map(|leg| Dice::new(faults, leg).unwrap().unwrap());
            let on_both = (0..4000).filter(|_| main.roll().dropped & backup.roll().dropped);
            assert!((850..1150).contains(&on_both.count()));
        }
    }
}
