//! A context's flows, and the inboxes of the queues that they feed.

use super::{Context, Counting};
use crate::device::Port;
use crate::device::cq::Cq;
use crate::device::receive::ReceiveQueue;
use crate::sys::{EEXIST, EINVAL, ENOMEM, EOPNOTSUPP, Errno};
use crate::wire::Address;
use crate::wire::rule::{Flow, Rule};

pub struct InstalledFlow {
    pub qp: u32,
    pub slot: usize,
    pub counters: Option<u32>,
    /// The QP itself, or the WQs of its table.
    queues: Vec<u32>,
}

impl Context {
    /// The receive queue of a QP or a WQ, and its CQ.
    fn receive_side(&mut self, number: u32) -> Option<(&mut ReceiveQueue, &mut Cq)> {
        let (queue, cq) = match (self.qps.get_mut(&number), self.wqs.get_mut(&number)) {
            (Some(qp), _) => (qp.receive.as_mut()?, qp.request.receive_cq),
            (_, wq) => wq.map(|wq| (&mut wq.queue, wq.request.cq))?,
        };
        Some((queue, self.cqs.get_mut(&cq)?))
    }

    /// Takes in the frames that have reached the inbox of a QP or a WQ.
    pub(super) fn drain(&mut self, port: &mut Port, number: u32) {
        /// Ends it even while frames keep coming. More than this do not fit in an inbox.
        const MAX_BATCHES: usize = 512;
        if let Some((queue, cq)) = self.receive_side(number) {
            queue.feed.set_horizon(None);
            for _ in 0..MAX_BATCHES {
                if !queue.run(port, cq) {
                    break;
                }
            }
            queue.feed.hurry();
            queue.run(port, cq);
            cq.write_pending();
        }
    }

    fn open_inbox(&mut self, port: &Port, number: u32) -> Option<Address> {
        self.receive_side(number)?.0.feed.open(&port.wire)
    }

    fn close_unfed_inboxes(&mut self, port: &mut Port, queues: &[u32]) {
        for &number in queues {
            if !self
                .flows
                .values()
                .any(|flow| flow.queues.contains(&number))
            {
                self.drain(port, number);
                if let Some((queue, _)) = self.receive_side(number) {
                    queue.feed.close(&port.wire);
                }
            }
        }
    }

    pub fn create_flow(
        &mut self,
        port: &mut Port,
        number: u32,
        flow: Flow,
        counting: Option<Counting>,
    ) -> Result<u32, Errno> {
        if port.wire.config.no_steering {
            let message = "this function has no flow steering (EOPNOTSUPP)";
            return port.log.decline(EOPNOTSUPP, message);
        }
        let counters = (counting.map(|counting| self.bind_counters(counting))).transpose()?;
        let qp = self.qp(number)?;
        let request = qp.request;
        let log = port.log.clone();
        let refuse = |errno, rule| log.refuse(errno, format_args!("QP {number:#x}: {rule}"));
        let queues = match request.spread {
            Some((table, _)) => self.tables.get(&table).ok_or(EINVAL)?.clone(),
            None if qp.rq_number.is_some() => vec![number],
            None => {
                return refuse(
                    EINVAL,
                    "a flow needs a raw QP with a receive queue (EINVAL)",
                );
            }
        };
        port.wire.reap();
        let conflicts = |rule: &Rule| rule.flow.merges_with(&flow) && rule.flow.tag != flow.tag;
        if port.wire.rules().iter().any(conflicts) {
            return refuse(EEXIST, "an identical flow exists with another tag (EEXIST)");
        }
        let inboxes = queues.iter().map(|&queue| self.open_inbox(port, queue));
        let Some(inboxes) = inboxes.collect() else {
            self.close_unfed_inboxes(port, &queues);
            return refuse(ENOMEM, "at most 255 queues can have flows (ENOMEM)");
        };
        let rule = Rule {
            flow,
            id: port.wire.unique_number(),
            context: self.id,
            inboxes,
            hasher: request.spread.map(|(_, hasher)| hasher),
            loopback: request.loopback,
            counted_in: counters.map(|_| 0),
        };
        let Some(slot) = port.wire.add_rule(&rule) else {
            self.close_unfed_inboxes(port, &queues);
            return refuse(ENOMEM, "the flow table is full (ENOMEM)");
        };
        self.flows.insert(
            rule.id,
            InstalledFlow {
                qp: number,
                slot,
                counters,
                queues,
            },
        );
        // On a card, what the older rules have steered has arrived by now.
        self.catch_up(port);
        Ok(rule.id)
    }

    pub fn destroy_flow(&mut self, port: &mut Port, id: u32) -> Result<(), Errno> {
        let flow = self.flows.remove(&id).ok_or(EINVAL)?;
        if let Some(handle) = flow.counters {
            self.retire_counts(handle, port.wire.rule_counts(flow.slot));
        }
        port.wire.remove_rule(flow.slot);
        self.close_unfed_inboxes(port, &flow.queues);
        Ok(())
    }
}
