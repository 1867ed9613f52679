//! Seeded chance: which frames a random fault strikes, and how long compressed blocks are.

use crate::config::Config;

/// A fault that strikes each frame with some chance. The seed decides which frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RandomFault {
    /// The frame never reaches its receiver.
    Drop,
    /// The frame arrives after up to eight later ones.
    Reorder,
    /// The frame arrives twice.
    Duplicate,
    /// One bit of the frame's payload is flipped, so that its checksum fails.
    Corrupt,
    /// The frame's completion is held back, and those behind it too.
    Delay,
    /// The frame's descriptor completes with a protection error, which stops its queue.
    Error,
    /// The link goes down, and comes back some 50 ms later.
    Flap,
    /// The card is removed.
    Remove,
}

impl RandomFault {
    pub(crate) const COUNT: usize = Self::Remove as usize + 1;
}

/// SplitMix64's output function.
fn mix(mut bits: u64) -> u64 {
    bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// One queue's luck. Each kind of fault counts its own throws, so one fault does not move another.
pub(crate) struct Dice {
    seed: u64,
    chances: [f64; RandomFault::COUNT],
    /// The last is for sizes.
    throws: [u64; RandomFault::COUNT + 1],
}

impl Dice {
    /// Dice of the same seed and `stream` fall alike.
    pub fn new(config: &Config, stream: u64) -> Self {
        Self {
            seed: mix(mix(config.seed) ^ stream),
            chances: config.chances,
            throws: [0; _],
        }
    }

    fn throw(&mut self, kind: usize) -> u64 {
        self.throws[kind] += 1;
        mix(self.seed ^ mix(self.throws[kind] << 4 | kind as u64))
    }

    pub fn strikes(&mut self, fault: RandomFault) -> bool {
        const ONE: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        let chance = self.chances[fault as usize];
        chance > 0.0
            && ((self.throw(fault as usize) >> (64 - f64::MANTISSA_DIGITS)) as f64) < chance * ONE
    }

    /// A number from 1 to `most`.
    pub fn up_to(&mut self, most: usize) -> usize {
        1 + (self.throw(RandomFault::COUNT) % most as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hits(seed: u64, stream: u64, chance: f64, others: f64) -> Vec<u32> {
        let mut chances = [others; _];
        chances[RandomFault::Drop as usize] = chance;
        let config = Config {
            seed,
            chances,
            ..Config::default()
        };
        let mut dice = Dice::new(&config, stream);
        let mut strikes = || {
            dice.strikes(RandomFault::Corrupt);
            dice.strikes(RandomFault::Drop)
        };
        (0..100_000).filter(|_| strikes()).collect()
    }

    #[test]
    fn the_seed_and_the_stream_alone_decide() {
        let first = hits(1, 0, 0.01, 0.0);
        assert!((900..1100).contains(&first.len()), "{}", first.len());
        assert_eq!(hits(1, 0, 0.01, 0.5), first);
        assert_ne!(hits(2, 0, 0.01, 0.0), first);
        assert_ne!(hits(1, 1, 0.01, 0.0), first);
        assert_eq!(
            [0.0, 1.0].map(|chance| hits(1, 0, chance, 0.0).len()),
            [0, 100_000]
        );
    }
}
