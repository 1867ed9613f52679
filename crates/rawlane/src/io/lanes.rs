//! Opening the lanes of a receiver of frames or datagrams, on any back end.

use super::Adapter;
use super::kernel::{self, KernelLanes};
use crate::backend::verbs::rx::CardLanes;
use crate::error::{Error, Result};
use crate::queue::{LaneOptions, Lanes, Level, Rule};

const MAX_SPREAD: usize = 64;

fn boxed(lanes: impl Lanes + 'static) -> Box<dyn Lanes> {
    Box::new(lanes)
}

impl Adapter {
    /// With no lane joined yet.
    pub(crate) fn lanes(&self, options: &LaneOptions, level: Level) -> Result<Box<dyn Lanes>> {
        match self.card() {
            Some(card) => CardLanes::new(card, options.clone()).map(boxed),
            None => self.kernel_lanes(options, level).map(boxed),
        }
    }

    pub(crate) fn kernel_lanes(&self, options: &LaneOptions, level: Level) -> Result<KernelLanes> {
        KernelLanes::new(self, options.clone(), level, self.uses_xdp(level)?)
    }

    /// For `count` receivers with one lane each, which share the rule's packets by sender.
    pub(crate) fn spread(
        &self,
        (options, level): (&LaneOptions, Level),
        rule: Rule,
        count: usize,
    ) -> Result<Vec<Box<dyn Lanes>>> {
        if !(1..=MAX_SPREAD).contains(&count) || rule.udp.is_none() {
            return Err(Error::invalid(format!(
                "only UDP can be spread, and over 1 to {MAX_SPREAD} receivers"
            )));
        }
        Ok(match self.card() {
            Some(card) => {
                let all = (0..count).map(|_| CardLanes::new(card.clone(), options.clone()));
                let mut all = all.collect::<Result<Vec<_>>>()?;
                CardLanes::spread(&mut all, rule)?;
                all.into_iter().map(boxed).collect()
            }
            None => {
                if self.uses_xdp(level)? {
                    // Before the filter comes, which may reset the link.
                    kernel::check_port(self, &[rule], level)?;
                }
                let all = (0..count).map(|_| self.kernel_lanes(options, level));
                let mut all = all.collect::<Result<Vec<_>>>()?;
                KernelLanes::spread(&mut all, rule)?;
                all.into_iter().map(boxed).collect()
            }
        })
    }
}
