//! Packets that are as predicted, which is nearly all of them. For each run: match the template,
//! admit the packets to the window, give them their slots, and count them.

use super::Stream;
use super::prediction::Prediction;
use crate::memory::Lease;
use crate::place::account::{Ledger, Placed};
use crate::place::order::{Order, Window};
use crate::place::packet::{LentBatch, Times};
use crate::place::store::{Homes, Store};

impl Stream {
    /// Keeps the lease's leading packets that are as predicted, and tells how many.
    #[inline]
    pub(in crate::place) fn take_landed_run(
        &mut self,
        lease: &mut Lease,
        times: Times<'_>,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        self.is_calm().then_some(())?;
        let window = (self.order.window()).filter(|window| window.store.has_lent(lease))?;
        let source = lease.column();
        let prediction = (self.predictions.sources.get_mut(source)?.prediction).as_mut()?;
        let homes = window.column_room(source, prediction.next)?;
        let len = prediction.take_landed(lease, window.store.table(), homes.len);
        (len > 0).then_some(())?;
        keep_run(
            (window, homes),
            prediction,
            lease.take_front(len),
            times,
            ledger,
        );
        self.predictions.note_run(source);
        Some(len)
    }

    /// Copies the leading datagrams that are as predicted, and tells how many.
    #[inline]
    pub(in crate::place) fn take_lent_runs(
        &mut self,
        batch: &LentBatch<'_>,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        self.is_calm().then_some(())?;
        let [only] = &mut self.predictions.sources[..] else {
            return self.take_interleaved(batch, ledger);
        };
        let prediction = only.prediction.as_mut()?;
        let run = match &mut self.order {
            Order::Slots(window) => {
                let homes = window.room(0, prediction.next)?;
                let candidates = prediction.of_its_ends(batch.first(homes.len));
                let len = prediction.template.take_datagrams(candidates);
                let run = (len > 0).then(|| batch.first(len))?;
                let first = window.admit_run(0, &mut prediction.next, len);
                window.store.copy_run(homes, &run, prediction.split);
                for index in window.store.output.headers_to_note(len) {
                    let (key, datagram) = (first.wrapping_add(index as u64), run.datagrams[index]);
                    (window.store.output).note_header(key, 0, prediction.kept_header(datagram));
                }
                run.datagrams
            }
            Order::Messages(feed) => {
                let (homes, wanted) = feed.room(prediction.next.row)?;
                let candidates = prediction.of_its_ends(batch.first(homes.len));
                let (len, messages) = prediction.template.take_messages(candidates, wanted);
                let run = (len > 0).then(|| batch.first(len))?;
                feed.store.copy_run(homes, &run, prediction.split);
                feed.admit_run(len, messages, ledger);
                prediction.next.row += messages;
                run.datagrams
            }
        };
        let bytes = payload_bytes(self.order.store(), prediction, run);
        ledger.place(Placed::predicted(0, run.len(), bytes, true));
        self.predictions.note_run(0);
        Some(run.len())
    }

    /// Shows the last packet of each run to all that a packet read in full is measured against.
    #[inline]
    pub(in crate::place) fn note_runs(&mut self) {
        while let Some((source, prediction)) = self.predictions.pop_unnoted() {
            if let Order::Slots(window) = &self.order {
                let id = window.id_before(source, prediction.next);
                let counters = prediction.template.last_counters();
                self.reader.note(counters, &id, true);
            }
            if self.source_counts.are_several() {
                let run = (
                    std::mem::replace(&mut prediction.noted, prediction.next),
                    prediction.next,
                );
                self.note_run_of_leg(self.legs.current, source, run);
            }
        }
    }
}

/// Places landed packets that the prediction's template has taken, and for which there is room.
#[inline(always)]
pub(super) fn keep_run(
    (window, homes): (&mut Window, Homes),
    prediction: &mut Prediction,
    run: Lease,
    times: Times<'_>,
    ledger: &mut Ledger,
) {
    let (source, len) = (run.column(), run.len());
    let first = window.admit_run(source, &mut prediction.next, len);
    let store = &mut window.store;
    let is_copied = store.keep_run(homes, run, times);
    for index in store.output.headers_to_note(len) {
        let key = first.wrapping_add(index as u64);
        store.note_kept_header((source, homes), index, key, prediction.kept_header_len);
    }
    let bytes = len * store.shape.payload_len;
    ledger.place(Placed::predicted(source, len, bytes, is_copied));
}

#[inline(always)]
fn payload_bytes(store: &Store, prediction: &Prediction, run: &[&[u8]]) -> usize {
    let around = prediction.split.start + prediction.split.trailer_len;
    match store.payloads.uniform {
        true => run.len() * store.payloads.slot_len,
        false => run.iter().map(|datagram| datagram.len() - around).sum(),
    }
}
