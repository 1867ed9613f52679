//! What DevX can make and ask in a context.

use super::Context;
use crate::device::keys::Target;
use crate::device::wq::WqState;
use crate::device::{Indirect, Port};
use crate::sys::{EINVAL, Errno};

pub struct RqStatus {
    pub number: u32,
    pub state: WqState,
    pub user_index: u32,
    pub cq: u32,
}

impl Context {
    /// Returns the key's handle and its number.
    pub fn create_key(
        &mut self,
        port: &mut Port,
        pd: u32,
        tag: u8,
        key: Indirect,
    ) -> Result<(u32, u32), String> {
        if !self.pds.contains(&pd) {
            return Err(format!("PD {pd:#x} is not one of this context"));
        }
        let number = port.keys.insert(pd, Some(tag), Target::Indirect(key));
        let (handle, number) = (
            port.wire.unique_number(),
            number.ok_or("all keys are used up")?,
        );
        self.devx_keys.insert(handle, number);
        Ok((handle, number))
    }

    /// Returns a number that is its handle too.
    pub fn create_transport(&mut self, port: &Port) -> u32 {
        let number = port.wire.unique_number();
        self.devx_transports.push(number);
        number
    }

    pub fn can_send(&self, handle: u32) -> bool {
        (self.qps.get(&handle)).is_some_and(|qp| qp.send.is_some() && !qp.request.is_rc)
    }

    pub fn destroy_devx_object(&mut self, port: &mut Port, handle: u32) -> Result<(), Errno> {
        if let Some(place) = self.devx_transports.iter().position(|&one| one == handle) {
            self.devx_transports.remove(place);
            return Ok(());
        }
        let number = self.devx_keys.remove(&handle).ok_or(EINVAL)?;
        port.keys.remove(number, |_| true);
        Ok(())
    }

    /// The receive queue of a raw QP or a WQ.
    pub fn rq_status(&self, handle: u32) -> Option<RqStatus> {
        let (number, queue, cq) = match (self.qps.get(&handle), self.wqs.get(&handle)) {
            (Some(qp), _) => (qp.rq_number?, qp.receive.as_ref()?, qp.request.receive_cq),
            (_, wq) => wq.map(|wq| (handle, &wq.queue, wq.request.cq))?,
        };
        Some(RqStatus {
            number,
            state: queue.state.into(),
            user_index: queue.identity.user_index,
            cq,
        })
    }
}
