//! Where sources count apart: those whose packets keep fitting no row.

use std::collections::BTreeMap;

use super::account::Refusal;
use super::packet::Envelope;
use crate::format::{Layout, SourceId};

/// A burst that is merely late has fewer packets.
const QUORUM: usize = 64;

/// The sources whose packets are refused for their keys.
#[derive(Debug, Default)]
pub(super) struct Astray {
    /// Each one's last such count, and how many have risen to it one by one.
    runs: BTreeMap<SourceId, (u64, usize)>,
    /// One that has had a quorum.
    pub suspect: Option<SourceId>,
}

impl Astray {
    pub(super) fn note(
        &mut self,
        refusal: Refusal,
        layout: &Layout,
        (datagram, envelope): (&[u8], &Envelope),
    ) -> Option<()> {
        use Refusal::{Conflict, Late, Stray, Uncompared};
        let is_for_key = matches!(refusal, Late | Stray | Conflict | Uncompared);
        (is_for_key && envelope.leg == 0 && layout.counts_apart()).then_some(())?;
        let prefix = envelope.prefix(datagram);
        let reading = layout.read(prefix, &[]).ok()?;
        let id = (layout.source_id(prefix, (&reading, &[]), envelope.ends.as_ref())).ok()?;
        if self.runs.len() > layout.max_sources {
            self.runs.clear();
        }
        let (count, (last, len)) = (reading.counters.major, self.runs.entry(id).or_default());
        let goes_on = count == last.wrapping_add(1) || count == 0;
        (*last, *len) = (count, if goes_on { *len + 1 } else { 1 });
        if *len == QUORUM {
            (self.suspect, *len) = (Some(id), 0);
        }
        Some(())
    }
}
