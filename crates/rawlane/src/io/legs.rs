//! Two sources that carry the same stream, as one.

use std::time::Duration;

use crate::error::Result;
use crate::host;
use crate::memory::SliceList;
use crate::queue::{Arrival, Source};

/// Two queues give no order of arrival, so the leg whose keys are behind is read first. Until that
/// is known, each has turns of this many packets.
const TURN: usize = 64;
/// The other leg is read once in so many calls anyway, as its keys may have moved.
const PROBE_EVERY: usize = 1024;
/// An empty leg is asked last for so many calls, as asking may take a system call.
const REST: usize = 16;

/// The sources must lend their packets, as neither is given slots.
pub(crate) struct Legs<S> {
    sources: [S; 2],
    names: [String; 2],
    /// Calls since both were empty.
    calls: usize,
    behind: Option<u8>,
    /// The leg that was last found empty, and the call until which it rests.
    resting: (usize, usize),
    /// Why a leg has been given up. The other carries the stream on.
    failure: Option<(usize, String)>,
}

impl<S: Source> Legs<S> {
    pub(crate) fn new(sources: [S; 2], names: [String; 2]) -> Self {
        Self {
            sources,
            names,
            calls: 0,
            behind: None,
            resting: (0, 0),
            failure: None,
        }
    }

    fn working(&mut self) -> impl Iterator<Item = &mut S> {
        let failed = self.failure.as_ref().map(|&(leg, _)| leg);
        let legs = self.sources.iter_mut().enumerate();
        legs.filter_map(move |(leg, source)| (Some(leg) != failed).then_some(source))
    }

    fn drops_of_both(&self, drops: fn(&S) -> Option<u64>) -> Option<u64> {
        let [main, backup] = &self.sources;
        let counter = main.drop_counter();
        if counter.is_some() && counter == backup.drop_counter() {
            return drops(main);
        }
        Some(drops(main)? + drops(backup)?)
    }

    fn has_failed(&self, leg: usize) -> bool {
        matches!(self.failure, Some((failed, _)) if failed == leg)
    }
}

impl<S: Source> Source for Legs<S> {
    const IS_LIVE: bool = S::IS_LIVE;
    const IS_IN_KERNEL: bool = S::IS_IN_KERNEL;

    fn name(&self) -> &'static str {
        self.sources[0].name()
    }

    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        self.calls = self.calls.wrapping_add(1);
        let is_resting = self.calls < self.resting.1;
        let backup_is_first = match self.behind {
            _ if is_resting => self.resting.0 == 0,
            Some(leg) => (leg == 1) != self.calls.is_multiple_of(PROBE_EVERY),
            None => self.calls / TURN % 2 == 1,
        };
        let [main, backup] = &mut self.sources;
        let order = match backup_is_first {
            false => [(0, main), (1, backup)],
            true => [(1, backup), (0, main)],
        };
        for (leg, source) in order {
            if matches!(self.failure, Some((failed, _)) if failed == leg) {
                continue;
            }
            match source.next(most, datagrams) {
                Ok(None) => self.resting = (leg, self.calls.saturating_add(REST)),
                Ok(Some(mut arrival)) => {
                    if let Arrival::Lent(lent) = &mut arrival {
                        lent.leg = leg as u8;
                    }
                    return Ok(Some(arrival));
                }
                Err(error) if self.failure.is_some() => return Err(error),
                Err(error) => {
                    let name = &self.names[leg];
                    let warning = format!("only the other leg goes on, as {name} failed: {error}");
                    self.failure = Some((leg, warning));
                }
            }
        }
        (self.calls, self.resting) = (0, (0, 0));
        Ok(None)
    }

    fn stop(&mut self) -> Result<()> {
        let stopped: Vec<_> = self.working().map(S::stop).collect();
        stopped.into_iter().collect()
    }

    fn has_ended(&self) -> bool {
        (0..2).all(|leg| self.has_failed(leg) || self.sources[leg].has_ended())
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        let mut descriptors = [None; 2];
        for (descriptor, source) in descriptors.iter_mut().zip(self.working()) {
            // A failure to arm shows again in `next`, which gives the leg up.
            *descriptor = source.arm().ok().flatten();
            if descriptor.is_none() {
                return Ok(());
            }
        }
        host::wait_until_readable(descriptors, timeout);
        Ok(())
    }

    #[inline]
    fn prefer_leg(&mut self, leg: Option<u8>) {
        self.behind = leg;
    }

    fn legs(&self) -> Vec<String> {
        self.names.to_vec()
    }

    fn host_drops(&self) -> Option<u64> {
        self.drops_of_both(S::host_drops)
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.drops_of_both(S::recent_host_drops)
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.sources.iter().flat_map(S::warnings).collect();
        warnings.dedup();
        warnings.extend(self.failure.iter().map(|(_, warning)| warning.clone()));
        warnings
    }
}
