//! What brings a stream to a queue: a flow rule for each address, and for UDP kernel sockets.

use socket2::Socket;

use super::overlap::Placements;
use super::receive_queue::ReceiveQueue;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::Flow;
use crate::error::Result;
use crate::host::{self, Memberships};
use crate::queue::Rule;

pub(super) struct Subscription {
    /// Verbs tells no switch of a rule.
    _groups: Memberships,
    /// They reserve the unicast ports.
    _ports: Vec<Socket>,
    flows: Vec<Flow>,
    placements: Placements,
}

impl Subscription {
    /// As [`Self::new`], with room for rules that take a unicast port's packets first. A group's are
    /// last anyway.
    pub(super) fn yielding(device: &Card, rules: &[Rule], queue: &ReceiveQueue) -> Result<Self> {
        let mut placements = Placements::new(device, rules);
        (placements.all.iter_mut()).for_each(|one| one.priority = one.priority.max(1));
        Self::placed(device, rules, placements, &[queue])
    }

    /// The rules, of which there is one at least, differ only in their destinations.
    pub(super) fn new(device: &Card, rules: &[Rule], queues: &[&ReceiveQueue]) -> Result<Self> {
        Self::placed(device, rules, Placements::new(device, rules), queues)
    }

    fn placed(
        device: &Card,
        rules: &[Rule],
        placements: Placements,
        queues: &[&ReceiveQueue],
    ) -> Result<Self> {
        let interface = &device.interface;
        let unicast = |rule: &Rule| rule.udp.filter(|udp| !udp.address().ip().is_multicast());
        // What a socket sends to this host's own address never reaches the port.
        // A sniffer has the frames that the port sends, and would get them again.
        if (rules.iter()).any(|rule| unicast(rule).is_none() && !rule.takes_sent) {
            device.context.turn_loopback_on();
        }
        // A port is reserved before the rule, so that a refused start takes nobody else's packets.
        // A group is joined after it, so that the stream never reaches the kernel.
        let taken = rules
            .iter()
            .filter(|rule| !rule.is_copy)
            .filter_map(unicast);
        let ports = taken.map(|udp| host::hold_port(udp.address(), None, interface));
        let _ports = ports.collect::<Result<_>>()?;
        let flows = steer(&placements, queues)?;
        Ok(Self {
            _groups: Memberships::new(&Rule::endpoints(rules), interface)?,
            _ports,
            flows,
            placements,
        })
    }

    /// Steers to another queue, without leaving the groups meanwhile.
    pub(super) fn move_to(&mut self, queue: &ReceiveQueue) -> Result<()> {
        self.flows = steer(&self.placements, &[queue])?;
        Ok(())
    }
}

fn steer(placements: &Placements, queues: &[&ReceiveQueue]) -> Result<Vec<Flow>> {
    let target = ReceiveQueue::target(queues, placements.all[0].rule.is_ipv6())?;
    let all = placements.all.iter();
    all.map(|one| Flow::new(target.clone(), &one.rule, one.priority))
        .collect()
}
