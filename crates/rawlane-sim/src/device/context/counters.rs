//! Flow counters. The senders count, in the slots of the rules.

use super::Context;
use crate::device::Port;
use crate::sys::{EBUSY, EINVAL, Errno};

/// What a flow asks of a set of counters.
pub struct Counting {
    pub handle: u32,
    /// What is counted, 0 for packets and 1 for bytes, and the index of the value that it adds to.
    /// Only the first of a set's flows has any.
    pub points: Vec<(usize, usize)>,
}

#[derive(Default)]
pub struct Counters {
    points: Vec<(usize, usize)>,
    /// The packets and bytes of its flows that are gone.
    retired: [u64; 2],
}

impl Context {
    pub fn create_counters(&mut self, port: &Port) -> u32 {
        let handle = port.wire.unique_number();
        self.counters.insert(handle, Counters::default());
        handle
    }

    fn counted_slots(&self, handle: u32) -> impl Iterator<Item = usize> {
        let flows = self.flows.values();
        (flows.filter(move |flow| flow.counters == Some(handle))).map(|flow| flow.slot)
    }

    pub(super) fn bind_counters(&mut self, counting: Counting) -> Result<u32, Errno> {
        let counters = self.counters.get_mut(&counting.handle).ok_or(EINVAL)?;
        if !counting.points.is_empty() {
            counters.points = counting.points;
        }
        (!counters.points.is_empty())
            .then_some(counting.handle)
            .ok_or(EINVAL)
    }

    /// Keeps what a flow has counted, before it goes.
    pub(super) fn retire_counts(&mut self, handle: u32, counts: [u64; 2]) {
        if let Some(Counters { retired, .. }) = self.counters.get_mut(&handle) {
            *retired = [retired[0] + counts[0], retired[1] + counts[1]];
        }
    }

    pub fn read_counters(&self, port: &Port, handle: u32, room: usize) -> Result<Vec<u64>, Errno> {
        let counters = self.counters.get(&handle).ok_or(EINVAL)?;
        if self.counted_slots(handle).next().is_none() {
            let rule = "read while no flow counts in them (EINVAL)";
            return (port.log).refuse(EINVAL, format_args!("counters {handle:#x}: {rule}"));
        }
        let mut values = vec![0; room];
        for &(kind, index) in &counters.points {
            let slots = self.counted_slots(handle);
            let live: u64 = slots.map(|slot| port.wire.rule_counts(slot)[kind]).sum();
            *values.get_mut(index).ok_or(EINVAL)? += counters.retired[kind] + live;
        }
        Ok(values)
    }

    pub fn destroy_counters(&mut self, port: &Port, handle: u32) -> Result<(), Errno> {
        if self.counted_slots(handle).next().is_some() {
            let rule = "destroyed while a flow counts in them (EBUSY)";
            return (port.log).refuse(EBUSY, format_args!("counters {handle:#x}: {rule}"));
        }
        self.counters.remove(&handle).map(drop).ok_or(EINVAL)
    }
}
