//! Knowing a feed's next packet at sight, so that the user can have it before it is placed.

use super::Stream;
use crate::format::NextHeader;
use crate::memory::Split;
use crate::place::context::Context;
use crate::place::order::Order;

/// The packet that will be the next block, if it is the next to come and is as predicted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Due {
    /// A bit for each leg that it may come on. Those past the last leg are set.
    pub legs: u64,
    pub first_key: u64,
    pub segment: u64,
    pub header: NextHeader,
    pub split: Split,
}

impl Stream {
    /// It asks all that the way to [`Self::take_lent_runs`] will, but for the packet's bytes.
    pub(in crate::place) fn due(&mut self, context: &Context) -> Option<Due> {
        let may_not_lead = |&leg: &u8| self.waits_for_main(leg, context) || self.distrusts(leg);
        let backups = 1..context.legs.count() as u8;
        let legs = (backups.filter(may_not_lead)).fold(u64::MAX, |legs, leg| legs & !(1 << leg));
        let is_calm = self.is_calm();
        let (Order::Messages(feed), [only]) = (&mut self.order, &self.predictions.sources[..])
        else {
            return None;
        };
        let prediction = (only.prediction.as_ref()).filter(|it| is_calm && it.ends.is_none())?;
        let (_, wanted) = feed.room(prediction.next.row)?;
        let header = prediction.template.next_header()?;
        // That may have opened a block, and so used up the room.
        (wanted > 0 && feed.has_room()).then(|| Due {
            legs,
            first_key: feed.id_before(prediction.next.row + 1).key,
            segment: feed.store.output.segment_number(),
            header,
            split: prediction.split,
        })
    }
}
