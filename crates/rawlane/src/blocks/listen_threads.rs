//! Which threads and which queues of their own a live stream's sources get.

use super::listen::Started;
use super::pump::{Threaded, Threads};
use super::receiver_builder::ReceiverBuilder;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::io::{Adapter, KernelLanes, LentSource};
use crate::place::{Placer, Settings};
use crate::queue::{FrameCheck, KernelMonitor, Level, Queue, QueueGeometry, Source};
use crate::wire::MAX_DATAGRAM;

const MAX_THREADS: usize = 64;

/// The first source is served by the calling thread if it is the only one.
pub(super) fn started_on_threads(
    first: impl Source + 'static,
    others: Vec<impl Source + 'static>,
) -> Started {
    if others.is_empty() {
        return super::listen::started(first);
    }
    Box::new(move |mut builder, mut placer| {
        let threads = Threads::new(
            (1 + others.len(), &mut placer),
            first.name(),
            builder.cores.clone(),
        )?;
        let mut threaded = Threaded::new(builder.connect(threads, placer));
        threaded.serve(first)?;
        others.into_iter().try_for_each(|one| threaded.serve(one))?;
        Ok(builder.wrap(Box::new(threaded)))
    })
}

impl ReceiverBuilder {
    /// Whether the sources' payloads could be written straight to their columns.
    pub(super) fn can_aim(&self) -> bool {
        let layout = &self.settings.layout;
        layout.has_sources()
            && layout.can_split()
            && self.backups.is_empty()
            && self.splits_frames()
    }

    pub(super) fn aimed_settings(&self) -> Settings {
        Settings {
            has_source_queues: self.can_aim(),
            ..self.settings.clone()
        }
    }

    /// Refuses threads that no back end would have queues for.
    pub(super) fn check_threads(&self) -> Result<()> {
        let (threads, layout) = (self.threads, &self.settings.layout);
        let listed = layout.listed_sources()?.map(|(ids, _)| ids.len());
        let refusal = match listed.filter(|&sources| sources < threads) {
            _ if threads == 1 => return Ok(()),
            _ if !(1..=MAX_THREADS).contains(&threads) => {
                format!("--threads is from 1 to {MAX_THREADS}")
            }
            _ if self.settings.can_wait => {
                "only a live stream has queues for several threads; leave out --threads".into()
            }
            _ if !layout.has_sources() || layout.counts_messages() => {
                "a stream of one source has one \
                queue, which one thread serves; tell its sources apart with --source, or leave out \
                --threads"
                    .into()
            }
            Some(sources) => format!(
                "{threads} threads are more than the queues of {sources} sources; give --threads \
                 {sources} or less"
            ),
            None if self.settings.is_prompt => {
                "one thread bounds a stream's latency; leave out --threads or --latency".into()
            }
            None if !self.backups.is_empty() => {
                "one thread merges a stream's legs; leave out --threads or --backup".into()
            }
            None => return Ok(()),
        };
        Err(Error::invalid(refusal))
    }

    /// For a card on which the stream has only its one queue.
    pub(super) fn check_one_queue(&self) -> Result<()> {
        let cause = match () {
            _ if self.threads == 1 => return Ok(()),
            _ if self.queue == Queue::Striding => "--rq striding",
            _ if self.settings.takes_every_frame => "no EtherType",
            _ if self.tap.is_some() => "an output of whole frames, or a tap",
            _ => "a trailer",
        };
        Err(Error::invalid(format!(
            "with {cause}, the sources share one queue of the card, which one thread serves; leave \
             out --threads"
        )))
    }

    /// Each thread gets a part of the addresses, or else of the senders to the only one.
    pub(super) fn copy_on_threads(
        &self,
        device: &Adapter,
        check: &FrameCheck,
    ) -> Result<(Started, Placer)> {
        let (threads, endpoints) = (self.threads, &check.endpoints);
        if endpoints.is_ethernet() {
            return Err(Error::invalid(
                "only a card has a queue for each source of raw Ethernet; leave out --threads",
            ));
        } else if (2..threads).contains(&endpoints.len()) {
            return Err(Error::invalid(format!(
                "{threads} threads are more than the queues of {0} addresses; give --threads {0} or less",
                endpoints.len()
            )));
        }
        let geometry = QueueGeometry::copied_by_threads(MAX_DATAGRAM);
        let placer = Placer::new(self.aimed_settings(), geometry, None)?;
        let open = |_| device.kernel_lanes(&self.kernel_options(), Level::Datagrams);
        let mut all = (0..threads).map(open).collect::<Result<Vec<_>>>()?;
        if let [rule] = check.rules[..] {
            KernelLanes::spread(&mut all, rule)?;
        }
        let start = |(thread, lanes): (usize, KernelLanes)| {
            let [first, end] = [thread, thread + 1].map(|nth| nth * endpoints.len() / threads);
            let own = Endpoints::new(endpoints[first..end.max(first + 1)].iter().copied())?;
            let check = FrameCheck::new(device, own, self.vlan)?;
            let mut source = LentSource::new(lanes, KernelMonitor::new(device)?, check);
            source.start().map(|()| source)
        };
        let mut sources = all
            .into_iter()
            .enumerate()
            .map(start)
            .collect::<Result<Vec<_>>>()?;
        Ok((started_on_threads(sources.remove(0), sources), placer))
    }
}
