//! Packets that follow on from the highest, which are placed many at a time.

use super::Window;
use crate::memory::Run;
use crate::place::counter::Step;
use crate::place::ledger::{Ledger, Placed};
use crate::place::packet::Spot;
use crate::queue::Source;

impl Window {
    /// Copies up to `most` of the source's datagrams to the positions after the highest, for as long
    /// as each `is_next`. It opens no block, so there is as much room afterwards as before.
    #[inline(always)]
    pub(in crate::place) fn copy_run<S: Source>(
        &mut self,
        source: &mut S,
        most: usize,
        ledger: &mut Ledger,
        mut is_next: impl FnMut(&[u8]) -> bool,
    ) -> Option<usize> {
        let span = self.span.as_ref().filter(|_| self.payloads.uniform)?;
        let next = span.highest + 1;
        let wanted = self.end(span).saturating_sub(next).min(most as u64);
        let count = self.store.fill_run(
            next,
            wanted as usize,
            #[inline(always)]
            |mut filler| {
                source.lend_while(
                    filler.datagram_len(),
                    filler.room(),
                    #[inline(always)]
                    move |datagram| is_next(datagram) && filler.push(datagram, S::IS_PACKED),
                )
            },
        )?;
        if count > 0 {
            self.advance(next, count, true, ledger);
        }
        Some(count)
    }

    /// The spot and the header of the highest packet, if it is full and its frame goes on.
    #[inline]
    pub(in crate::place) fn highest_within_frame(&self) -> Option<(Spot, &[u8])> {
        let span = self
            .span
            .as_ref()
            .filter(|span| span.highest >= span.first)?;
        let part = span.highest.checked_sub(span.top_row * span.width)? as usize;
        if part + 1 >= self.grid.parts {
            return None;
        }
        let spot = Spot {
            session: span.session,
            key: span.top_key(),
            source: 0,
            part,
        };
        Some((spot, self.store.header_of_full(span.highest)?))
    }

    /// Moves the leading packets of `landed` to their homes, for as long as each is ahead of the
    /// one before. After a loss, that is a ring's worth of them.
    #[inline(never)]
    pub(super) fn move_in_sequence(&mut self, landed: &mut Run, time: u64, ledger: &mut Ledger) {
        while landed.len > 0
            && let Some((position, count)) = self.next_sequence(*landed)
            && let Some(is_copied) = self
                .store
                .adopt_run(position, landed.first.run(count), time)
        {
            landed.take_front(count);
            self.advance(position, count, is_copied, ledger);
        }
    }

    /// The position of the first packet if it is ahead, and how many count on within its block.
    fn next_sequence(&self, landed: Run) -> Option<(u64, usize)> {
        let (span, keys) = (self.span.as_ref()?, self.keys.as_ref()?);
        let key = self.landed_spot(landed.first)?.key;
        let Step::Ahead(by) = self.counter.step(span.top_key(), key) else {
            return None;
        };
        let position = span.highest + by;
        let end = self.end(span).min(self.store.block_end(position));
        let most = end.saturating_sub(position).min(landed.len as u64);
        let candidates = landed.first.run(most as usize);
        let records = self.store.slots().read(candidates, keys.in_payload);
        let count = keys.in_sequence(records, span.session, key);
        (count > 0).then_some((position, count))
    }

    /// Accounts for full payloads at `count` positions, the last of which is now the highest.
    #[inline]
    fn advance(&mut self, position: u64, count: usize, is_copied: bool, ledger: &mut Ledger) {
        ledger.place(Placed {
            packets: count as u64,
            is_copied,
            ..Placed::copy(0, count * self.shape.payload_len)
        });
        self.advances += count as u64;
        if let Some(span) = &mut self.span {
            span.highest = position + count as u64 - 1;
            span.top_row = span.row(span.highest);
        }
    }
}
