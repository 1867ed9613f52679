//! Placed packets that turn out to belong elsewhere: in the next segment, or aside.

use std::net::IpAddr;

use super::Stream;
use crate::format::Ends;
use crate::place::account::Refusal;
use crate::place::context::Context;
use crate::place::packet::{Envelope, Held, PacketId};

/// What it takes to put placed packets together again.
#[derive(Debug)]
pub(super) struct Origins {
    /// Whether the slots have all their bytes.
    pub are_whole: bool,
    /// By source.
    ends: Box<[Option<Ends>]>,
    /// The host of the last packet that was read in full on the main leg, and whether there were several.
    sender: Option<(IpAddr, bool)>,
    /// When the last batch came.
    pub time: u64,
}

impl Origins {
    pub(super) fn new(sources: usize) -> Self {
        Self {
            are_whole: true,
            ends: vec![None; sources].into(),
            sender: None,
            time: 0,
        }
    }

    #[inline]
    pub(super) fn note_placed(&mut self, source: usize, is_whole: bool, envelope: &Envelope) {
        self.are_whole &= is_whole;
        if envelope.ends.is_some() {
            self.ends[source] = envelope.ends;
        }
        if let Some(host) = envelope.main_sender() {
            let were_several = (self.sender).is_some_and(|(last, were)| were || last != host);
            self.sender = Some((host, were_several));
        }
    }

    /// Whether a jump comes from another host than the one that has sent the count so far.
    pub(super) fn changes_sender(&mut self, envelope: &Envelope) -> bool {
        let both = self.sender.take().zip(envelope.main_sender());
        both.is_some_and(|((last, were_several), host)| !were_several && last != host)
    }

    /// For a packet of this leg whose own envelope is gone.
    pub(super) fn envelope(&self, leg: u8) -> Envelope {
        Envelope {
            leg,
            time: self.time,
            ..Envelope::default()
        }
    }
}

impl Stream {
    /// Takes the packet in this place out of the window and the account, or else all from there on,
    /// as far as they have yet to be delivered. Each comes with its source.
    pub(super) fn take_out(
        &mut self,
        (id, is_last): (&PacketId, bool),
        like: Envelope,
        context: &mut Context,
    ) -> Vec<(usize, Held)> {
        let mut packets = Vec::new();
        if let Some(window) = self.order.window() {
            window.remove(id, is_last, |source, datagram, len| {
                let ends = self.origins.ends[source];
                let envelope = Envelope {
                    missing: 0,
                    since_last: 0,
                    ends,
                    ..like
                };
                context.ledger.unplace(source, len as u64);
                packets.push((source, context.backlog.copy(datagram, &envelope)));
            });
        }
        packets
    }

    /// Likewise, to give them another outcome.
    pub(super) fn refuse_placed(
        &mut self,
        place: (&PacketId, bool),
        (refusal, leg): (Refusal, u8),
        context: &mut Context,
    ) {
        for (source, held) in self.take_out(place, self.origins.envelope(leg), context) {
            if refusal == Refusal::Stray {
                context.ledger.note_odd_source(source);
            }
            context.refuse_held(refusal, held);
        }
    }

    /// The packets from this row on, for the next segment.
    pub(super) fn take_back_rows(&mut self, key: u64, context: &mut Context) -> Vec<Held> {
        let Some(next) = self.held.first().filter(|_| self.origins.are_whole) else {
            return Vec::new();
        };
        let id = PacketId {
            key,
            ..PacketId::default()
        };
        let packets = self.take_out((&id, true), next.envelope, context);
        packets.into_iter().map(|(_, held)| held).collect()
    }

    /// Most sources are about to leave the count, and have not lost the rows in which a few went on.
    pub(super) fn refuse_rows_past(&mut self, leaving: &[bool], context: &mut Context) {
        let window = self.order.window().filter(|_| self.origins.are_whole);
        if let Some(first) = window.and_then(|window| window.first_row_past(leaving)) {
            self.refuse_placed((&first, true), (Refusal::Stray, 0), context);
        }
    }

    /// Keeps aside the rows with which a few sources would end the stream, far ahead of the others.
    pub(super) fn refuse_last_rows_of_a_few(&mut self, context: &mut Context) {
        let window = self.order.window().filter(|_| self.origins.are_whole);
        if let Some(first) = window.and_then(|window| window.first_row_of_a_few()) {
            self.refuse_placed((&first, true), (Refusal::Stray, 0), context);
        }
    }
}
