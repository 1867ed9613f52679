//! The work that a thread does without the placer: it compares its sources' packets with copies of
//! their templates, and copies those that no card has placed into leased slots.
//!
//! A claim proves nothing by itself. When the thread next has the placer, its runs are admitted if the
//! source's own prediction still stands where the copy began. If not, they are ordinary landed packets.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Stream;
use super::prediction::Prediction;
use super::runs::keep_run;
use crate::format::{Ends, SourceId};
use crate::memory::{Lease, Table};
use crate::place::account::Ledger;
use crate::place::packet::Times;
use crate::queue::{Addresses, Lent, MOST_LENT};

/// The longest run that is gathered for one hand-over.
const MOST_RUN: usize = 256;
/// A run ends at each block's end.
const MOST_LEASES: usize = 16;

#[derive(Debug, Default)]
pub(in crate::place) struct Claim {
    /// Its `next` stays where the taken packets begin.
    prediction: Option<Prediction>,
    pub taken: Vec<Lease>,
    pub times: Vec<u64>,
    len: usize,
    /// Of the first packet that was copied.
    pub addresses: Option<Addresses>,
    /// For those yet to be copied.
    free: Option<Lease>,
    /// The other source that came after this one last time.
    successor: usize,
    /// The source's count before the placer last took packets of this thread.
    counted: Option<u64>,
}

/// One thread's.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    /// By source.
    all: Vec<Claim>,
    table: Option<Arc<Table>>,
    /// Whether the thread copies lent packets itself.
    pub(in crate::place) copies: bool,
    most: usize,
    /// The sources that it copies, and those of which it has taken packets.
    own: Vec<usize>,
    busy: Vec<usize>,
    last: usize,
    is_full: bool,
    /// The time of the last hand-over, by the threads' clock.
    pub renewed_at: u64,
    /// The sources that it has brought while packets are held.
    pub(in crate::place) heard: BTreeSet<SourceId>,
}

impl Claim {
    /// Its template has taken packets that the source's own has not.
    pub(in crate::place) fn distrust(&mut self) {
        self.prediction = None;
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.taken.len() < MOST_LEASES && self.len < MOST_RUN + MOST_LENT
    }

    #[inline]
    fn add(&mut self, lease: Lease, times: &[u64]) {
        self.len += lease.len();
        self.times.extend(times.iter().take(lease.len()));
        let apart = match self.taken.last_mut() {
            Some(last) => last.join(lease),
            None => Some(lease),
        };
        self.taken.extend(apart);
    }

    /// Whether the datagram is its source's next one, and has a slot.
    #[inline]
    fn takes(&mut self, datagram: &[u8], lent: &Lent<'_>, index: usize) -> bool {
        let has_room = self.has_room() && self.free.as_ref().is_some_and(|free| free.len() > 0);
        (self.prediction.as_mut().filter(|_| has_room)).is_some_and(|prediction| {
            let is_its = |ends: &Ends| {
                (lent.origins.origin(index).addresses()).is_some_and(|both| ends.are(both))
            };
            prediction.ends.as_ref().is_none_or(is_its) && prediction.template.takes(datagram)
        })
    }
}

impl Claims {
    pub(crate) fn new(copies: bool) -> Self {
        Self {
            copies,
            ..Self::default()
        }
    }

    /// Whether it may have slots that the stream has passed by.
    pub(crate) fn is_stale(&self, now: u64, most_lead: u64) -> bool {
        !self.own.is_empty() && now.saturating_sub(self.renewed_at) > 4 * most_lead
    }

    /// How many sources the thread has, while packets are held.
    pub(crate) fn sources(&self) -> usize {
        self.heard.len().max(1)
    }

    /// Whether a source's run is as long as it should get.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full
    }

    #[inline]
    fn add(&mut self, source: usize, lease: Lease, times: &[u64]) {
        let claim = &mut self.all[source];
        if claim.len == 0 {
            self.busy.push(source);
        }
        claim.add(lease, times);
        self.is_full |= claim.len >= self.most;
    }

    /// Takes the lease's leading packets that are as predicted, and tells how many.
    #[inline]
    pub(crate) fn take_landed(&mut self, lease: &mut Lease, times: &[u64]) -> Option<usize> {
        let table = self.table.as_ref().filter(|table| lease.is_of(table))?;
        let claim = (self.all.get_mut(lease.column())).filter(|claim| claim.has_room())?;
        let len = (claim.prediction.as_mut()?).take_landed(lease, table, MOST_LENT);
        (len > 0).then_some(())?;
        self.add(lease.column(), lease.take_front(len), times);
        Some(len)
    }

    /// Copies the leading datagrams that are as predicted, and tells how many.
    #[inline]
    pub(crate) fn take_lent(&mut self, lent: &Lent<'_>, datagrams: &[&[u8]]) -> usize {
        if self.own.is_empty() || lent.spent.is_some() || lent.missing > 0 {
            return 0;
        }
        let mut rest = datagrams.iter().enumerate();
        let other = rest.find(|&(index, datagram)| self.copy(datagram, lent, index).is_none());
        other.map_or(datagrams.len(), |(index, _)| index)
    }

    #[inline]
    fn copy(&mut self, datagram: &[u8], lent: &Lent<'_>, index: usize) -> Option<()> {
        let guesses = [self.last, self.all[self.last].successor];
        let mut sources = guesses.into_iter().chain(self.own.iter().copied());
        let source = sources.find(|&source| self.all[source].takes(datagram, lent, index))?;
        if source != self.last {
            (self.all[self.last].successor, self.last) = (source, source);
        }
        let claim = &mut self.all[source];
        let mut slot = claim.free.as_mut()?.take_front(1);
        slot.write_first(self.table.as_ref()?, datagram);
        if claim.len == 0 {
            claim.addresses = lent.origins.origin(index).addresses();
        }
        self.add(source, slot, lent.times.get(index..).unwrap_or_default());
        Some(())
    }

    /// A source of which packets have been taken. The caller empties its claim.
    #[inline]
    pub(in crate::place) fn pop_busy(&mut self) -> Option<(usize, &mut Claim)> {
        let source = self.busy.pop()?;
        (self.all[source].len, self.is_full) = (0, false);
        Some((source, &mut self.all[source]))
    }

    /// The slots that it has yet to fill. No packets may be taken.
    pub(in crate::place) fn give_up_slots(&mut self) -> impl Iterator<Item = Lease> {
        (self.own.iter()).filter_map(|&source| self.all[source].free.take())
    }

    pub(in crate::place) fn is_for(&self, table: &Arc<Table>) -> bool {
        (self.table.as_ref()).is_some_and(|own| Arc::ptr_eq(own, table))
    }
}

impl Stream {
    /// Places as many of the claim's packets as are simply its source's next ones, and tells how many.
    #[inline]
    pub(in crate::place) fn keep_claimed(
        &mut self,
        (source, claim): (usize, &mut Claim),
        now: u64,
        ledger: &mut Ledger,
    ) -> Option<usize> {
        self.is_calm().then_some(())?;
        let claimed = claim.prediction.as_mut()?;
        let window = self.order.window()?;
        let own = (self.predictions.sources.get_mut(source)?.prediction).as_mut()?;
        (own.stands_as(claimed) && window.store.has_lent(claim.taken.first()?)).then_some(())?;
        let (each, mut kept) = (&claim.times[..], 0);
        for lease in &mut claim.taken {
            while lease.len() > 0 {
                let Some(homes) = window.column_room(source, claimed.next) else {
                    self.predictions.forget(source);
                    return Some(kept);
                };
                let run = lease.take_front(homes.len.min(lease.len()));
                let times = Times { each, now }.after(kept);
                kept += run.len();
                keep_run((window, homes), claimed, run, times, ledger);
            }
        }
        own.template.catch_up_with(&claimed.template);
        own.next = claimed.next;
        self.predictions.last = source;
        self.predictions.note_run(source);
        claim.taken.clear();
        Some(kept)
    }

    /// Starts the claims afresh, for this stream's memory. They have no slots.
    #[cold]
    pub(in crate::place) fn reset_claims(&self, claims: &mut Claims) {
        let store = self.order.store();
        let (sources, depth) = (store.shape.columns.count(), store.column_depth());
        // A queue is refilled only at a hand-over.
        let of_ring = depth.filter(|_| !claims.copies).map(|depth| depth / 4);
        let claim = |_| Claim {
            taken: Vec::with_capacity(MOST_LEASES),
            times: Vec::with_capacity(MOST_RUN + 2 * MOST_LENT),
            ..Claim::default()
        };
        *claims = Claims {
            all: (0..sources).map(claim).collect(),
            table: Some(Arc::clone(store.table())),
            most: (self.most_lead().div_ceil(2).min(MOST_RUN)).min(of_ring.unwrap_or(MOST_RUN)),
            own: Vec::with_capacity(sources),
            busy: Vec::with_capacity(sources),
            ..Claims::new(claims.copies)
        };
    }

    /// Brings a source's claim up to date. It has no packets.
    #[inline]
    pub(in crate::place) fn renew_claim(
        &mut self,
        claims: &mut Claims,
        source: usize,
    ) -> Option<()> {
        let (is_calm, claim) = (self.is_calm(), claims.all.get_mut(source)?);
        let own = self.predictions.sources.get(source)?.prediction.as_ref();
        let own = own.filter(|own| is_calm && own.rows.is_some());
        let window = self.order.window()?;
        let stands =
            (own.zip(claim.prediction.as_ref())).is_some_and(|(own, old)| own.stands_as(old));
        if !stands || claim.free.as_ref().is_some_and(|free| free.len() == 0) {
            (claim.free.take().into_iter()).for_each(|free| window.store.take_back(free));
        }
        if !stands {
            claim.prediction = own.cloned();
        }
        if claims.copies && claim.free.is_none() {
            let count = window.count_at(own?.next);
            // Another thread may have the source too, and leases have to come back in order.
            (window.counted(source)? == count && !window.is_lending(source, count)).then_some(())?;
            claim.free = window.lend(source, count, claims.most);
        }
        Some(())
    }

    /// Before the placer takes lent packets of this thread, so that their sources can be told.
    pub(in crate::place) fn note_counts(&mut self, claims: &mut Claims) {
        if let Some(window) = self.order.window().filter(|_| claims.copies) {
            (claims.all.iter_mut().enumerate())
                .for_each(|(at, one)| one.counted = window.counted(at));
        }
    }

    /// Claims the sources whose packets the placer has just taken, and again those that it had.
    pub(in crate::place) fn claim_counted(&mut self, claims: &mut Claims) {
        claims.own.clear();
        for source in 0..claims.all.len() * usize::from(claims.copies) {
            let (claim, counted) = (&claims.all[source], self.counted(source));
            if counted != claim.counted || claim.prediction.is_some() {
                claims.own.push(source);
                self.renew_claim(claims, source);
            }
        }
    }

    /// Gives up the sources that have fallen out of the window, whose slots would keep their buffers.
    #[inline]
    pub(in crate::place) fn drop_stale_claims(&mut self, claims: &mut Claims) {
        let Some(window) = self.order.window() else {
            return;
        };
        for &source in &claims.own {
            let claim = &mut claims.all[source];
            if (claim.prediction.as_ref()).is_some_and(|own| window.lag_left(own.next).is_none()) {
                claim.prediction = None;
                (claim.free.take().into_iter()).for_each(|free| window.store.take_back(free));
            }
        }
    }

    fn counted(&mut self, source: usize) -> Option<u64> {
        self.order.window()?.counted(source)
    }

    /// How far the stream has counted, and by how many packets the last one's source lags.
    /// `None` while packets are held.
    #[inline]
    pub(in crate::place) fn progress(&mut self) -> Option<(u64, u64)> {
        // Only several sources have counts.
        let highest = self.counted(self.reader.grid.sources);
        let highest = highest.unwrap_or_else(|| self.order.sequence().advances());
        let lag = (self.standing(self.predictions.last)).map_or(0, |own| own.highest - own.count);
        self.is_calm().then_some((highest, lag))
    }
}
