//! What brings a stream to a queue: a flow rule, and for UDP a kernel socket beside it.

use socket2::Socket;

use super::receive_queue::ReceiveQueue;
use crate::backend::verbs::{Flow, Rule};
use crate::{Device, Result, host, wire};

impl Rule {
    /// Adds what follows from the interface and the UDP address.
    pub(crate) fn on(self, device: &Device) -> Result<Self> {
        let implied_mac = self.udp.map(|udp| match udp.address().ip() {
            group if group.is_multicast() => wire::multicast_mac(group),
            _ => device.mac(),
        });
        Ok(Self {
            destination_mac: self.destination_mac.or(implied_mac),
            vlan: device.vlan(self.vlan)?,
            ..self
        })
    }
}

pub(super) struct Subscription {
    /// Holds a group's membership, which verbs tells no switch of, or reserves a unicast port.
    _port: Option<Socket>,
    flow: Flow,
    rule: Rule,
}

impl Subscription {
    pub(super) fn new(device: &Device, rule: Rule, queues: &[&ReceiveQueue]) -> Result<Self> {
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
        let flow = Flow::new(ReceiveQueue::target(queues, rule.is_ipv6())?, &rule)?;
        Ok(Self {
            _port: reserved.or(hold_port(true)?),
            flow,
            rule,
        })
    }

    /// Steers to another queue, without leaving the group meanwhile.
    pub(super) fn move_to(&mut self, queue: &ReceiveQueue) -> Result<()> {
        self.flow = Flow::new(
            ReceiveQueue::target(&[queue], self.rule.is_ipv6())?,
            &self.rule,
        )?;
        Ok(())
    }
}
