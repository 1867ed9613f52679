//! One open of the device, and the life of the objects that are made in it.

use std::collections::BTreeMap;
use std::mem::take;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::channel::Channel;
use super::cq::{self, Cq, CqRequest};
use super::cqe::Identity;
use super::events::{Event, Reporter};
use super::keys::{Pointer, Region};
use super::memlock::Charge;
use super::qp::{Qp, QpRequest, QpState};
use super::receive::{MAX_WQE_LEN, ReceiveQueue};
use super::send::SendQueue;
use super::uar::{self, Uar};
use super::wqe::BLOCK_LEN;
use super::{MAX_CQES, MAX_WQES, Pinned, Port};
use crate::sys::{self, EBADF, EBUSY, EEXIST, EINVAL, ENOMEM, EPERM, Errno};
use crate::wire::rule::{Flow, Rule};

const RECORD_LEN: u64 = 8;

struct InstalledFlow {
    qp: u32,
    slot: usize,
}

/// Objects are filed under their numbers, which also serve as handles.
pub struct Context {
    pub(super) id: u32,
    pub uar: Uar,
    async_events: Option<Arc<Channel>>,
    channels: Vec<Arc<Channel>>,
    pds: Vec<u32>,
    cqs: BTreeMap<u32, Cq>,
    pub(super) qps: BTreeMap<u32, Qp>,
    flows: BTreeMap<u32, InstalledFlow>,
    /// Doorbell records share pages, and the kernel charges each page once.
    record_pages: BTreeMap<u64, Weak<Charge>>,
}

impl Context {
    pub(super) fn new(id: u32) -> Result<Self, Errno> {
        Ok(Self {
            id,
            uar: Uar::new()?,
            async_events: None,
            channels: Vec::new(),
            pds: Vec::new(),
            cqs: BTreeMap::new(),
            qps: BTreeMap::new(),
            flows: BTreeMap::new(),
            record_pages: BTreeMap::new(),
        })
    }

    /// Destroys every object. Whoever waits on a completion channel finds it closed.
    pub(super) fn clear(&mut self, port: &mut Port) {
        for flow in take(&mut self.flows).values() {
            port.wire.remove_rule(flow.slot);
        }
        for inbox in take(&mut self.qps)
            .into_values()
            .flat_map(|qp| qp.receive?.inbox)
        {
            port.wire.release_inbox(inbox);
        }
        port.keys.remove_all_in(&take(&mut self.pds));
        self.cqs.clear();
        self.channels.clear();
    }

    pub(super) fn announce(&self, event: Event, element: u64) {
        if let Some(channel) = &self.async_events {
            event.post(channel, element);
        }
    }

    fn reporter(&self, user_handle: u64) -> Result<Reporter, Errno> {
        let channel = self.async_events.clone().ok_or(EINVAL)?;
        Ok(Reporter::new(channel, user_handle))
    }

    pub(super) fn kill_cqs(&mut self) {
        self.cqs.values_mut().for_each(Cq::kill);
        self.stop_queues_of_dead_cqs();
    }

    fn stop_queues_of_dead_cqs(&mut self) {
        for (&number, _) in self.cqs.iter().filter(|(_, cq)| cq.is_dead()) {
            let users = self.qps.values_mut().filter(|qp| qp.completes_on(number));
            users.for_each(Qp::lose_cq);
        }
    }

    /// Does a batch of each queue's work. Returns whether there was any.
    pub(super) fn step(&mut self, port: &mut Port, now: Instant) -> bool {
        let mut worked = false;
        for qp in self.qps.values_mut() {
            if let (Some(queue), Some(cq)) = (&mut qp.send, self.cqs.get_mut(&qp.request.send_cq)) {
                queue.notice_doorbell(&self.uar, now);
                worked |= queue.run(port, cq);
            }
            if let (Some(queue), Some(cq)) =
                (&mut qp.receive, self.cqs.get_mut(&qp.request.receive_cq))
            {
                worked |= queue.run(port, cq);
            }
        }
        self.stop_queues_of_dead_cqs();
        let doorbell = self.uar.take_arm();
        if let Some(number) = doorbell.map(cq::number_in)
            && !self.cqs.contains_key(&number)
        {
            let rule = "names no CQ of this context (ignored)";
            port.log
                .say(format_args!("CQ {number:#x}: the arming doorbell {rule}"));
        }
        self.notice_arms(doorbell, now);
        worked
    }

    fn notice_arms(&mut self, doorbell: Option<[u8; 8]>, now: Instant) {
        let doorbell = doorbell.filter(|&bytes| self.cqs.contains_key(&cq::number_in(bytes)));
        for cq in self.cqs.values_mut() {
            cq.notice_arm(doorbell, now);
            cq.notify();
        }
    }

    pub fn create_async_channel(&mut self) -> Result<RawFd, Errno> {
        if self.async_events.is_some() {
            return Err(EINVAL);
        }
        Ok(self.async_events.insert(Arc::new(Channel::new()?)).fd)
    }

    pub fn create_channel(&mut self) -> Result<RawFd, Errno> {
        // No command destroys a channel: the program just closes it.
        self.channels.retain(|channel| channel.is(channel.fd));
        let channel = Channel::new()?;
        let fd = channel.fd;
        self.channels.push(Arc::new(channel));
        Ok(fd)
    }

    pub fn alloc_pd(&mut self, port: &Port) -> u32 {
        let pd = port.wire.unique_number();
        self.pds.push(pd);
        pd
    }

    pub fn dealloc_pd(&mut self, port: &Port, pd: u32) -> Result<(), Errno> {
        let at = self.pds.iter().position(|&p| p == pd).ok_or(EINVAL)?;
        if port.keys.any_in(pd) || self.qps.values().any(|qp| qp.request.pd == pd) {
            let rule = "freed while a region or QP is in it (EBUSY)";
            return port.log.refuse(EBUSY, format_args!("PD {pd:#x}: {rule}"));
        }
        self.pds.swap_remove(at);
        Ok(())
    }

    /// Returns the key.
    pub fn register(
        &mut self,
        port: &mut Port,
        pd: u32,
        (address, len): (u64, u64),
        iova: u64,
        writable: bool,
    ) -> Result<u32, Errno> {
        if !self.pds.contains(&pd) || len == 0 {
            return Err(EINVAL);
        }
        let region = Region {
            pd,
            iova,
            writable,
            _charge: port.memlock.charge(address, len)?,
            memory: port.dma.pin(address, len, writable)?,
        };
        port.keys.insert(region).ok_or(ENOMEM)
    }

    pub fn deregister(&mut self, port: &mut Port, key: u32) -> Result<(), Errno> {
        port.keys.remove(key, &self.pds).map(drop).ok_or(EINVAL)
    }

    fn pin(&mut self, port: &Port, ring: u64, len: u64, record: u64) -> Result<Pinned, Errno> {
        if !record.is_multiple_of(RECORD_LEN) {
            return Err(EINVAL);
        }
        let ring_charge = port.memlock.charge(ring, len)?;
        let page = record / sys::page_size() as u64;
        let record_charge = match self.record_pages.get(&page).and_then(Weak::upgrade) {
            Some(charge) => charge,
            None => Arc::new(port.memlock.charge(record, RECORD_LEN)?),
        };
        self.record_pages
            .insert(page, Arc::downgrade(&record_charge));
        Ok(Pinned {
            ring: port.dma.pin(ring, len, true)?,
            record: port.dma.pin(record, RECORD_LEN, true)?,
            _charges: (ring_charge, record_charge),
        })
    }

    pub fn create_cq(&mut self, port: &Port, request: &CqRequest) -> Result<u32, Errno> {
        let CqRequest {
            entries, entry_len, ..
        } = *request;
        if !entries.is_power_of_two() || entries > MAX_CQES || ![64, 128].contains(&entry_len) {
            return Err(EINVAL);
        }
        let find = |fd| {
            self.channels
                .iter()
                .find(|c| c.is(fd))
                .cloned()
                .ok_or(EBADF)
        };
        let channel = request.channel.map(find).transpose()?;
        let async_events = self.reporter(request.user_handle)?;
        let len = u64::from(entries) * u64::from(entry_len);
        let memory = self.pin(port, request.ring, len, request.record)?;
        let number = port.wire.unique_number();
        let cq = Cq::new(
            number,
            request,
            memory,
            channel,
            async_events,
            port.log.clone(),
        );
        self.cqs.insert(number, cq);
        Ok(number)
    }

    /// Returns how many completion and async events the program has read.
    pub fn destroy_cq(&mut self, port: &Port, number: u32) -> Result<[u32; 2], Errno> {
        let uses = |qp: &Qp| [qp.request.send_cq, qp.request.receive_cq].contains(&number);
        if self.qps.values().any(uses) {
            let rule = "destroyed while a QP uses it (EBUSY)";
            return port
                .log
                .refuse(EBUSY, format_args!("CQ {number:#x}: {rule}"));
        }
        // A doorbell for this CQ must not outlive it.
        self.notice_arms(self.uar.take_arm(), Instant::now());
        Ok(self.cqs.remove(&number).ok_or(EINVAL)?.destroy())
    }

    pub fn create_qp(&mut self, port: &Port, request: QpRequest) -> Result<u32, Errno> {
        if port.wire.config.no_net_raw {
            return Err(EPERM);
        }
        if port.wire.config.only_cqe_version_0 {
            let rule = "a raw QP needs CQE version 1, and this card has only version 0 (EINVAL)";
            return port.log.refuse(EINVAL, rule);
        }
        let is_valid = |count: u32, cq| {
            count == 0 || count.is_power_of_two() && count <= MAX_WQES && self.cqs.contains_key(cq)
        };
        if !self.pds.contains(&request.pd)
            || !is_valid(request.send_blocks, &request.send_cq)
            || !is_valid(request.receive_wqes, &request.receive_cq)
        {
            return Err(EINVAL);
        }
        let identity = Identity {
            number: port.wire.unique_number() & 0xff_ffff,
            user_index: request.user_index & 0xff_ffff,
        };
        let qp = Qp {
            request,
            commanded: QpState::Reset,
            events: self.reporter(request.user_handle)?,
            send: (request.send_blocks > 0)
                .then(|| self.send_queue(port, identity, &request))
                .transpose()?,
            receive: (request.receive_wqes > 0)
                .then(|| self.receive_queue(port, identity, &request))
                .transpose()?,
        };
        self.qps.insert(identity.number, qp);
        Ok(identity.number)
    }

    fn send_queue(
        &mut self,
        port: &Port,
        identity: Identity,
        request: &QpRequest,
    ) -> Result<SendQueue, Errno> {
        // With a register of its own, a missing doorbell cannot hide behind another queue's.
        let is_free = |&register: &usize| self.qps.values().all(|qp| qp.register() != register);
        let Some(register) = (1..uar::REGISTERS).find(is_free) else {
            let most = uar::REGISTERS - 1;
            let message = format_args!("a context has at most {most} send queues (ENOMEM)");
            return port.log.refuse(ENOMEM, message);
        };
        self.uar.take_send(register);
        let len = u64::from(request.send_blocks) * BLOCK_LEN as u64;
        let memory = self.pin(port, request.send_ring, len, request.record)?;
        let log = port.log.clone();
        Ok(SendQueue::new(
            identity, self.id, request.pd, register, memory, log,
        ))
    }

    fn receive_queue(
        &mut self,
        port: &Port,
        identity: Identity,
        request: &QpRequest,
    ) -> Result<ReceiveQueue, Errno> {
        let wqe_len = (1usize.checked_shl(request.receive_wqe_shift))
            .filter(|len| (Pointer::LEN..=MAX_WQE_LEN).contains(len))
            .ok_or(EINVAL)?;
        let len = u64::from(request.receive_wqes) * wqe_len as u64;
        let memory = self.pin(port, request.receive_ring, len, request.record)?;
        Ok(ReceiveQueue::new(
            identity,
            request.pd,
            wqe_len,
            memory,
            port.log.clone(),
        ))
    }

    pub fn qp(&self, number: u32) -> Result<&Qp, Errno> {
        self.qps.get(&number).ok_or(EINVAL)
    }

    pub fn modify_qp(&mut self, port: &mut Port, number: u32, next: QpState) -> Result<(), Errno> {
        // What came before the command must meet the state before it.
        self.drain(port, number);
        let qp = self.qps.get_mut(&number).ok_or(EINVAL)?;
        if let Some(queue) = &mut qp.send {
            queue.notice_doorbell(&self.uar, Instant::now());
        }
        if !qp.state().may_become(next) {
            let (from, to) = (qp.state().name(), next.name());
            let rule = "the way is RESET, INIT, RTR, RTS (EINVAL)";
            let message = format_args!("QP {number:#x}: cannot go from {from} to {to}; {rule}");
            return port.log.refuse(EINVAL, message);
        }
        qp.enter(next);
        Ok(())
    }

    /// Takes in the frames that have reached a QP's inbox.
    fn drain(&mut self, port: &mut Port, number: u32) {
        /// Ends it even while frames keep coming. More than this do not fit in an inbox.
        const MAX_BATCHES: usize = 512;
        if let Some(qp) = self.qps.get_mut(&number)
            && let (Some(queue), Some(cq)) =
                (&mut qp.receive, self.cqs.get_mut(&qp.request.receive_cq))
        {
            for _ in 0..MAX_BATCHES {
                if !queue.run(port, cq) {
                    break;
                }
            }
        }
    }

    /// Returns how many async events the program has read.
    pub fn destroy_qp(&mut self, port: &Port, number: u32) -> Result<u32, Errno> {
        if self.flows.values().any(|flow| flow.qp == number) {
            let rule = "destroyed while a flow points to it (EBUSY)";
            return port
                .log
                .refuse(EBUSY, format_args!("QP {number:#x}: {rule}"));
        }
        Ok(self.qps.remove(&number).ok_or(EINVAL)?.events.close())
    }

    pub fn create_flow(&mut self, port: &mut Port, number: u32, flow: Flow) -> Result<u32, Errno> {
        let qp = self.qps.get_mut(&number).ok_or(EINVAL)?;
        let refuse = |errno, rule| {
            port.log
                .refuse(errno, format_args!("QP {number:#x}: {rule}"))
        };
        let Some(queue) = &mut qp.receive else {
            return refuse(EINVAL, "a flow needs a QP with a receive queue (EINVAL)");
        };
        port.wire.reap();
        let conflicts = |rule: &Rule| rule.flow.merges_with(&flow) && rule.flow.tag != flow.tag;
        if port.wire.rules().iter().any(conflicts) {
            return refuse(EEXIST, "an identical flow exists with another tag (EEXIST)");
        }
        let is_first = queue.inbox.is_none();
        let Some(inbox) = queue.inbox.take().or_else(|| port.wire.claim_inbox()) else {
            return refuse(ENOMEM, "at most 255 queues can have flows (ENOMEM)");
        };
        let rule = Rule {
            flow,
            id: port.wire.unique_number(),
            context: self.id,
            inbox: inbox.address,
            loopback: qp.request.loopback,
        };
        let slot = port.wire.add_rule(&rule);
        if slot.is_none() && is_first {
            port.wire.release_inbox(inbox);
        } else {
            queue.inbox = Some(inbox);
        }
        let Some(slot) = slot else {
            return refuse(ENOMEM, "the flow table is full (ENOMEM)");
        };
        self.flows
            .insert(rule.id, InstalledFlow { qp: number, slot });
        Ok(rule.id)
    }

    pub fn destroy_flow(&mut self, port: &mut Port, id: u32) -> Result<(), Errno> {
        let InstalledFlow { qp, slot } = self.flows.remove(&id).ok_or(EINVAL)?;
        port.wire.remove_rule(slot);
        if self.flows.values().all(|flow| flow.qp != qp) {
            self.drain(port, qp);
            let queue = self.qps.get_mut(&qp).and_then(|qp| qp.receive.as_mut());
            if let Some(inbox) = queue.and_then(|queue| queue.inbox.take()) {
                port.wire.release_inbox(inbox);
            }
        }
        Ok(())
    }
}
