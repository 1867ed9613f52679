//! The runs of several sources, which are mixed within a batch. A source's run is opened by its first
//! packet there, takes its packets one by one, and is admitted and counted when it is closed.

use arrayvec::ArrayVec;

use super::Stream;
use super::prediction::{Prediction, Predictions};
use crate::memory::{Hints, Split};
use crate::place::account::{Ledger, Placed};
use crate::place::order::Window;
use crate::place::packet::LentBatch;
use crate::queue::MOST_LENT;

/// One source's packets in the present batch.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct OpenRun {
    /// The next one's home, and how many more have theirs at the usual distance.
    slot: usize,
    left: usize,
    /// How many had when it was opened.
    room: usize,
    /// The datagrams' bytes, and the last one's index.
    bytes: usize,
    last: usize,
    /// Whether it is among those to be closed, and whether it has been closed with packets.
    is_listed: bool,
    has_taken: bool,
}

/// What the open runs have in common.
struct Pass<'a, 'b> {
    window: &'a mut Window,
    batch: &'a LentBatch<'b>,
    ledger: &'a mut Ledger,
    /// Each packet may try two.
    open: ArrayVec<usize, { 2 * MOST_LENT }>,
    copying: Option<(Split, Hints)>,
    /// Up to this many packets, no source can have fallen out of the window.
    end: usize,
}

impl Stream {
    /// Copies the leading datagrams that their sources' templates take, and tells how many.
    pub(super) fn take_interleaved(
        &mut self,
        batch: &LentBatch<'_>,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        let (window, predictions) = (self.order.window()?, &mut self.predictions);
        let (mut likelier, mut other) = predictions.guesses()?;
        let (stride, mut slots, mut taken) = (window.stride(), [0; MOST_LENT], 0);
        let mut pass = Pass {
            window,
            batch,
            ledger,
            open: ArrayVec::new(),
            copying: None,
            end: batch.datagrams.len().min(MOST_LENT),
        };
        let (mut source, mut last) = (likelier, predictions.last);
        while taken < pass.end {
            let (own, datagram) = (&mut predictions.sources[source], batch.datagrams[taken]);
            if let Some(prediction) = &mut own.prediction
                && (own.run.left > 0
                    || pass.open(source, prediction, &mut own.run, taken).is_some())
                && (prediction.ends.is_none() || prediction.ends == batch.ends(taken))
                && prediction.template.takes(datagram)
            {
                let run = &mut own.run;
                slots[taken % MOST_LENT] = run.slot as u32;
                (run.slot, run.left) = (run.slot + stride, run.left - 1);
                (run.bytes, run.last) = (run.bytes + datagram.len(), taken);
                (likelier, other) = Predictions::guess(source, own.successor, source == last);
                (last, source, taken) = (source, likelier, taken + 1);
            } else if source != other {
                source = other;
            } else {
                break;
            }
        }
        (predictions.last, predictions.repeats) = (last, likelier == last);
        while let Some(source) = pass.open.pop() {
            let own = &mut predictions.sources[source];
            if let Some(prediction) = &mut own.prediction {
                pass.close(source, prediction, &mut own.run);
            }
            if std::mem::take(&mut own.run).has_taken {
                predictions.note_run(source);
            }
        }
        let (split, hints) = pass.copying.filter(|_| taken > 0)?;
        let slots = &slots[..taken];
        (pass.window.store).copy_each(slots, &batch.first(taken), split, hints);
        Some(taken)
    }
}

impl Pass<'_, '_> {
    /// Finds room for the source's next packets, when `taken` of the batch have their slots.
    #[inline(never)]
    fn open(
        &mut self,
        source: usize,
        prediction: &mut Prediction,
        run: &mut OpenRun,
        taken: usize,
    ) -> Option<()> {
        match std::mem::replace(&mut run.is_listed, true) {
            true => self.close(source, prediction, run),
            false => self.open.push(source),
        }
        let lag_left = self.window.lag_left(prediction.next)?.min(MOST_LENT as u64) as usize;
        let homes = self.window.room(source, prediction.next)?;
        let homes = (self.window.store.unlent(source, homes)).filter(|_| taken <= lag_left)?;
        let hints = self.window.store.hints(homes, self.batch.are_packed);
        let (split, _) = self.copying.get_or_insert((prediction.split, hints));
        (*split == prediction.split).then_some(())?;
        self.end = self.end.min(lag_left + 1);
        (run.slot, run.left, run.room) = (homes.slot, homes.len, homes.len);
        Some(())
    }

    #[inline]
    fn close(&mut self, source: usize, prediction: &mut Prediction, run: &mut OpenRun) {
        let len = run.room - run.left;
        (run.room, run.left) = (0, 0);
        if len == 0 {
            return;
        }
        let first = self.window.admit_run(source, &mut prediction.next, len);
        if prediction.kept_header_len > 0 {
            let header = prediction.kept_header(self.batch.datagrams[run.last]);
            let key = first.wrapping_add(len as u64 - 1);
            self.window.store.output.note_header(key, source, header);
        }
        let around = prediction.split.start + prediction.split.trailer_len;
        let bytes = std::mem::take(&mut run.bytes) - len * around;
        self.ledger
            .place(Placed::predicted(source, len, bytes, true));
        run.has_taken = true;
    }
}
