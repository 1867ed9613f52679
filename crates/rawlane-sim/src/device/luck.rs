//! The random faults that strike a queue itself, and through it the port.

use super::Port;
use crate::dice::{Dice, RandomFault};
use crate::fault::PortFault;
use crate::wire::Tally;

/// The most steps of the device for which a completion is delayed.
const MAX_DELAY: usize = 24;

pub struct Luck(pub Dice);

impl Luck {
    fn strikes(&mut self, port: &Port, fault: RandomFault) -> bool {
        let strikes = self.0.strikes(fault);
        if strikes {
            port.log.count(Tally::Struck(fault), 1);
        }
        strikes
    }

    pub fn fails(&mut self, port: &Port) -> bool {
        self.strikes(port, RandomFault::Error)
    }

    /// For how many steps the next completion waits.
    pub fn delay(&mut self, port: &Port) -> usize {
        match self.strikes(port, RandomFault::Delay) {
            true => self.0.up_to(MAX_DELAY),
            false => 0,
        }
    }

    /// A frame has passed. The fault that it may bring on the port happens when the step ends.
    pub fn shake_port(&mut self, port: &mut Port) {
        if port.due_fault.is_none() && port.wire.carries_frames() {
            if self.strikes(port, RandomFault::Remove) {
                port.due_fault = Some(PortFault::Remove);
            } else if self.strikes(port, RandomFault::Flap) {
                port.due_fault = Some(PortFault::LinkFlap);
            }
        }
    }
}
