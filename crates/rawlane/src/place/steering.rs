//! Which sources can have a queue of their own. A sample of the packets that are copied shows which
//! addresses carry one source alone.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::format::SourceId;
use crate::queue::{Addresses, SourceRing, Steer};

/// Packets between two samples while nothing is new. It is prime, as sources tend to take turns.
const INTERVAL: usize = 509;
/// A source with more changes its port all the time, or has restarted often.
const MOST_SENDERS: usize = 4;
const MOST_ADDRESSES: usize = 8192;
const MOST_QUEUES: usize = 4096;

/// One source's, whether or not it is open. It keeps its number through a change of shape.
#[derive(Debug)]
struct Queue {
    id: SourceId,
    /// Its source's index in the present shape.
    source: Option<usize>,
    addresses: Vec<Addresses>,
    /// How many of those have been given a rule. It is open if any have.
    steered: usize,
    changes_port: bool,
    /// The stream's packets when it last had some.
    heard_at: u64,
    drift: Drift,
}

/// A source's count, less the places that its queue has used up. A clean stream keeps it.
#[derive(Debug, Default)]
pub(super) struct Drift {
    value: Option<u64>,
    /// In places used up.
    changed_at: Option<u64>,
    steady_from: u64,
}

impl Drift {
    /// Whether aiming is likely to pay. A packet that lands in the wrong row is copied twice, and one
    /// that was not aimed only once.
    #[inline]
    pub(super) fn is_steady(&mut self, count: u64, completed: u64, depth: usize) -> bool {
        let (value, calm) = (count.wrapping_sub(completed), 2 * depth as u64);
        if self.value.replace(value).is_some_and(|old| old != value) {
            let before = self.changed_at.replace(completed);
            let is_frequent = before.is_some_and(|before| completed < before + calm);
            self.steady_from = completed + calm * u64::from(is_frequent);
        }
        completed >= self.steady_from
    }
}

#[derive(Debug, Default)]
pub(super) struct Steering {
    /// The queue that each is for, or `None` if it carries several sources.
    carried: HashMap<Addresses, Option<usize>>,
    queues: Vec<Queue>,
    numbers: BTreeMap<SourceId, usize>,
    orders: VecDeque<Steer>,
    /// The samples that have yet to show nothing new, before rules are asked for.
    unconfirmed: usize,
    /// The packets before the next sample.
    skipped: usize,
    /// The stream's packets when silent queues were last looked for.
    swept_at: u64,
}

impl Steering {
    /// Which of so many packets, after the `seen` ones, is the next sample.
    #[inline]
    pub(super) fn next_sample(&mut self, seen: usize, packets: usize) -> Option<usize> {
        let index = seen + self.skipped;
        self.skipped = index.checked_sub(packets).unwrap_or(INTERVAL);
        (index < packets).then_some(index)
    }

    /// A sample is of the source with this id and index. `received` counts the stream's packets.
    pub(super) fn note(
        &mut self,
        ((id, source), addresses): ((SourceId, usize), Addresses),
        ring: SourceRing,
        received: u64,
    ) {
        if self.learn(id, source, addresses) {
            // A sender with several sources has to show them all, or its queue would get them too.
            self.unconfirmed = 64 + 4 * ring.sources;
        } else if self.unconfirmed > 0 {
            self.unconfirmed -= 1;
            if self.unconfirmed == 0 {
                self.order_rules(ring, received);
            }
        }
        self.skipped *= usize::from(self.unconfirmed == 0);
    }

    /// Whether that is news.
    fn learn(&mut self, id: SourceId, source: usize, addresses: Addresses) -> bool {
        let Some(number) = self.number(id, source) else {
            return false;
        };
        match self.carried.get(&addresses).copied() {
            Some(Some(other)) if other != number => {
                self.close(other);
                self.carried.insert(addresses, None);
                return true;
            }
            Some(_) => return false,
            None => {}
        }
        let queue = &mut self.queues[number];
        if queue.changes_port || self.carried.len() >= MOST_ADDRESSES {
            return false;
        }
        let mut senders: Vec<_> = queue.addresses.iter().map(|both| both.0).collect();
        senders.push(addresses.0);
        senders.sort_unstable();
        senders.dedup();
        if senders.len() > MOST_SENDERS {
            queue.changes_port = queue.steered == 0;
            self.close(number);
        } else {
            queue.addresses.push(addresses);
            self.carried.insert(addresses, Some(number));
        }
        true
    }

    fn number(&mut self, id: SourceId, source: usize) -> Option<usize> {
        if !self.numbers.contains_key(&id) && self.queues.len() < MOST_QUEUES {
            self.numbers.insert(id, self.queues.len());
            self.queues.push(Queue {
                id,
                source: Some(source),
                addresses: Vec::new(),
                steered: 0,
                changes_port: false,
                heard_at: 0,
                drift: Drift::default(),
            });
        }
        self.numbers.get(&id).copied()
    }

    fn order_rules(&mut self, ring: SourceRing, received: u64) {
        for (number, queue) in self.queues.iter_mut().enumerate() {
            if queue.steered < queue.addresses.len() {
                // Only a new queue waits for what the shared one has of the new addresses.
                (self.orders).extend((queue.steered > 0).then_some(Steer::Close(number)));
                (self.orders).push_back(Steer::Open(number, ring, queue.addresses.clone()));
                (queue.heard_at, queue.drift) = (received, Drift::default());
            }
            queue.steered = queue.addresses.len();
        }
    }

    /// Its addresses are learned again if they go on.
    fn close(&mut self, number: usize) {
        let queue = &mut self.queues[number];
        (queue.addresses.drain(..)).for_each(|both| _ = self.carried.remove(&both));
        if std::mem::take(&mut queue.steered) > 0 {
            self.orders.push_back(Steer::Close(number));
        }
    }

    /// The stream has a new shape, with these sources.
    pub(super) fn follow(&mut self, ids: &[SourceId]) {
        (self.queues.iter_mut()).for_each(|queue| queue.source = ids.binary_search(&queue.id).ok());
    }

    /// Packets with other addresses can only have come on the shared queue.
    pub(super) fn knows(&self, addresses: Addresses) -> bool {
        self.carried.contains_key(&addresses)
    }

    pub(super) fn source(&self, number: usize) -> Option<usize> {
        self.queues.get(number)?.source
    }

    /// Notes that the queue has had packets, and gives its source.
    #[inline]
    pub(super) fn hear(&mut self, number: usize, received: u64) -> Option<(usize, &mut Drift)> {
        let queue = self.queues.get_mut(number)?;
        queue.heard_at = received;
        Some((queue.source?, &mut queue.drift))
    }

    /// Closes the queues that have been silent for `patience` of the stream's packets, as they keep
    /// the buffers that they are aimed at.
    #[inline]
    pub(super) fn close_silent(&mut self, received: u64, patience: impl FnOnce() -> u64) {
        if received < self.swept_at + INTERVAL as u64 * 8 {
            return;
        }
        let heard_by = received.saturating_sub(patience());
        for number in 0..self.queues.len() {
            if self.queues[number].steered > 0 && self.queues[number].heard_at < heard_by {
                self.close(number);
            }
        }
        self.swept_at = received;
    }

    #[inline]
    pub(super) fn next_order(&mut self) -> Option<Steer> {
        self.orders.pop_front()
    }
}
