//! A send queue. It learns of work only from its doorbell register, and reads descriptors and
//! buffers only when it sends them.

use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use super::cq::Cq;
use super::cqe::{Cqe, Identity, Syndrome};
use super::indirect;
use super::log::Log;
use super::luck::Luck;
use super::pace::Pacer;
use super::qp::QpRequest;
use super::rdma::{self, Responder};
use super::reuse::InFlight;
use super::trace;
use super::uar::{self, Uar};
use super::wait::{self, Wait};
use super::wqe::{self, BLOCK_LEN, Control};
use super::{BATCH, Fault, Overdue, Pinned, Port};
use crate::packet;
use crate::wire::{Origin, Route, Tally};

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

/// How far the descriptor at `executed` has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// Where the segments of its next frame start, if it has another.
    next_frame: Option<usize>,
    error: Option<Syndrome>,
    /// For how many more steps its completion waits.
    delay: usize,
}

pub struct SendQueue {
    identity: Identity,
    context: u32,
    pd: u32,
    /// An RC QP's, which configures keys and copies, and sends no frame.
    is_rc: bool,
    pub responder: Responder,
    /// Of the last RDMA message.
    message_len: u32,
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
    progress: Option<Progress>,
    /// What that descriptor waits for.
    wait: Option<Wait>,
    /// A frame of that descriptor, while `route` says that it has further to go.
    frame: Vec<u8>,
    route: Route,
    /// Goes up with each frame and each descriptor.
    work: u32,
    in_flight: InFlight,
    has_warned_of_reuse: bool,
    luck: Luck,
}

impl SendQueue {
    pub(super) fn new(
        identity: Identity,
        context: u32,
        request: &QpRequest,
        register: usize,
        memory: Pinned,
        port: &Port,
    ) -> Self {
        Self {
            identity,
            context,
            pd: request.pd,
            is_rc: request.is_rc,
            responder: Responder::default(),
            message_len: 0,
            register,
            memory,
            log: port.log.clone(),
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
            progress: None,
            wait: None,
            work: 0,
            in_flight: InFlight::default(),
            has_warned_of_reuse: false,
            luck: Luck(port.dice()),
        }
    }

    fn say(&self, wqe: u16, message: std::fmt::Arguments) {
        let number = self.identity.number;
        self.log
            .say(format_args!("QP {number:#x}, send WQE {wqe}: {message}"));
    }

    fn trace(&self, wqe: u16, message: std::fmt::Arguments) {
        let number = self.identity.number;
        self.log
            .trace(format_args!("QP {number:#x}, send WQE {wqe}: {message}"));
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
        (self.progress, self.wait) = (None, None);
        self.in_flight.clear();
        self.route.abandon();
    }

    pub fn flush(&mut self) {
        self.state = SendState::Flushing;
        let is_cut_short = self.route.abandon() > 0;
        if let Some(progress) = &mut self.progress
            && (progress.next_frame.take().is_some() || is_cut_short || self.wait.take().is_some())
        {
            progress.error = Some(Syndrome::Flushed);
        }
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn notice_doorbell(&mut self, uar: &Uar, now: Instant) {
        if self.register < uar::REGISTERS {
            for doorbell in uar.take_send(self.register).into_iter().flatten() {
                self.ring(Control::decode(&doorbell));
            }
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

    /// Acts as if the doorbell of the first descriptor that has not had one had rung.
    pub fn ring_if_posted(&mut self) {
        if self.state != SendState::NotReady && self.posted() != self.rung {
            self.ring(Control {
                index: self.rung,
                queue: self.identity.number,
                ..Control::decode(&[0; 8])
            });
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
            self.trace(index, format_args!("doorbell, with the record at {posted}"));
            self.rung = posted;
            self.unrung = Overdue::default();
        }
    }

    /// Works through a batch of descriptors. Returns whether it got anywhere.
    pub(super) fn run(&mut self, port: &mut Port, cq: &mut Cq) -> bool {
        let start = self.work;
        while (self.work.wrapping_sub(start) as usize) < 2 * BATCH
            && self.executed != self.rung
            && !cq.is_dead()
            && port.due_fault.is_none()
            && self.run_one(port, cq)
        {}
        self.work != start
    }

    fn is_early(&self) -> bool {
        self.state == SendState::Ready && self.pacer.as_ref().is_some_and(|pacer| !pacer.is_due())
    }

    /// Returns false if the descriptor has to wait: for its time, or for room on the wire.
    fn run_one(&mut self, port: &mut Port, cq: &mut Cq) -> bool {
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None if self.is_early() => return false,
            None => self.begin(port),
        };
        while port.switch.forward(&self.frame, &mut self.route)
            && let Some(at) = progress.next_frame.filter(|_| !self.is_early())
        {
            progress.next_frame = self.launch(port, at).unwrap_or_else(|fault| {
                progress.error = Some(self.fail(fault));
                None
            });
        }
        self.wait.take_if(|wait| wait.is_over());
        if self.route.is_done() && progress.next_frame.is_none() && self.wait.is_none() {
            if progress.delay == 0 {
                self.finish(port, cq, progress.error);
                return true;
            }
            progress.delay -= 1;
        }
        self.progress = Some(progress);
        false
    }

    fn begin(&mut self, port: &mut Port) -> Progress {
        self.fetch();
        if self.log.is_tracing() {
            self.trace(self.executed, format_args!("{}", trace::send(&self.wqe)));
        }
        let mut progress = Progress::default();
        if self.state != SendState::Ready {
            progress.error = Some(Syndrome::Flushed);
        } else if port.send_error.strikes() || !self.is_rc && self.luck.fails(port) {
            self.trace(self.executed, format_args!("fault: Error"));
            self.state = SendState::Failed;
            // The program has done no wrong, and cannot know yet that it should stop posting.
            self.has_warned_of_failure = true;
            progress.error = Some(Syndrome::Protection);
        } else {
            match self.start(port) {
                Ok(first_frame) => progress.next_frame = first_frame,
                Err(fault) => progress.error = Some(self.fail(fault)),
            }
        }
        if progress.error.is_some() || wqe::is_signalled(&self.wqe) {
            progress.delay = self.luck.delay(port);
        }
        progress
    }

    fn fail(&mut self, fault: Fault) -> Syndrome {
        self.say(self.executed, format_args!("{fault}"));
        self.state = SendState::Failed;
        fault.syndrome
    }

    fn finish(&mut self, port: &mut Port, cq: &mut Cq, error: Option<Syndrome>) {
        let (index, control) = (self.executed, Control::decode(&self.wqe));
        let blocks = if control.has_valid_size() {
            control.blocks()
        } else {
            1
        };
        self.executed = index.wrapping_add(blocks.min(self.rung.wrapping_sub(index)));
        self.work = self.work.wrapping_add(1);
        if error.is_none() && !wqe::is_signalled(&self.wqe) {
            return;
        }
        // An error has had its line, which may be about the same key.
        if error.is_none()
            && !self.has_warned_of_reuse
            && let Some((wqe, what)) = self.in_flight.check(&port.keys, self.pd)
        {
            self.has_warned_of_reuse = true;
            let rule = "a card may read it until then (sent as it was)";
            self.say(
                wqe,
                format_args!("{what} before a completion covered it; {rule}"),
            );
        }
        self.in_flight.clear();
        self.reported = self.executed;
        // The program may exit the moment it sees the completion.
        port.switch.flush();
        cq.push(Cqe::sent(self.identity, index, control.opcode, error).with_len(self.message_len));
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

    /// Checks the fetched descriptor, and returns where its first frame's segments start.
    fn start(&mut self, port: &mut Port) -> Result<Option<usize>, Fault> {
        let control = Control::decode(&self.wqe);
        self.check(control).map_err(Fault::operation)?;
        match control.opcode {
            wqe::NOP => Ok(None),
            wqe::RDMA_WRITE | wqe::RDMA_READ => {
                self.message_len = rdma::run(&self.wqe, &port.keys, self.pd, self.responder)?;
                Ok(None)
            }
            wqe::WAIT => self.begin_wait(port).map(|()| None),
            wqe::UMR => indirect::run_umr(&self.wqe, &mut port.keys, self.pd).map(|()| None),
            _ => wqe::check_ethernet(&self.wqe, &port.wire.config).map(Some),
        }
    }

    fn begin_wait(&mut self, port: &Port) -> Result<(), Fault> {
        let wait = *self
            .wait
            .insert(Wait::decode(&self.wqe, &port.wire.config)?);
        self.log.count(Tally::Waits, 1);
        if wait.is_out_of_reach() {
            self.log.note(format_args!(
                "QP {:#x}, send WQE {}: its time is more than four seconds away (only three bits \
                 of the seconds are compared)",
                self.identity.number, self.executed
            ));
        }
        Ok(())
    }

    /// Gathers the frame at `at` and gives it a route. Returns where the next one starts.
    fn launch(&mut self, port: &mut Port, mut at: usize) -> Result<Option<usize>, Fault> {
        wqe::gather(
            &self.wqe,
            &mut at,
            &mut self.frame,
            |pointer, len, frame| {
                port.keys.read(self.pd, pointer, len, frame)?;
                self.in_flight
                    .watch(self.executed, pointer, &frame[frame.len() - len..]);
                Ok(())
            },
        )?;
        self.work = self.work.wrapping_add(1);
        let mtu = port.wire.mtu();
        if packet::exceeds_mtu(&self.frame, mtu) {
            let rule = "(completed, but dropped by the port)";
            self.say(
                self.executed,
                format_args!("the frame exceeds the MTU of {mtu} {rule}"),
            );
        } else {
            if let Some(pacer) = &mut self.pacer {
                pacer.charge(self.frame.len());
            }
            self.log.count(Tally::Sent, 1);
            if Control::decode(&self.wqe).opcode == wqe::EMPW {
                self.log.count(Tally::SentInEmpw, 1);
            }
            let origin = Origin::Context(self.context);
            port.switch.steer(&self.frame, origin, &mut self.route);
            self.luck.shake_port(port);
        }
        Ok((at < self.wqe.len()).then_some(at))
    }

    fn check(&self, control: Control) -> Result<(), String> {
        let Control {
            modifier,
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
        } else if self.is_rc
            && ![wqe::NOP, wqe::UMR, wqe::RDMA_WRITE, wqe::RDMA_READ].contains(&opcode)
        {
            format!(
                "opcode {opcode:#04x} is not supported on an RC QP; only UMR, WRITE, READ and NOP are"
            )
        } else if !self.is_rc && opcode == wqe::UMR {
            "a raw QP cannot run a UMR; use an RC QP that is connected to itself".into()
        } else if !self.is_rc && ![wqe::NOP, wqe::SEND, wqe::EMPW, wqe::WAIT].contains(&opcode) {
            format!(
                "opcode {opcode:#04x} is not supported on this queue; only SEND, eMPW, WAIT and NOP are"
            )
        } else if opcode == wqe::WAIT && modifier != wait::ON_TIME {
            format!("its opcode modifier is {modifier}, and only 2, a wait on time, is supported")
        } else if opcode != wqe::WAIT && modifier != 0 {
            format!("its opcode modifier is {modifier}, and must be 0; the index has only 16 bits")
        } else {
            return Ok(());
        })
    }
}
