//! Where sources count apart, one may begin again, or come late, at any number. Its packets then fit
//! no row, so the sources are lined up afresh.

use super::Stream;
use super::reshape::Change;
use crate::place::account::SegmentCause;
use crate::place::astray::Astray;
use crate::place::context::Context;

impl Stream {
    /// Ends the segment, unless the suspect's column is being filled, as beside a second sender.
    #[cold]
    pub(in crate::place) fn realign(&mut self, context: &mut Context) -> Option<()> {
        let id = context.astray.suspect.take()?;
        let source = self.reader.sources.as_mut()?.find(id)?;
        let may_end = self.may_change(context) && self.question.is_none() && self.change.is_none();
        let (sources, least) = (self.reader.grid.sources, self.reader.keyer.window / 2);
        let window = self.order.window()?;
        let top = (0..sources).map(|other| window.next_of(other).row).max()?;
        (may_end && top - window.next_of(source).row > least).then_some(())?;
        // They would begin the next segment before the other sources' packets.
        while let Some((suspect, held)) = self.pending.pop_first() {
            context.refuse_held(suspect.refusal, held);
        }
        let highest = self.order.sequence().lead().1;
        self.change = Some(Change::at_once(SegmentCause::Sources, highest));
        context.astray = Astray::default();
        Some(())
    }
}
