//! Packets that are as predicted, which is nearly all of them. For each run: match the template,
//! admit the packets to the window, give them their slots, and count them.

use std::ops::Range;

use super::Stream;
use super::prediction::Prediction;
use crate::place::account::{Ledger, Placed};
use crate::place::order::Order;
use crate::place::packet::{LentBatch, Times};
use crate::place::store::Store;

impl Stream {
    /// Keeps the leading packets of these slots that are as predicted, and tells how many.
    #[inline]
    pub(in crate::place) fn take_landed_run(
        &mut self,
        slots: Range<usize>,
        times: Times<'_>,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        self.is_calm().then_some(())?;
        let window = self.order.window()?;
        let prediction = self.predictions.sources.first_mut()?.prediction.as_mut()?;
        let (rows, homes) = (prediction.rows?, window.room(0, prediction.next)?);
        let candidates = slots.start..slots.end.min(slots.start + homes.len);
        let bytes = window.store.rows(candidates, rows.are_payloads);
        let len = (prediction.template).take_rows(bytes, rows.stride, rows.offset);
        (len > 0).then_some(())?;

        let first = window.admit_run(0, &mut prediction.next, len);
        let store = &mut window.store;
        store.keep(homes, slots.start..slots.start + len, times);
        for index in store.output.headers_to_note(len) {
            let key = first.wrapping_add(index as u64);
            store.note_landed_header(slots.start + index, key, prediction.kept_header_len);
        }
        ledger.place(Placed::predicted(
            0,
            len,
            len * store.shape.payload_len,
            false,
        ));
        self.predictions.note_run(0);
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
                let candidates = prediction.of_its_sender(batch.first(homes.len));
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
                let candidates = prediction.of_its_sender(batch.first(homes.len));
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
    pub(super) fn note_runs(&mut self) {
        while let Some((source, prediction)) = self.predictions.pop_unnoted() {
            if let Order::Slots(window) = &self.order {
                let id = window.id_before(source, prediction.next);
                let counters = prediction.template.last_counters();
                self.reader.keyer.note(&counters, id.key, source, true);
                if self.source_counts.are_several() {
                    self.source_counts.note(&id, 0, id.key, 1);
                    self.pending.note_other_packet();
                }
            }
        }
    }
}

#[inline(always)]
fn payload_bytes(store: &Store, prediction: &Prediction, run: &[&[u8]]) -> usize {
    let around = prediction.split.start + prediction.split.trailer_len;
    match store.payloads.uniform {
        true => run.len() * store.payloads.slot_len,
        false => run.iter().map(|datagram| datagram.len() - around).sum(),
    }
}
