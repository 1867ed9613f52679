//! The placer's dealings with a queue for each source, and with the threads that serve them.

use super::Placer;
use crate::error::Result;
use crate::format::WantedEnds;
use crate::place::packet::{Envelope, Times};
use crate::place::state::State;
use crate::place::stream::{Claims, Stream};
use crate::queue::{Arrival, Origins, Planner, Refill, Standing, Steer};

/// Where a stream stands, for keeping its threads in step.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Progress {
    /// How many have been placed, of all sources, and how many have come to wait for other queues.
    pub placed: u64,
    pub tickets: u64,
    /// The highest key as a count of one source's packets, lost ones included.
    pub highest: u64,
    /// How far the last one's source is behind that, and how far it may be.
    pub lag: u64,
    pub most_lead: u64,
}

impl Planner for Placer {
    #[inline]
    fn aim(&mut self, refill: &mut Refill) {
        let Self { state, context, .. } = self;
        let heard = (context.steering.as_mut())
            .and_then(|steering| steering.hear(refill.queue, context.ledger.received()));
        if let (State::Running(stream), Some(source)) = (state, heard)
            && context.backlog.is_empty()
        {
            stream.aim(source, refill);
        }
    }

    fn standing(&mut self, queue: usize) -> Option<Standing> {
        let source = self.context.steering.as_ref()?.source(queue)?;
        match &self.state {
            State::Running(stream) => stream.standing(source),
            _ => None,
        }
    }

    #[inline]
    fn next_order(&mut self) -> Option<Steer> {
        let (steering, state) = (self.context.steering.as_mut()?, &self.state);
        steering.close_silent(self.context.ledger.received(), || match state {
            State::Running(stream) => stream.source_ring().map_or(0, |ring| {
                (ring.sources * (8 * stream.most_lead()).max(4 * ring.depth)) as u64
            }),
            _ => u64::MAX,
        });
        (steering.next_order()).inspect(|_| self.context.queues.are_several = true)
    }
}

impl Placer {
    /// Shows the steering some of the lent datagrams, which have been taken.
    #[inline]
    pub(super) fn sample(&mut self, origins: &dyn Origins, datagrams: &[&[u8]]) {
        let (Some(steering), State::Running(stream)) =
            (&mut self.context.steering, &mut self.state)
        else {
            return;
        };
        let mut seen = 0;
        while let Some(index) = steering.next_sample(seen, datagrams.len()) {
            seen = index + 1;
            if let Some(ring) = stream.source_ring()
                && let Some(addresses) = origins.origin(index).addresses()
                && let envelope = (Envelope {
                    ends: self.wanted_ends.map(|wanted| wanted.of(addresses)),
                    ..Envelope::default()
                })
                && let Some(source) = stream.source_of(datagrams[index], &envelope)
            {
                steering.note((source, addresses), ring, self.context.ledger.received());
            }
        }
    }

    /// That of the last packet to wait for other queues, unless those have been found empty since.
    #[inline]
    pub(crate) fn last_ticket(&self) -> Option<u64> {
        let queues = &self.context.queues;
        let has_waiting = || matches!(&self.state, State::Running(stream) if stream.has_waiting());
        (queues.tickets > queues.emptied_at && has_waiting()).then_some(queues.tickets)
    }

    /// Each queue has been found empty since this ticket. Tells whether that has left work.
    #[cold]
    pub(crate) fn note_emptied(&mut self, ticket: u64) -> bool {
        self.context.queues.emptied_at = ticket;
        if let State::Running(stream) = &mut self.state {
            stream.release_returned(false, &mut self.context);
        }
        self.has_backlog()
    }

    /// Tells [`Progress::most_lead`], before there is any.
    pub(crate) fn expect_threads(&mut self) -> u64 {
        // A card has only the shared queue at first.
        self.context.queues.are_several = self.context.steering.is_none();
        self.context.settings.asked_window().div_ceil(4).max(1)
    }

    /// `None` unless it is running with no packets held.
    pub(crate) fn progress(&mut self) -> Option<Progress> {
        let State::Running(stream) = &mut self.state else {
            return None;
        };
        let (highest, lag) = stream.progress()?;
        self.context.backlog.is_empty().then(|| Progress {
            placed: self.context.ledger.placed(),
            tickets: self.context.queues.tickets,
            highest,
            lag,
            most_lead: stream.most_lead() as u64,
        })
    }

    /// The running stream, once the claims are for its memory. They have no packets.
    #[inline]
    fn claimed(&mut self, claims: &mut Claims) -> Option<&mut Stream> {
        let is_current = (self.state.store()).is_some_and(|store| claims.is_for(store.table()));
        if !is_current {
            self.revoke(claims);
        }
        let State::Running(stream) = &mut self.state else {
            return None;
        };
        if !is_current {
            stream.reset_claims(claims);
        }
        Some(stream)
    }

    /// Takes back the slots that a thread has yet to fill. Its claims have no packets.
    pub(crate) fn revoke(&mut self, claims: &mut Claims) {
        (claims.give_up_slots()).for_each(|lease| _ = self.take_back(Some(lease)));
    }

    /// Takes the packets that a thread has gathered.
    #[inline]
    pub(crate) fn take_claimed(&mut self, claims: &mut Claims) -> Result<()> {
        let (now, placed, mut outcome) = (self.now, self.context.ledger.placed(), Ok(()));
        while let Some((source, claim)) = claims.pop_busy() {
            let kept = match &mut self.state {
                State::Running(stream) if self.context.backlog.is_empty() => {
                    stream.keep_claimed((source, claim), now, &mut self.context.ledger)
                }
                _ => None,
            };
            if !claim.taken.is_empty() {
                claim.distrust();
            }
            let each = &claim.times[..];
            let mut times = Times { each, now }.after(kept.unwrap_or(0));
            for lease in claim.taken.drain(..) {
                let (each, len) = (times.each, lease.len());
                outcome = outcome.and(self.take_landed(lease, each, claim.addresses));
                times = times.after(len);
            }
            self.last_time = claim.times.last().copied().unwrap_or(now);
            claim.times.clear();
            if let State::Running(stream) = &mut self.state
                && claims.is_for(stream.order.store().table())
            {
                stream.renew_claim(claims, source);
            }
        }
        // To the store they have landed, but the thread has copied them there.
        if claims.copies {
            let ledger = &mut self.context.ledger;
            ledger.note_copied(ledger.placed().saturating_sub(placed));
        }
        if let Some(stream) = self.claimed(claims) {
            stream.drop_stale_claims(claims);
        }
        outcome
    }

    /// Takes what a thread's claims could not, and renews them. They have no packets.
    pub(crate) fn take_unclaimed(
        &mut self,
        (arrival, datagrams): (Arrival<'_>, &[&[u8]]),
        skipped: usize,
        claims: &mut Claims,
    ) -> Result<()> {
        let (column, origins) = match &arrival {
            Arrival::Landed(lease, _) => (Some(lease.column()), None),
            Arrival::Lent(lent) => (None, Some(lent.origins)),
            Arrival::Nothing(..) => (None, None),
        };
        self.revoke(claims);
        if let Some(stream) = self.claimed(claims) {
            stream.note_counts(claims);
            stream.pin_top(true);
        }
        let outcome = match arrival {
            Arrival::Lent(lent) => self.take_lent(lent, datagrams, skipped),
            Arrival::Landed(lease, each) => {
                self.take_landed(lease, each.get(skipped..).unwrap_or_default(), None)
            }
            nothing => self.take(nothing, datagrams),
        };
        if let Some(stream) = self.claimed(claims) {
            stream.pin_top(false);
            stream.claim_counted(claims);
            column.and_then(|source| stream.renew_claim(claims, source));
        }
        if self.progress().is_none() {
            self.note_sources(column, origins.map(|all| (all, datagrams)), claims);
        } else if !claims.heard.is_empty() {
            claims.heard.clear();
        }
        outcome
    }

    /// Notes whose packets a thread has brought: a column's, or lent ones.
    #[cold]
    fn note_sources(
        &mut self,
        column: Option<usize>,
        lent: Option<(&dyn Origins, &[&[u8]])>,
        claims: &mut Claims,
    ) -> Option<()> {
        let reader = self.state.reader()?;
        (claims.heard.len() < reader.layout.max_sources).then_some(())?;
        let ids = reader.sources.as_ref().map(|all| &all.ids);
        (claims.heard).extend(ids.zip(column).and_then(|(ids, at)| ids.get(at)));
        let (origins, datagrams) = lent?;
        for (index, datagram) in datagrams.iter().enumerate() {
            let ends = |wanted: WantedEnds| Some(wanted.of(origins.origin(index).addresses()?));
            let envelope = Envelope {
                ends: self.wanted_ends.and_then(ends),
                ..Envelope::default()
            };
            let prefix = envelope.prefix(datagram);
            if let Ok(reading) = reader.reading(prefix, &envelope) {
                (claims.heard).extend(reader.source_id(prefix, &reading, &envelope).ok());
            }
        }
        Some(())
    }
}
