//! A send queue. It learns of work only from its doorbell register, and reads descriptors and
//! buffers only when it sends them.

use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use super::cq::Cq;
use super::cqe::{Cqe, Identity, Syndrome};
use super::indirect;
use super::log::Log;
use super::pace::Pacer;
use super::qp::QpRequest;
use super::uar::Uar;
use super::wqe::{self, BLOCK_LEN, Control};
use super::{BATCH, Fault, Overdue, Pinned, Port};
use crate::config::MTU;
use crate::wire::{Origin, Route};

/// In the QP's doorbell record: how many blocks were posted.
const SEND_COUNT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendState {
    NotReady,
    Ready,
    /// Stopped by a bad descriptor.
    Failed,
    /// Stopped by the program.
    Flushing,
}

pub struct SendQueue {
    identity: Identity,
    context: u32,
    pd: u32,
    /// An RC QP's, which configures keys and sends nothing.
    is_rc: bool,
    pub register: usize,
    memory: Pinned,
    log: Log,
    pub state: SendState,
    pub pacer: Option<Pacer>,

    // Positions in blocks. Each is at or before the next.
    /// What the program has been told is done, and may therefore write again.
    reported: u16,
    executed: u16,
    rung: u16,

    unrung: Overdue,
    has_warned_of_failure: bool,
    wqe: Vec<u8>,
    /// The frame of the descriptor at `executed`, while `route` says that it has further to go.
    frame: Vec<u8>,
    route: Route,
}

impl SendQueue {
    pub(super) fn new(
        identity: Identity,
        context: u32,
        request: &QpRequest,
        register: usize,
        memory: Pinned,
        log: Log,
    ) -> Self {
        Self {
            identity,
            context,
            pd: request.pd,
            is_rc: request.is_rc,
            register,
            memory,
            log,
            state: SendState::NotReady,
            pacer: None,
            reported: 0,
            executed: 0,
            rung: 0,
            unrung: Overdue::default(),
            has_warned_of_failure: false,
            wqe: Vec::new(),
            frame: Vec::new(),
            route: Route::default(),
        }
    }

    fn say(&self, wqe: u16, message: std::fmt::Arguments) {
        let number = self.identity.number;
        self.log
            .say(format_args!("QP {number:#x}, send WQE {wqe}: {message}"));
    }

    fn blocks(&self) -> usize {
        self.memory.ring.len() / BLOCK_LEN
    }

    fn posted(&self) -> u16 {
        u32::from_be(self.memory.record.u32(SEND_COUNT).load(Acquire)) as u16
    }

    pub fn reset(&mut self) {
        self.state = SendState::NotReady;
        self.pacer = None;
        (self.reported, self.executed, self.rung) = (0, 0, 0);
        self.has_warned_of_failure = false;
        self.route.abandon();
    }

    pub fn flush(&mut self) {
        self.state = SendState::Flushing;
        self.route.abandon();
    }

    pub fn is_waiting(&self) -> bool {
        !self.route.is_done()
    }

    pub fn notice_doorbell(&mut self, uar: &Uar, now: Instant) {
        for doorbell in uar.take_send(self.register).into_iter().flatten() {
            self.ring(Control::decode(&doorbell));
        }
        let unrung = self.state == SendState::Ready && self.posted() != self.rung;
        if self.unrung.check(unrung, now) {
            self.say(
                self.rung,
                format_args!(
                    "it is in the doorbell record, but no doorbell followed at bf.reg (not sent)"
                ),
            );
        }
    }

    fn ring(&mut self, doorbell: Control) {
        let Control { index, queue, .. } = doorbell;
        let posted = self.posted();
        if queue != self.identity.number {
            let rule = "must be its WQE's first 8 bytes (doorbell ignored)";
            self.say(
                index,
                format_args!("the doorbell names QP {queue:#x}, and {rule}"),
            );
        } else if self.state == SendState::NotReady {
            self.say(
                index,
                format_args!("the doorbell rang before RTS (not sent)"),
            );
        } else if usize::from(index.wrapping_sub(posted)) < self.blocks().min(1 << 14) {
            let rule = "write the record first (doorbell ignored)";
            self.say(
                index,
                format_args!("the doorbell record counts only {posted} blocks; {rule}"),
            );
        } else {
            if self.state == SendState::Failed && posted != self.rung && !self.has_warned_of_failure
            {
                self.has_warned_of_failure = true;
                let rule = "go through RESET to recover (flushed)";
                self.say(index, format_args!("posted after a fatal error; {rule}"));
            }
            if self.executed == self.rung
                && let Some(pacer) = &mut self.pacer
            {
                pacer.resume();
            }
            self.rung = posted;
            self.unrung = Overdue::default();
        }
    }

    /// Works through a batch of descriptors. Returns whether it got anywhere.
    pub(super) fn run(&mut self, port: &mut Port, cq: &mut Cq) -> bool {
        let start = self.executed;
        for _ in 0..BATCH {
            if self.executed == self.rung || cq.is_dead() || !self.run_one(port, cq) {
                break;
            }
        }
        self.executed != start
    }

    /// Returns false if the frame has to wait for its time, or for room on the wire.
    fn run_one(&mut self, port: &mut Port, cq: &mut Cq) -> bool {
        let mut error = None;
        if !self.is_waiting() {
            if self.state == SendState::Ready
                && self.pacer.as_ref().is_some_and(|pacer| !pacer.is_due())
            {
                return false;
            }
            self.fetch();
            if self.state != SendState::Ready {
                error = Some(Syndrome::Flushed);
            } else if port.send_error.strikes() {
                self.state = SendState::Failed;
                // The program has done no wrong, and cannot know yet that it should stop posting.
                self.has_warned_of_failure = true;
                error = Some(Syndrome::Protection);
            } else if let Err(fault) = self.start(port) {
                self.say(self.executed, format_args!("{fault}"));
                self.state = SendState::Failed;
                error = Some(fault.syndrome);
            }
        }
        if !port.switch.forward(&self.frame, &mut self.route) {
            return false;
        }

        let (index, control) = (self.executed, Control::decode(&self.wqe));
        let blocks = if control.has_valid_size() {
            control.blocks()
        } else {
            1
        };
        self.executed = index.wrapping_add(blocks.min(self.rung.wrapping_sub(index)));
        if error.is_some() || wqe::is_signalled(&self.wqe) {
            self.reported = self.executed;
            // The program may exit the moment it sees the completion.
            port.switch.flush();
            cq.push(Cqe::sent(self.identity, index, control.opcode, error));
        }
        true
    }

    /// Copies the descriptor at `executed`, which may wrap around the end of the ring.
    fn fetch(&mut self) {
        let (ring, blocks) = (&self.memory.ring, self.blocks());
        let offset = |block: u16| (usize::from(self.executed) + usize::from(block)) % blocks;
        self.wqe.clear();
        ring.append_to(offset(0) * BLOCK_LEN, BLOCK_LEN, &mut self.wqe);
        let control = Control::decode(&self.wqe);
        if control.has_valid_size() {
            for block in 1..control.blocks() {
                ring.append_to(offset(block) * BLOCK_LEN, BLOCK_LEN, &mut self.wqe);
            }
            self.wqe.truncate(control.len());
        }
    }

    /// Checks the fetched descriptor, and gives its frame a route.
    fn start(&mut self, port: &mut Port) -> Result<(), Fault> {
        let control = Control::decode(&self.wqe);
        self.check(control).map_err(Fault::operation)?;
        if control.opcode == wqe::NOP {
            return Ok(());
        }
        if control.opcode == wqe::UMR {
            return indirect::run_umr(&self.wqe, &mut port.keys, self.pd);
        }
        let min_inline = port.wire.config.nic.min_inline();
        if wqe::gather(&self.wqe, min_inline, &port.keys, self.pd, &mut self.frame)? {
            if let Some(pacer) = &mut self.pacer {
                pacer.charge(self.frame.len());
            }
            let origin = Origin::Context(self.context);
            port.switch.steer(&self.frame, origin, &mut self.route);
        } else {
            let rule = "(completed, but dropped by the port)";
            self.say(
                self.executed,
                format_args!("the frame exceeds the MTU of {MTU} {rule}"),
            );
        }
        Ok(())
    }

    fn check(&self, control: Control) -> Result<(), String> {
        let Control {
            index,
            opcode,
            queue,
            segments,
        } = control;
        let (outstanding, blocks) = (self.rung.wrapping_sub(self.reported), self.blocks());
        let rung = self.rung.wrapping_sub(self.executed);
        Err(if usize::from(outstanding) > blocks {
            format!(
                "{outstanding} blocks are outstanding in a ring of {blocks}; \
                 a WQE may be overwritten only after a completion covers it"
            )
        } else if index != self.executed {
            format!("its control segment holds index {index}")
        } else if queue != self.identity.number {
            format!("its control segment names QP {queue:#x}")
        } else if !control.has_valid_size() {
            format!("its size is {segments} DS, and must be from 1 to 63")
        } else if control.blocks() > rung {
            format!("its size is {segments} DS, but the doorbell record covers only {rung} blocks")
        } else if self.is_rc && ![wqe::NOP, wqe::UMR].contains(&opcode) {
            format!("opcode {opcode:#04x} is not supported on an RC QP; only UMR and NOP are")
        } else if !self.is_rc && opcode == wqe::UMR {
            "a raw QP cannot run a UMR; use an RC QP that is connected to itself".into()
        } else if !self.is_rc && ![wqe::NOP, wqe::SEND].contains(&opcode) {
            format!("opcode {opcode:#04x} is not supported on this queue; only SEND and NOP are")
        } else {
            return Ok(());
        })
    }
}
