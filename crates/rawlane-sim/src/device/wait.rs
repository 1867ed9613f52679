//! A WAIT descriptor, which holds its send queue until a time on the card's real-time clock.

use super::Fault;
use crate::config::{Config, Feature};
use crate::packet::be32;
use crate::sys;

/// The opcode's modifier for a wait on time.
pub const ON_TIME: u8 = 2;
const LEN: usize = 48;
const CONDITION: usize = 16;
const TIME: usize = 32;
const MASK: usize = 40;
/// The stated time is before the clock's, on a circle.
const CYCLIC_LESS: u32 = 5;
/// The nanoseconds, and three bits of the seconds above them.
const EIGHT_SECONDS: u64 = (1 << 35) - 1;

fn be64(bytes: &[u8], at: usize) -> u64 {
    u64::from(be32(bytes, at)) << 32 | u64::from(be32(bytes, at + 4))
}

fn now() -> u64 {
    let (seconds, nanoseconds) = sys::real_time();
    seconds << 32 | nanoseconds
}

#[derive(Clone, Copy)]
pub struct Wait {
    /// Seconds above nanoseconds.
    time: u64,
}

impl Wait {
    pub(super) fn decode(wqe: &[u8], config: &Config) -> Result<Self, Fault> {
        let refuse = |rule: String| Err(Fault::operation(rule));
        if !config.has(Feature::WaitOnTime) {
            return refuse("this card cannot wait for a time; look at wait_on_time first".into());
        } else if wqe.len() != LEN {
            return refuse(format!(
                "its size is {} DS, and a WAIT has 3",
                wqe.len() / 16
            ));
        }
        let (condition, time, mask) = (be32(wqe, CONDITION), be64(wqe, TIME), be64(wqe, MASK));
        if condition != CYCLIC_LESS {
            refuse(format!(
                "its condition is {condition:#x}, and only 5 is supported"
            ))
        } else if mask != EIGHT_SECONDS {
            refuse(format!(
                "its mask is {mask:#x}, and the real-time clock needs {EIGHT_SECONDS:#x}"
            ))
        } else if time as u32 >= 1_000_000_000 {
            refuse(format!(
                "its time {time:#x} is not seconds above nanoseconds"
            ))
        } else {
            Ok(Self { time })
        }
    }

    /// The comparison reaches four seconds each way.
    pub fn is_over(self) -> bool {
        now().wrapping_sub(self.time) & EIGHT_SECONDS <= EIGHT_SECONDS / 2
    }

    /// Whether the comparison takes it for another time.
    pub fn is_out_of_reach(self) -> bool {
        now().abs_diff(self.time) > EIGHT_SECONDS / 2
    }
}

pub fn describe(wqe: &[u8]) -> Option<String> {
    let time = (wqe.len() >= LEN).then(|| be64(wqe, TIME))?;
    Some(format!("until {}.{:09}", time >> 32, time as u32))
}
