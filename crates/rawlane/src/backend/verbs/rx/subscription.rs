//! What brings a stream to a queue: a flow rule, and for UDP a kernel socket beside it.

use socket2::Socket;

use super::overlap::Placement;
use super::receive_queue::ReceiveQueue;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::Flow;
use crate::error::Result;
use crate::host;
use crate::queue::Rule;

pub(super) struct Subscription {
    /// Holds a group's membership, which verbs tells no switch of, or reserves a unicast port.
    _port: Option<Socket>,
    flow: Flow,
    placement: Placement,
}

impl Subscription {
    pub(super) fn new(device: &Card, rule: Rule, queues: &[&ReceiveQueue]) -> Result<Self> {
        let placement = Placement::new(device, rule);
        // What a socket sends to this host's own address never reaches the port.
        if rule.udp.is_none_or(|udp| udp.address().ip().is_multicast()) {
            device.context.turn_loopback_on();
        }
        let hold_port = |is_group: bool| {
            let udp = rule
                .udp
                .filter(|udp| udp.address().ip().is_multicast() == is_group);
            let port =
                udp.map(|udp| host::hold_port(udp.address(), udp.sender(), &device.interface));
            port.transpose()
        };
        // A port is reserved before the rule, so that a refused start takes nobody else's packets.
        // A group is joined after it, so that the stream never reaches the kernel.
        let reserved = if rule.is_copy {
            None
        } else {
            hold_port(false)?
        };
        let flow = steer(&placement, queues)?;
        Ok(Self {
            _port: reserved.or(hold_port(true)?),
            flow,
            placement,
        })
    }

    /// Steers to another queue, without leaving the group meanwhile.
    pub(super) fn move_to(&mut self, queue: &ReceiveQueue) -> Result<()> {
        self.flow = steer(&self.placement, &[queue])?;
        Ok(())
    }
}

fn steer(placement: &Placement, queues: &[&ReceiveQueue]) -> Result<Flow> {
    let target = ReceiveQueue::target(queues, placement.rule.is_ipv6())?;
    Flow::new(target, &placement.rule, placement.priority)
}
