//! The kernel's side of `/dev/infiniband/uverbs0`: decodes commands and calls the device.
//!
//! The structures are those of `<rdma/ib_user_verbs.h>` and `<rdma/mlx5-abi.h>`.

mod capabilities;
pub mod devx;
pub mod fields;
mod flow;
mod objects;
mod qp;
mod qp_modify;
mod query;
mod wq;

use crate::device::{Context, PORT_NUMBER as PORT, Port};
use crate::sys::{EINVAL, EOPNOTSUPP, Errno};
use fields::{Reader, Writer};
pub use objects::register_dmabuf;

const EXTENDED: u32 = 1 << 31;

const GET_CONTEXT: u32 = 0;
const QUERY_DEVICE: u32 = 1;
const QUERY_PORT: u32 = 2;
const ALLOC_PD: u32 = 3;
const DEALLOC_PD: u32 = 4;
const REG_MR: u32 = 9;
const DEREG_MR: u32 = 13;
const CREATE_COMP_CHANNEL: u32 = 17;
const CREATE_CQ: u32 = 18;
const DESTROY_CQ: u32 = 20;
const CREATE_QP: u32 = 24;
const QUERY_QP: u32 = 25;
const MODIFY_QP: u32 = 26;
const DESTROY_QP: u32 = 27;
const ATTACH_MCAST: u32 = 30;
const DETACH_MCAST: u32 = 31;
const EX_QUERY_DEVICE: u32 = EXTENDED | QUERY_DEVICE;
const EX_CREATE_CQ: u32 = EXTENDED | CREATE_CQ;
const EX_CREATE_QP: u32 = EXTENDED | CREATE_QP;
const EX_MODIFY_QP: u32 = EXTENDED | MODIFY_QP;
const EX_CREATE_FLOW: u32 = EXTENDED | 50;
const EX_DESTROY_FLOW: u32 = EXTENDED | 51;
const EX_CREATE_WQ: u32 = EXTENDED | 52;
const EX_MODIFY_WQ: u32 = EXTENDED | 53;
const EX_DESTROY_WQ: u32 = EXTENDED | 54;
const EX_CREATE_TABLE: u32 = EXTENDED | 55;
const EX_DESTROY_TABLE: u32 = EXTENDED | 56;
const EX_MODIFY_CQ: u32 = EXTENDED | 57;

/// Classic commands that have a response start with its address.
const RESPONSE_ADDRESS_LEN: usize = 8;

/// One command. Request and response each have a part for all devices and a part for mlx5.
pub struct Call<'a> {
    pub command: u32,
    pub core: Reader<'a>,
    pub driver: Reader<'a>,
    pub core_out: Writer,
    pub driver_out: Writer,
    /// How much room the caller has for each part of the response.
    pub core_room: usize,
    pub driver_room: usize,
}

impl Call<'_> {
    fn is_extended(&self) -> bool {
        self.command & EXTENDED != 0
    }

    /// Starts a response with its `comp_mask` and `response_length`.
    fn begin_extended_response(&mut self) {
        self.core_out.u32(0).u32(self.core_room as u32);
    }

    /// Ends an extended response with its `comp_mask` and `response_length`.
    fn end_extended_response(&mut self) {
        if self.is_extended() {
            let len = self.core_out.0.len() + 2 * size_of::<u32>();
            self.core_out.u32(0).u32(len as u32);
        }
    }
}

pub fn execute(context: &mut Context, port: &mut Port, call: &mut Call) -> Result<(), Errno> {
    if !call.is_extended() && call.core_room > 0 {
        call.core.skip(RESPONSE_ADDRESS_LEN);
    }
    match call.command {
        GET_CONTEXT => query::get_context(context, port, call)?,
        QUERY_DEVICE | EX_QUERY_DEVICE => query::device(port, call),
        QUERY_PORT => query::port(port, call)?,
        ALLOC_PD => {
            let pd = context.alloc_pd(port);
            call.core_out.u32(pd);
            call.driver_out.u32(pd);
        }
        DEALLOC_PD => context.dealloc_pd(port, call.core.u32())?,
        REG_MR => objects::register(context, port, call)?,
        DEREG_MR => context.deregister(port, call.core.u32())?,
        CREATE_COMP_CHANNEL => _ = call.core_out.u32(context.create_channel()? as u32),
        CREATE_CQ | EX_CREATE_CQ => objects::create_cq(context, port, call)?,
        EX_MODIFY_CQ => objects::modify_cq(context, port, call)?,
        DESTROY_CQ => {
            let [completion_events, async_events] = context.destroy_cq(port, call.core.u32())?;
            call.core_out.u32(completion_events).u32(async_events);
        }
        CREATE_QP | EX_CREATE_QP => qp::create_qp(context, port, call)?,
        QUERY_QP => qp::query_qp(context, call)?,
        MODIFY_QP | EX_MODIFY_QP => qp_modify::execute(context, port, call)?,
        DESTROY_QP => {
            _ = call
                .core_out
                .u32(context.destroy_qp(port, call.core.u32())?)
        }
        EX_CREATE_FLOW => flow::create(context, port, call)?,
        EX_DESTROY_FLOW => {
            let _comp_mask = call.core.u32();
            context.destroy_flow(port, call.core.u32())?;
        }
        EX_CREATE_WQ => wq::create(context, port, call)?,
        EX_MODIFY_WQ => wq::modify(context, port, call)?,
        EX_DESTROY_WQ => wq::destroy(context, port, call)?,
        EX_CREATE_TABLE => wq::create_table(context, port, call)?,
        EX_DESTROY_TABLE => {
            let _comp_mask = call.core.u32();
            context.destroy_table(port, call.core.u32())?;
        }
        ATTACH_MCAST | DETACH_MCAST => {
            let _gid: [u8; 16] = call.core.bytes();
            let qp = call.core.u32();
            let rule = "use a flow, and a kernel socket for the join (EINVAL)";
            let message = format_args!("QP {qp:#x}: a raw QP cannot attach to a group; {rule}");
            return port.log.refuse(EINVAL, message);
        }
        command => {
            let (number, name) = (command & !EXTENDED, name_of(command));
            return unsupported(port, format_args!("verbs command {number}{name}"));
        }
    }
    Ok(())
}

fn unsupported<T>(port: &Port, what: impl std::fmt::Display) -> Result<T, Errno> {
    let message = format_args!("{what} is not supported (EOPNOTSUPP)");
    port.log.decline(EOPNOTSUPP, message)
}

fn name_of(command: u32) -> &'static str {
    match command & !EXTENDED {
        5 => ", CREATE_AH,",
        11 => ", REREG_MR,",
        14 => ", ALLOC_MW,",
        19 => ", RESIZE_CQ,",
        32 | 39 => ", CREATE_SRQ,",
        37 => ", OPEN_XRCD,",
        _ => "",
    }
}
