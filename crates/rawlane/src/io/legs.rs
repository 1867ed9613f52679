//! Sources that carry the same stream, as one.

use arrayvec::ArrayVec;

use crate::error::{Error, Result};
use crate::host::Descriptors;
use crate::memory::SliceList;
use crate::queue::{Arrival, Framed, LegOrder, MOST_LEGS, Peeked, SlotQueue, Source};

/// The leading leg goes first after so many packets of the others, so that a flood cannot stop it.
const LEADER_EVERY: usize = 2048;

/// Only the main leg is given slots, and the backups lend their packets. A leg that fails is closed.
pub(crate) struct Legs<M, B> {
    main: Option<M>,
    backups: Vec<Option<B>>,
    backend: &'static str,
    order: LegOrder,
    /// Packets that may come before the leading leg is asked. It is the first once all were empty.
    until_leader: usize,
    /// The leg whose first packet has been looked at, and so comes next.
    peeked: Option<u8>,
    health: Health,
}

struct Health {
    names: Vec<String>,
    /// A bit for each leg that has failed, and whether one of those is still open.
    failed: u64,
    has_news: bool,
    /// What the failed legs had to say.
    warnings: Vec<String>,
    drops: Vec<Drops>,
}

/// A count of drops, and the name of its counter if legs may share that.
type Drops = (Option<String>, Option<u64>);

enum Leg<'a, M, B> {
    Main(&'a mut M),
    Backup(&'a mut B),
}

/// Does the same with a leg of either type.
macro_rules! with {
    ($leg:expr, |$source:ident| $work:expr) => {
        match $leg {
            Leg::Main($source) => $work,
            Leg::Backup($source) => $work,
        }
    };
}

impl Health {
    /// The last leg's failure is the stream's.
    #[cold]
    fn fail(&mut self, leg: usize, error: Error) -> Result<()> {
        let others = match self.names.len() - self.failed.count_ones() as usize {
            ..=1 => return Err(error),
            2 => "leg goes",
            _ => "legs go",
        };
        let name = &self.names[leg];
        (self.warnings).push(format!(
            "only the other {others} on, as {name} failed: {error}"
        ));
        (self.failed, self.has_news) = (self.failed | 1 << leg, true);
        Ok(())
    }

    fn close(&mut self, leg: usize, source: &mut Option<impl Source>) {
        if let Some(source) = source.take_if(|_| self.failed >> leg & 1 == 1) {
            self.warnings.extend(source.warnings());
            self.drops.push(drops_of(&source, false));
        }
    }
}

fn drops_of(source: &impl Source, is_exact: bool) -> Drops {
    let drops = match is_exact {
        true => source.host_drops(),
        false => source.recent_host_drops(),
    };
    (source.drop_counter().map(Into::into), drops)
}

#[inline(always)]
fn working<'a, M, B>(
    (main, backups): (&'a mut Option<M>, &'a mut [Option<B>]),
    failed: u64,
) -> impl Iterator<Item = (usize, Leg<'a, M, B>)> {
    let backups = (backups.iter_mut().zip(1..))
        .filter_map(|(source, leg)| Some((leg, Leg::Backup(source.as_mut()?))));
    let main = main.as_mut().map(|main| (0, Leg::Main(main)));
    (main.into_iter().chain(backups)).filter(move |&(leg, _)| failed >> leg & 1 == 0)
}

impl<M: Source, B: Source> Legs<M, B> {
    /// The main leg's name comes first.
    pub(crate) fn new(main: M, backups: Vec<B>, names: Vec<String>) -> Self {
        Self {
            backend: main.name(),
            main: Some(main),
            backups: backups.into_iter().map(Some).collect(),
            order: LegOrder::default(),
            until_leader: 0,
            peeked: None,
            health: Health {
                names,
                failed: 0,
                has_news: false,
                warnings: Vec::new(),
                drops: Vec::new(),
            },
        }
    }

    fn working(&mut self) -> impl Iterator<Item = Leg<'_, M, B>> {
        working((&mut self.main, &mut self.backups), self.health.failed).map(|(_, leg)| leg)
    }

    #[cold]
    fn close_failed(&mut self) {
        self.health.has_news = false;
        self.health.close(0, &mut self.main);
        (self.backups.iter_mut().zip(1..)).for_each(|(source, leg)| self.health.close(leg, source));
    }

    fn drops(&self, is_exact: bool) -> Option<u64> {
        let main = self.main.iter().map(|main| drops_of(main, is_exact));
        let backups = (self.backups.iter().flatten()).map(|backup| drops_of(backup, is_exact));
        let all: Vec<_> = (main.chain(backups).chain(self.health.drops.clone())).collect();
        let is_first = |&(index, (counter, _)): &(usize, &Drops)| {
            counter.is_none() || all[..index].iter().all(|(other, _)| other != counter)
        };
        (all.iter()
            .enumerate()
            .filter(is_first)
            .map(|(_, &(_, drops))| drops))
        .sum()
    }
}

impl<M: Source, B: Source> Source for Legs<M, B> {
    const IS_LIVE: bool = M::IS_LIVE;
    const IS_IN_KERNEL: bool = M::IS_IN_KERNEL;

    fn name(&self) -> &'static str {
        self.backend
    }

    /// Queues give no order of arrival, so a backlog is read in step: the others come in turn
    /// before the leading leg, and those that are ahead of it come last.
    #[inline]
    fn next<'a>(
        &'a mut self,
        most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        let (order, is_leader_first) = match self.peeked {
            Some(leading) => (LegOrder { leading, ahead: 0 }, true),
            None => (self.order, self.until_leader == 0),
        };
        let (health, until_leader) = (&mut self.health, &mut self.until_leader);
        let peeked = &mut self.peeked;
        let legs = working((&mut self.main, &mut self.backups), health.failed);
        let mut read = |leg: usize, source: Leg<'a, M, B>| {
            let next = with!(source, |source| source.next(most, datagrams));
            *until_leader = match is_leader_first || leg == usize::from(order.leading) {
                true => LEADER_EVERY,
                false => until_leader.saturating_sub(datagrams.len()),
            };
            peeked.take_if(|_| !matches!(next, Ok(Some(Arrival::Nothing(..)))));
            match next {
                Ok(Some(Arrival::Lent(mut lent))) => {
                    lent.leg = leg as u8;
                    Ok(Some(Arrival::Lent(lent)))
                }
                Err(error) => health.fail(leg, error).map(|()| None),
                other => other,
            }
        };
        let mut later: [ArrayVec<_, MOST_LEGS>; 2] = [ArrayVec::new(), ArrayVec::new()];
        for (leg, source) in legs {
            if order.ahead >> leg & 1 == 1 {
                later[1].push((leg, source));
            } else if leg < usize::from(order.leading) + usize::from(!is_leader_first) {
                later[0].push((leg, source));
            } else if let Some(arrival) = read(leg, source)? {
                return Ok(Some(arrival));
            }
        }
        for legs in &mut later {
            for (leg, source) in legs.drain(..) {
                if let Some(arrival) = read(leg, source)? {
                    return Ok(Some(arrival));
                }
            }
        }
        self.until_leader = 0;
        Ok(None)
    }

    /// As in `next`, the leading leg comes after those that are behind it.
    #[inline(always)]
    fn peek(&mut self, legs: u64) -> Peeked<Framed<'_>> {
        let mut first = Peeked::Nothing;
        for (leg, source) in working((&mut self.main, &mut self.backups), self.health.failed) {
            let own = with!(source, |source| source.peek(legs));
            if !matches!(own, Peeked::Nothing) {
                first = own.and_then(|packet| (legs >> leg & 1 == 1).then_some(packet));
                self.peeked = matches!(first, Peeked::Packet(_)).then_some(leg as u8);
                if leg != usize::from(self.order.leading) {
                    break;
                }
            }
        }
        first
    }

    /// The legs are not told, as one that is said to be empty has to be so.
    #[inline]
    fn begin_turn(&mut self) {
        if self.health.has_news {
            self.close_failed();
        }
    }

    fn stop(&mut self) -> Result<()> {
        let stopped: Vec<_> = (self.working().map(|leg| with!(leg, |leg| leg.stop()))).collect();
        stopped.into_iter().collect()
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.main.iter().all(M::has_ended) && self.backups.iter().flatten().all(B::has_ended)
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<bool> {
        // A failure to arm shows again in `next`, which gives the leg up.
        let arm = |leg: Leg<'a, M, B>| with!(leg, |leg| leg.arm(descriptors)).unwrap_or(false);
        Ok(!self.health.has_news && self.working().all(arm))
    }

    #[inline]
    fn order_legs(&mut self, order: LegOrder) {
        self.order = order;
    }

    fn legs(&self) -> Vec<String> {
        self.health.names.clone()
    }

    #[inline]
    fn slot_queue(&mut self) -> Option<&mut dyn SlotQueue> {
        (self.main.as_mut().filter(|_| self.health.failed & 1 == 0)?).slot_queue()
    }

    fn host_drops(&self) -> Option<u64> {
        self.drops(true)
    }

    fn recent_host_drops(&self) -> Option<u64> {
        self.drops(false)
    }

    fn warnings(&self) -> Vec<String> {
        let main = self.main.iter().flat_map(M::warnings);
        let backups = self.backups.iter().flatten().flat_map(B::warnings);
        let mut warnings = Vec::new();
        for warning in main.chain(backups).chain(self.health.warnings.clone()) {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        warnings
    }
}
