//! A card's queue for each source, and the rules that take its packets ahead of the shared queue's.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::overlap;
use super::scatter_source::{ScatterSource, ScatterSpec};
use crate::backend::verbs::objects::{Events, Flow, QueuePair};
use crate::error::{Error, Result};
use crate::host;
use crate::queue::{Addresses, QueueMaker, Rule, SlotQueue};
use crate::wire::Address;

struct Steered {
    /// The rules go first.
    rules: Vec<Flow>,
    pair: Arc<QueuePair>,
    locked_bytes: usize,
}

pub(crate) struct SourceRules {
    spec: ScatterSpec,
    groups: Vec<IpAddr>,
    /// By thread.
    events: BTreeMap<usize, Arc<Events>>,
    open: BTreeMap<usize, Steered>,
    /// How much memory all the queues may lock.
    most_bytes: usize,
}

impl SourceRules {
    pub(crate) fn new(spec: ScatterSpec, most_bytes: usize) -> Self {
        let addresses = spec.check.endpoints.iter().map(|udp| udp.address().ip());
        Self {
            groups: addresses.filter(IpAddr::is_multicast).collect(),
            spec,
            events: BTreeMap::new(),
            open: BTreeMap::new(),
            most_bytes,
        }
    }

    fn rule(&self, pair: &Arc<QueuePair>, (sender, destination): Addresses) -> Result<Flow> {
        let (destination_mac, is_shared) = match destination {
            Address::Udp(group) if group.ip().is_multicast() => (None, true),
            Address::Udp(_) => (Some(self.spec.card.mac()), false),
            Address::Ethernet { mac, .. } => (Some(mac), true),
        };
        let rule = Rule {
            destination_mac,
            sender: Some(sender),
            ..Rule::of(destination.into(), self.spec.check.rules[0].vlan)
        };
        Flow::new(
            Arc::clone(pair),
            &rule,
            overlap::SOURCE_PRIORITY * u16::from(is_shared),
        )
    }
}

impl QueueMaker for SourceRules {
    type Queue = ScatterSource;

    fn open(&mut self, (number, thread): (usize, usize), depth: usize) -> Result<ScatterSource> {
        let locked_bytes = depth * self.spec.card.max_frame_len();
        let others: usize = self.open.values().map(|one| one.locked_bytes).sum();
        if others + locked_bytes > self.most_bytes {
            return Err(Error::unavailable(
                "locked memory is short; raise `ulimit -l`",
            ));
        }
        if !self.events.contains_key(&thread) {
            (self.events).insert(thread, Events::new(&self.spec.card.context)?);
        }
        let mut queue = ScatterSource::new(self.spec.clone(), depth, &self.events[&thread])?;
        queue.commit()?;
        let steered = Steered {
            rules: Vec::new(),
            pair: queue.pair()?,
            locked_bytes,
        };
        self.open.insert(number, steered);
        Ok(queue)
    }

    fn add(&mut self, number: usize, addresses: Addresses) -> Result<()> {
        let Some(steered) = self.open.get(&number) else {
            return Ok(());
        };
        let rule = self.rule(&steered.pair, addresses)?;
        self.open
            .entry(number)
            .and_modify(|own| own.rules.push(rule));
        Ok(())
    }

    fn close(&mut self, number: usize) {
        if let Some(Steered { rules, pair, .. }) = self.open.remove(&number) {
            drop(rules);
            // It fails only with the card, which the shared queue reports.
            _ = pair.flush();
        }
    }

    fn destroy(&mut self, queue: ScatterSource) {
        if let Ok(pair) = queue.pair() {
            self.open.retain(|_, own| !Arc::ptr_eq(&own.pair, &pair));
        }
    }

    fn check(&self) -> Result<()> {
        if let Some(ether_type) = self.spec.check.rules[0].ether_type
            && overlap::has_other_receiver(&self.spec.card, ether_type)
        {
            return Err(Error::unavailable(format!(
                "another receiver on this host takes the EtherType {ether_type:#06X}, and may be \
                 cut off"
            )));
        }
        match host::shared_group(&self.groups, &self.spec.card.interface) {
            Some(group) => Err(Error::unavailable(format!(
                "another receiver on this host has joined {group}, and would be cut off"
            ))),
            None => Ok(()),
        }
    }
}
