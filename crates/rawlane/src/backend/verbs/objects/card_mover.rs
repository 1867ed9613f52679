//! Copies and fill in device memory, by RDMA on a queue pair that is connected to itself.
//!
//! A READ cannot pass earlier writes on PCIe, so one is also the flush, as in NCCL.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use arrayvec::ArrayVec;

use super::loopback::Loopback;
use super::{
    CompletionQueue, CompletionSpec, Context, Events, QueuePair, Registration, created,
    pinning_error, succeeded,
};
use crate::backend::verbs::sys;
use crate::error::{Error, Result};
use crate::memory::{Mover, Moves, Region};

const DEPTH: usize = 64;
/// Of fill, and of room for what is read.
const PART_LEN: usize = 64 << 10;
/// Every card takes a message of this length.
const MAX_MESSAGE: usize = 1 << 30;
const TIMEOUT: Duration = Duration::from_secs(10);
/// How often a batch is tried, each time on a new queue pair.
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy)]
struct Request {
    opcode: u32,
    local: sys::ibv_sge,
    /// In the device memory.
    remote: u64,
}

impl Request {
    fn at(&self, start: u64) -> Range<u64> {
        start..start + u64::from(self.local.length)
    }
}

pub(crate) struct CardMover {
    /// First, so that no request is pending when the memory goes.
    queue: Option<Loopback>,
    /// None reads what another writes, so they need no fence, and all can be made again.
    requests: ArrayVec<Request, DEPTH>,
    has_copies: bool,
    device: Arc<Registration>,
    staging: Arc<Registration>,
    /// A part of `fill_byte`, and then a part to read into.
    own: Arc<Registration>,
    fill_byte: u8,
    context: Arc<Context>,
}

impl CardMover {
    pub(crate) fn new(context: &Arc<Context>, moves: &Moves) -> Result<Self> {
        let own = Arc::new(Region::new(2 * PART_LEN)?);
        let mut mover = Self {
            queue: None,
            requests: ArrayVec::new(),
            has_copies: false,
            device: Registration::shared(context, &moves.region)?,
            staging: Arc::new(Registration::new(context, &moves.staging, false)?),
            own: Arc::new(Registration::ordered(context, &own)?),
            fill_byte: 0,
            context: Arc::clone(context),
        };
        mover.queue = Some(mover.connect()?);
        Ok(mover)
    }

    fn connect(&self) -> Result<Loopback> {
        let context = &self.context;
        let spec = CompletionSpec::plain(DEPTH as u32);
        let completions = CompletionQueue::new(&Events::new(context)?, spec)?;
        let limits = sys::ibv_qp_cap {
            max_send_wr: DEPTH as u32,
            max_send_sge: 1,
            ..Default::default()
        };
        let mut request = QueuePair::request(&completions, sys::IBV_QPT_RC, limits);
        // SAFETY: the request is complete, and begins with the one that this call takes.
        let handle =
            created(unsafe { (context.verbs.ibv_create_qp)(context.domain, &mut request) })
                .map_err(|cause| pinning_error("create a queue pair for copies", &cause))?;
        let pair = QueuePair::adopt(context, handle, request.cap, Arc::clone(&completions) as _);
        pair.keep([&self.device, &self.staging, &self.own].map(Arc::clone));
        let access = sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ;
        Loopback::connect(pair, completions, access as u32).map_err(|cause| {
            Error::unavailable(format!(
                "cannot connect the queue pair that copies in device memory ({cause}), which needs \
                 RoCE on {}; enable RoCE, or give a mover of your own",
                context.name
            ))
            .with_errno_of(&cause)
        })
    }

    fn push(
        &mut self,
        opcode: u32,
        (addr, lkey): (u64, u32),
        remote: u64,
        len: usize,
    ) -> io::Result<()> {
        let length = len as u32;
        let local = sys::ibv_sge { addr, length, lkey };
        let request = Request {
            opcode,
            local,
            remote,
        };
        let is_copy = |one: &Request| one.local.lkey == self.device.lkey;
        let reads = |reader: &Request, writer: &Request| {
            let (read, written) = (reader.at(reader.local.addr), writer.at(writer.remote));
            is_copy(reader) && read.start < written.end && written.start < read.end
        };
        let depends = |earlier: &Request| reads(earlier, &request) || reads(&request, earlier);
        let copies = is_copy(&request);
        if self.requests.is_full()
            || (copies || self.has_copies) && self.requests.iter().any(depends)
        {
            self.run()?;
        }
        self.has_copies |= copies;
        self.requests.push(request);
        Ok(())
    }

    /// Makes the requests, and waits for them.
    fn run(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS * usize::from(!self.requests.is_empty()) {
            outcome = self.attempt();
            if !(outcome.as_ref()).is_err_and(|cause| cause.kind() != io::ErrorKind::TimedOut) {
                break;
            }
        }
        self.requests.clear();
        self.has_copies = false;
        outcome.map_err(|cause| match self.context.ensure_present() {
            Ok(()) => io::Error::other(format!("the card's RDMA failed ({cause})")),
            Err(removal) => io::Error::other(removal),
        })
    }

    fn attempt(&mut self) -> io::Result<()> {
        // Taken, so that a failure destroys it with its pending requests.
        let mut queue = match self.queue.take() {
            Some(queue) => queue,
            None => self.connect().map_err(io::Error::other)?,
        };
        let describe = |request: &mut Request| sys::ibv_send_wr {
            sg_list: &raw mut request.local,
            num_sge: 1,
            opcode: request.opcode,
            remote_addr: request.remote,
            rkey: self.device.rkey,
            ..Default::default()
        };
        let mut list: ArrayVec<_, DEPTH> = self.requests.iter_mut().map(describe).collect();
        let (first, last) = (list.as_mut_ptr(), list.len() - 1);
        let post = self.context.calls().post_send;
        // SAFETY: the queue is empty and has room. The library reads the list only during the call,
        // and the queue pair keeps the memory that it points to.
        succeeded(unsafe {
            (0..last).for_each(|index| (*first.add(index)).next = first.add(index + 1));
            (*first.add(last)).send_flags = sys::IBV_SEND_SIGNALED;
            post(queue.pair.handle.as_ptr(), first, &mut ptr::null_mut())
        })?;
        queue.wait(TIMEOUT)?;
        self.queue = Some(queue);
        Ok(())
    }

    fn own_part(&self, part: usize) -> (*mut u8, (u64, u32)) {
        let start = self.own.region.at(part * PART_LEN, PART_LEN);
        (start, (start.expose_provenance() as u64, self.own.lkey))
    }
}

/// The offsets and lengths of parts of at most `most` bytes.
fn parts(len: usize, most: usize) -> impl Iterator<Item = (u64, usize)> {
    (0..len)
        .step_by(most)
        .map(move |start| (start as u64, most.min(len - start)))
}

impl Mover for CardMover {
    /// The bytes are in the staging. The card checks that.
    unsafe fn write(&mut self, to: u64, bytes: &[u8]) -> io::Result<()> {
        let from = (bytes.as_ptr().expose_provenance() as u64, self.staging.lkey);
        self.push(sys::IBV_WR_RDMA_WRITE, from, to, bytes.len())
    }

    unsafe fn copy(&mut self, to: u64, from: u64, len: usize) -> io::Result<()> {
        parts(len, MAX_MESSAGE).try_for_each(|(start, len)| {
            let from = (from + start, self.device.lkey);
            self.push(sys::IBV_WR_RDMA_WRITE, from, to + start, len)
        })
    }

    unsafe fn fill(&mut self, to: u64, len: usize, byte: u8) -> io::Result<()> {
        let (part, from) = self.own_part(0);
        if byte != self.fill_byte {
            self.run()?;
            // SAFETY: the part is ours, and no request is pending.
            unsafe { part.write_bytes(byte, PART_LEN) };
            self.fill_byte = byte;
        }
        (parts(len, PART_LEN))
            .try_for_each(|(start, len)| self.push(sys::IBV_WR_RDMA_WRITE, from, to + start, len))
    }

    unsafe fn read(&mut self, from: u64, into: &mut [u8]) -> io::Result<()> {
        let (part, to) = self.own_part(1);
        for (into, from) in into
            .chunks_mut(PART_LEN)
            .zip((from..u64::MAX).step_by(PART_LEN))
        {
            self.push(sys::IBV_WR_RDMA_READ, to, from, into.len())?;
            self.run()?;
            // SAFETY: the READ has completed, and the part has as many bytes.
            unsafe { part.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let start = self.device.region.at(0, 1).addr() as u64;
        self.push(sys::IBV_WR_RDMA_READ, self.own_part(1).1, start, 1)?;
        self.run()
    }
}
