//! Adjacent addresses that make one stream, by taking turns or as its sources.

use std::collections::HashMap;

use anyhow::Result;
use rawlane::{Address, Endpoints};

use super::guess::{self, Guess};
use super::survey::{Packet, Stream};

/// How much of all their samples is studied.
const LOOKED_AT: usize = 16_384;
const LOOKED_AT_BYTES: usize = 16 << 20;
const LEAST_KEPT: f64 = 0.99;
const MOST_LOSS: f64 = 0.2;

/// A range, and its streams with the busiest first.
pub struct Neighbours<'a> {
    pub addresses: Endpoints,
    pub streams: Vec<&'a Stream>,
}

/// Each range of addresses whose longest packets have one length.
pub fn neighbours(streams: &[Stream]) -> Vec<Neighbours<'_>> {
    let places: HashMap<_, _> = (streams.iter().map(|one| one.destination).zip(0..)).collect();
    let udp = |stream: &Stream| stream.destination.udp().filter(|udp| udp.port() > 0);
    let kind = |stream: &Stream| (stream.longest, udp(stream).map(|udp| udp.is_ipv6()));
    let mut sorted = Vec::from_iter(streams.iter().filter(|one| udp(one).is_some()));
    sorted.sort_by_key(|one| (kind(one), one.destination));
    let alike = sorted.chunk_by(|one, next| kind(one) == kind(next));
    let lists = (alike.flat_map(|alike| alike.chunks(Endpoints::MAX)))
        .filter_map(|some| Endpoints::new(some.iter().map(|one| one.destination.into())).ok());
    let with_streams = |addresses: Endpoints| {
        let mut own: Vec<usize> = addresses
            .iter()
            .map(|one| places[&one.address().into()])
            .collect();
        own.sort_unstable();
        let streams = own.into_iter().map(|place| &streams[place]).collect();
        Neighbours { addresses, streams }
    };
    let ranges = lists.flat_map(|list| list.ranges());
    ranges
        .filter(|range| range.len() > 1)
        .map(with_streams)
        .collect()
}

impl Neighbours<'_> {
    /// One layout for all their packets, if they lie on one count.
    pub fn guess(&self) -> Result<Option<Guess>> {
        let merged = self.merged();
        let guess_of = |sample: Vec<Packet>| -> Result<_> {
            let guess = guess::guess(self.addresses[0].address().into(), &sample)?;
            Ok(guess.filter(|Guess { trial, .. }| {
                trial.kept >= LEAST_KEPT
                    && trial.loss <= MOST_LOSS
                    && trial.discarded == 0
                    && trial.report.restarts + trial.report.outcomes.foreign == 0
            }))
        };
        if merged.is_empty() {
            return Ok(None);
        }
        if let found @ Some(_) = guess_of(merged.iter().map(|one| one.1.clone()).collect())? {
            return Ok(found);
        }
        // The search knows senders, so here each destination poses as one.
        let posing = |&(sender, packet): &(_, &Packet)| Packet {
            sender,
            ..packet.clone()
        };
        let mut found = guess_of(merged.iter().map(posing).collect())?;
        for word in found.iter_mut().flat_map(|guess| &mut guess.options) {
            if word == "sender" || word == "sender-ip" {
                *word = "destination".into();
            }
        }
        Ok(found)
    }

    /// Their first packets in order of time, for as long as every sample lasts.
    fn merged(&self) -> Vec<(Address, &Packet)> {
        let mut all = Vec::new();
        for stream in &self.streams {
            let packets = stream.sample.iter().take(LOOKED_AT).zip(1..);
            let end = stream.sample.len().min(LOOKED_AT) as u64;
            all.extend(packets.map(|(packet, nth)| {
                let is_cut = nth == end && end < stream.packets;
                ((packet.time, nth, stream.destination), packet, is_cut)
            }));
        }
        all.sort_unstable_by_key(|&(order, ..)| order);
        let end = all.iter().position(|&(.., is_cut)| is_cut);
        let most = LOOKED_AT.min(LOOKED_AT_BYTES / self.streams[0].longest.max(1));
        let start = all.into_iter().take(end.unwrap_or(most).min(most));
        start.map(|((.., to), packet, _)| (to, packet)).collect()
    }
}
