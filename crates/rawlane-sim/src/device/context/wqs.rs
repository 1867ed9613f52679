//! The life of a context's work queues and indirection tables.

use super::Context;
use crate::config::Feature;
use crate::device::cq::Cq;
use crate::device::cqe::Identity;
use crate::device::keys::Pointer;
use crate::device::receive::{MAX_WQE_LEN, ReceiveQueue, Shape};
use crate::device::scatter::{STRIDING_HEADER_LEN, Strides};
use crate::device::wq::{Wq, WqRequest, WqState};
use crate::device::{MAX_WQES, Port};
use crate::sys::{EBUSY, EINVAL, EOPNOTSUPP, Errno};

fn check_strides(port: &Port, strides: Strides) -> Result<(), Errno> {
    if !port.wire.config.has(Feature::Striding) {
        return port
            .log
            .decline(EOPNOTSUPP, "this card has no striding ring (EOPNOTSUPP)");
    }
    let fewest = port.wire.config.nic.min_log_strides();
    let Strides { log_len, log_count } = strides;
    if !Strides::LOG_LENS.contains(&log_len)
        || !(fewest..=Strides::MAX_LOG_COUNT).contains(&log_count)
    {
        let rule = "are outside striding_rq_caps (EINVAL)";
        let message = format_args!("2^{log_count} strides of 2^{log_len} bytes {rule}");
        return port.log.refuse(EINVAL, message);
    }
    Ok(())
}

impl Context {
    pub fn create_wq(&mut self, port: &Port, request: WqRequest) -> Result<u32, Errno> {
        let WqRequest {
            pd,
            cq,
            wqes,
            strides,
            ..
        } = request;
        strides.map_or(Ok(()), |strides| check_strides(port, strides))?;
        let shortest = strides.map_or(0, |_| STRIDING_HEADER_LEN) + Pointer::LEN;
        let wqe_len = (1_usize.checked_shl(request.wqe_shift))
            .filter(|len| (shortest..=MAX_WQE_LEN).contains(len))
            .ok_or(EINVAL)?;
        if !self.pds.contains(&pd)
            || !self.cqs.contains_key(&cq)
            || !wqes.is_power_of_two()
            || wqes > MAX_WQES
        {
            return Err(EINVAL);
        }
        let memory = self.pin(
            port,
            request.ring,
            u64::from(wqes) * wqe_len as u64,
            request.record,
        )?;
        let identity = Identity::new(port.wire.unique_number(), request.user_index);
        let shape = Shape {
            owner: "WQ",
            wqe_len,
            strides,
            pads: request.pads,
            strips_vlan: request.strips_vlan,
        };
        let wq = Wq {
            request,
            queue: ReceiveQueue::new(identity, pd, shape, memory, port),
            events: self.reporter(request.user_handle)?,
        };
        self.wqs.insert(identity.number, wq);
        Ok(identity.number)
    }

    pub fn modify_wq(&mut self, port: &mut Port, number: u32, next: WqState) -> Result<(), Errno> {
        // What came before the command must meet the state before it.
        self.drain(port, number);
        let wq = self.wqs.get_mut(&number).ok_or(EINVAL)?;
        if !wq.state().may_become(next) {
            let (from, to) = (wq.state().name(), next.name());
            let rule = "the way is RESET, RDY, ERR, RESET (EINVAL)";
            let message = format_args!("WQ {number:#x}: cannot go from {from} to {to}; {rule}");
            return port.log.refuse(EINVAL, message);
        }
        let restarts = wq.state() == WqState::Reset && next == WqState::Rdy;
        let (queue, cq) = (wq.queue.identity, wq.request.cq);
        wq.enter(next);
        if restarts {
            self.note_old_completions(port, "WQ", queue, cq);
        }
        Ok(())
    }

    pub fn strip_vlan(&mut self, port: &mut Port, number: u32, is_on: bool) -> Result<(), Errno> {
        self.drain(port, number);
        let wq = self.wqs.get_mut(&number).ok_or(EINVAL)?;
        wq.queue.strip_vlan(is_on);
        Ok(())
    }

    /// Returns how many async events the program has read.
    pub fn destroy_wq(&mut self, port: &Port, number: u32) -> Result<u32, Errno> {
        if self.tables.values().any(|table| table.contains(&number)) {
            let rule = "destroyed while an indirection table lists it (EBUSY)";
            return port
                .log
                .refuse(EBUSY, format_args!("WQ {number:#x}: {rule}"));
        }
        self.cqs.values_mut().for_each(Cq::write_pending);
        Ok(self.wqs.remove(&number).ok_or(EINVAL)?.events.close())
    }

    pub fn create_table(&mut self, port: &Port, wqs: Vec<u32>) -> Result<u32, Errno> {
        if !wqs.iter().all(|wq| self.wqs.contains_key(wq)) {
            return Err(EINVAL);
        }
        let number = port.wire.unique_number();
        self.tables.insert(number, wqs);
        Ok(number)
    }

    pub fn destroy_table(&mut self, port: &Port, number: u32) -> Result<(), Errno> {
        if (self.qps.values().flat_map(|qp| qp.request.spread)).any(|(table, _)| table == number) {
            let rule = "destroyed while a QP uses it (EBUSY)";
            return port
                .log
                .refuse(EBUSY, format_args!("indirection table {number:#x}: {rule}"));
        }
        self.tables.remove(&number).map(drop).ok_or(EINVAL)
    }
}
