//! What brings a stream to a queue: a flow rule, and for UDP a kernel socket beside it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use socket2::Socket;

use super::receive_queue::ReceiveQueue;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::Flow;
use crate::error::{Error, Result};
use crate::host;
use crate::queue::Rule;

/// A rule's entry in this process's list of those in force. Other processes' cannot be seen.
struct Claim(String, Rule);

impl Claim {
    fn all() -> MutexGuard<'static, Vec<(String, Rule)>> {
        static CLAIMS: Mutex<Vec<(String, Rule)>> = Mutex::new(Vec::new());
        CLAIMS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new(device: &Card, rule: Rule) -> Result<Self> {
        let (port, mut all) = (&device.context.name, Self::all());
        let rival = all
            .iter()
            .find(|(other_port, other)| other_port == port && rule.competes_with(other));
        if let Some((ours, theirs)) = rule.udp.zip(rival.and_then(|(_, rival)| rival.udp)) {
            return Err(Error::invalid(format!(
                "{ours} overlaps {theirs}, which is being received, and the card would give each \
                 packet to only one of them; name the sender and the VLAN in both, or in neither"
            )));
        }
        all.push((port.clone(), rule));
        Ok(Self(port.clone(), rule))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut all = Self::all();
        if let Some(ours) = all
            .iter()
            .position(|(port, rule)| (port, rule) == (&self.0, &self.1))
        {
            all.swap_remove(ours);
        }
    }
}

pub(super) struct Subscription {
    /// Holds a group's membership, which verbs tells no switch of, or reserves a unicast port.
    _port: Option<Socket>,
    flow: Flow,
    claim: Claim,
}

impl Subscription {
    pub(super) fn new(device: &Card, rule: Rule, queues: &[&ReceiveQueue]) -> Result<Self> {
        let claim = Claim::new(device, rule)?;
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
            claim,
        })
    }

    /// Steers to another queue, without leaving the group meanwhile.
    pub(super) fn move_to(&mut self, queue: &ReceiveQueue) -> Result<()> {
        let rule = &self.claim.1;
        self.flow = Flow::new(ReceiveQueue::target(&[queue], rule.is_ipv6())?, rule)?;
        Ok(())
    }
}
