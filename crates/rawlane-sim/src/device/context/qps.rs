//! The life of a context's queue pairs.

use std::time::Instant;

use super::Context;
use crate::device::cq::Cq;
use crate::device::cqe::Identity;
use crate::device::keys::Pointer;
use crate::device::pace::Pacer;
use crate::device::qp::{Qp, QpRequest, QpState};
use crate::device::receive::{MAX_WQE_LEN, ReceiveQueue, Shape};
use crate::device::send::SendQueue;
use crate::device::wqe::BLOCK_LEN;
use crate::device::{MAX_WQES, Port, Responder, uar};
use crate::sys::{EBUSY, EINVAL, ENOMEM, EPERM, Errno};

impl Context {
    pub fn create_qp(&mut self, port: &Port, request: QpRequest) -> Result<u32, Errno> {
        if !request.is_rc && port.wire.config.no_net_raw {
            port.log.note("a raw QP needs CAP_NET_RAW (EPERM)");
            return Err(EPERM);
        }
        if !request.is_rc && port.wire.config.only_cqe_version_0 {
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
        if let Some((table, hasher)) = request.spread
            && self.tables.get(&table).ok_or(EINVAL)?.len() > 1
            && hasher.fields == 0
        {
            let rule = "a hash QP that hashes no field needs a table of one WQ (EINVAL)";
            return port.log.refuse(EINVAL, rule);
        }
        // Version 0 has a shared receive queue's number where version 1 has the user index.
        let user_index = if port.wire.config.only_cqe_version_0 {
            0
        } else {
            request.user_index
        };
        let identity = Identity::new(port.wire.unique_number(), user_index);
        let rq_number = match request.send_blocks {
            _ if request.is_rc || request.receive_wqes == 0 => None,
            0 => Some(identity.number),
            _ => Some(port.wire.unique_number()),
        };
        let qp = Qp {
            request,
            rq_number,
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
        let own_register = || (1..uar::REGISTERS).find(is_free);
        let Some(register) = request.shared_register.or_else(own_register) else {
            let most = uar::REGISTERS - 1;
            let message = format_args!("a context has at most {most} send queues (ENOMEM)");
            return port.log.refuse(ENOMEM, message);
        };
        self.notice_shared_doorbells();
        self.uar.take_send(register);
        let len = u64::from(request.send_blocks) * BLOCK_LEN as u64;
        let memory = self.pin(port, request.send_ring, len, request.record)?;
        Ok(SendQueue::new(
            identity, self.id, request, register, memory, port,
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
        let shape = Shape {
            owner: "QP",
            wqe_len,
            strides: None,
            pads: request.pads,
            strips_vlan: request.strips_vlan,
        };
        Ok(ReceiveQueue::new(identity, request.pd, shape, memory, port))
    }

    /// One queue's doorbell overwrites another's in a register that they share, so each stands for all.
    pub(super) fn notice_shared_doorbells(&mut self) {
        let registers = self.qps.values().flat_map(|qp| qp.request.shared_register);
        let has_rung = |&register: &usize| self.uar.take_send(register) != [None; 2];
        for register in registers.filter(has_rung).collect::<Vec<_>>() {
            let queues = self.qps.values_mut().flat_map(|qp| &mut qp.send);
            (queues.filter(|queue| queue.register == register)).for_each(SendQueue::ring_if_posted);
        }
    }

    pub fn qp(&self, number: u32) -> Result<&Qp, Errno> {
        self.qps.get(&number).ok_or(EINVAL)
    }

    pub fn modify_qp(&mut self, port: &mut Port, number: u32, next: QpState) -> Result<(), Errno> {
        // What came before the command must meet the state before it.
        self.drain(port, number);
        self.notice_shared_doorbells();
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
        let restarts = qp.commanded == QpState::Reset && next == QpState::Init;
        qp.enter(next);
        let sides = [
            (
                qp.send.as_ref().map(SendQueue::identity),
                qp.request.send_cq,
            ),
            (
                qp.receive.as_ref().map(|queue| queue.identity),
                qp.request.receive_cq,
            ),
        ];
        for (queue, cq) in sides
            .into_iter()
            .filter_map(|(queue, cq)| Some((queue?, cq)))
        {
            self.cqs.entry(cq).and_modify(Cq::write_pending);
            if restarts && self.note_old_completions(port, "QP", queue, cq) {
                break;
            }
        }
        Ok(())
    }

    /// `None` for a QP that sends nothing.
    pub fn responder(&mut self, number: u32) -> Option<&mut Responder> {
        Some(&mut self.qps.get_mut(&number)?.send.as_mut()?.responder)
    }

    /// `rate` is in kbit/s, and 0 lifts the limit.
    pub fn limit_rate(&mut self, number: u32, rate: u32, burst_len: u32) -> Result<(), Errno> {
        let queue = self.qps.get_mut(&number).and_then(|qp| qp.send.as_mut());
        queue.ok_or(EINVAL)?.pacer = (rate > 0).then(|| Pacer::new(rate, burst_len));
        Ok(())
    }

    /// Returns how many async events the program has read.
    pub fn destroy_qp(&mut self, port: &Port, number: u32) -> Result<u32, Errno> {
        if self.flows.values().any(|flow| flow.qp == number) {
            let rule = "destroyed while a flow points to it (EBUSY)";
            return port
                .log
                .refuse(EBUSY, format_args!("QP {number:#x}: {rule}"));
        }
        self.cqs.values_mut().for_each(Cq::write_pending);
        Ok(self.qps.remove(&number).ok_or(EINVAL)?.events.close())
    }
}
