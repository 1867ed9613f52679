//! The firmware commands that DevX passes on. Their layouts are those of Linux's `mlx5_ifc.h`.

use super::{capabilities, unsupported};
use crate::config::Feature;
use crate::device::{Context, Indirect, KEY_CONTEXT_LEN, KEY_TAG_BITS, Port, WqState};
use crate::packet::{be16, be32};
use crate::sys::{EINVAL, EOPNOTSUPP, EREMOTEIO, Errno};

/// The least of any command and any response.
const HEADER_LEN: usize = 16;
const OPCODE: usize = 0;
const STATUS: usize = 0;
const BAD_PARAMETER: u8 = 0x03;
const BAD_OUTPUT_LEN: u8 = 0x51;
/// The number of the object that a command or a response is about.
const NUMBER: usize = 8;

const CREATE_MKEY: u16 = 0x200;
const KEY_CONTEXT: usize = 16;
const LIST_ENTRIES: usize = 96;
const LIST: usize = 272;
const LIST_ENTRY_LEN: usize = 16;

const QUERY_HCA_CAP: u16 = 0x100;
/// Twice the kind of capabilities, plus 1 for the current ones.
const MODIFIER: usize = 6;

const ALLOC_TRANSPORT_DOMAIN: u16 = 0x816;
const CREATE_TIS: u16 = 0x912;
const QUERY_TIS: u16 = 0x915;

const QUERY_RQ: u16 = 0x90b;
const RQ_STATE: usize = 33;
const RQ_USER_INDEX: usize = 36;
const RQ_CQ: usize = 40;
const RQ_RESPONSE_LEN: usize = 272;

pub struct Command<'a> {
    pub input: &'a [u8],
    /// Zeroed. The caller gets it even if the firmware refuses.
    pub output: &'a mut [u8],
}

impl Command<'_> {
    /// Returns the opcode, if it is one of these.
    fn expect(&self, context: &Context, port: &Port, opcodes: &[u16]) -> Result<u16, Errno> {
        if !context.has_devx || self.input.len() < HEADER_LEN || self.output.len() < HEADER_LEN {
            return Err(EINVAL);
        }
        match be16(self.input, OPCODE) {
            asked if opcodes.contains(&asked) => Ok(asked),
            asked => unsupported(port, format_args!("DevX command {asked:#x}")),
        }
    }

    fn refuse<T>(
        &mut self,
        port: &Port,
        status: u8,
        rule: std::fmt::Arguments,
    ) -> Result<T, Errno> {
        self.output[STATUS] = status;
        port.log.refuse(
            EREMOTEIO,
            format_args!("{rule} (EREMOTEIO, status {status:#x})"),
        )
    }

    fn set(&mut self, at: usize, value: u32) {
        self.output[at..][..size_of::<u32>()].copy_from_slice(&value.to_be_bytes());
    }

    fn list(&self) -> Option<&[u8]> {
        let rest = self.input.get(LIST..)?;
        rest.get(..be32(self.input, LIST_ENTRIES) as usize * LIST_ENTRY_LEN)
    }

    /// A command that is about no object.
    pub fn general(&mut self, context: &Context, port: &Port) -> Result<(), Errno> {
        self.expect(context, port, &[QUERY_HCA_CAP])?;
        // The card's clock runs while its firmware works.
        port.ticks.timestamp(false);
        // The libraries ask for some by themselves and then do without, so there is no note.
        let kind = be16(self.input, MODIFIER) >> 1;
        let answer = capabilities::describe(kind, &port.wire.config).ok_or(EOPNOTSUPP)?;
        let Some(room) = self.output[HEADER_LEN..].get_mut(..capabilities::LEN) else {
            let len = HEADER_LEN + capabilities::LEN;
            let rule = format_args!("QUERY_HCA_CAP: the response needs {len} bytes");
            return self.refuse(port, BAD_OUTPUT_LEN, rule);
        };
        room.copy_from_slice(&answer);
        Ok(())
    }

    /// Returns the new object's handle.
    pub fn create(&mut self, context: &mut Context, port: &mut Port) -> Result<u32, Errno> {
        if self.expect(
            context,
            port,
            &[CREATE_MKEY, ALLOC_TRANSPORT_DOMAIN, CREATE_TIS],
        )? != CREATE_MKEY
        {
            let number = context.create_transport(port);
            self.set(NUMBER, number);
            return Ok(number);
        }
        if !port.wire.config.has(Feature::IndirectKeys) {
            // It breaks no rule: trying is how a program finds out.
            port.log
                .note("CREATE_MKEY: this card has no indirect keys (EOPNOTSUPP)");
            return Err(EOPNOTSUPP);
        }
        let made = (self
            .list()
            .ok_or_else(|| "the command ends before its list does".into()))
        .and_then(|list| Indirect::create(&self.input[KEY_CONTEXT..][..KEY_CONTEXT_LEN], list))
        .and_then(|(pd, tag, key)| context.create_key(port, pd, tag, key));
        let (handle, number) = made.or_else(|rule| {
            self.refuse(port, BAD_PARAMETER, format_args!("CREATE_MKEY: {rule}"))
        })?;
        self.set(NUMBER, number >> KEY_TAG_BITS);
        Ok(handle)
    }

    pub fn query(&mut self, context: &Context, port: &Port, handle: u32) -> Result<(), Errno> {
        if self.expect(context, port, &[QUERY_RQ, QUERY_TIS])? == QUERY_TIS {
            // All of its context is 0, as is the number that a QP gives for it.
            let is_its_own = context.can_send(handle) && be32(self.input, NUMBER) == 0;
            return is_its_own.then_some(()).ok_or(EINVAL);
        }
        let number = be32(self.input, NUMBER);
        let Some(rq) = context.rq_status(handle).filter(|rq| rq.number == number) else {
            let rule = "use a WQ's wq_num, or the rqn that mlx5dv_init_obj gives for a QP (EINVAL)";
            let message =
                format_args!("QUERY_RQ: RQ {number:#x} is not that of queue {handle:#x}; {rule}");
            return port.log.refuse(EINVAL, message);
        };
        if self.output.len() < RQ_RESPONSE_LEN {
            return self.refuse(
                port,
                BAD_OUTPUT_LEN,
                format_args!("QUERY_RQ: the response needs {RQ_RESPONSE_LEN} bytes"),
            );
        }
        self.output[RQ_STATE] = match rq.state {
            WqState::Reset => 0x00,
            WqState::Rdy => 0x10,
            WqState::Err => 0x30,
        };
        self.set(RQ_USER_INDEX, rq.user_index);
        self.set(RQ_CQ, rq.cq);
        Ok(())
    }
}
