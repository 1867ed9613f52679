//! A consumer: blocks from another process's receiver.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::message::{self, BlockNotice, Inbox, Notice, PROTOCOL, Reply};
use super::socket;
use crate::blocks::pump::Pumping;
use crate::blocks::stop::StopHandle;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Descriptors, Process, wait_until_readable};
use crate::memory::{ForeignSlots, View};
use crate::place::{BlockData, BlockFormat, Report};

/// A receiver answers once it is ready for traffic, which may take it some seconds.
const WELCOME_WITHIN: Duration = Duration::from_secs(10);
/// How long a receiver that may itself be stopped is waited for: for its report, and for each block
/// after a stop.
const ANSWER_WITHIN: Duration = Duration::from_millis(500);

pub(in crate::blocks) struct Attached {
    name: String,
    /// Each block has a share, since the receiver takes back all blocks when it closes.
    connection: Arc<Connection>,
    inbox: Inbox,
    /// Read, and yet to be acted on. Reports are not kept waiting here.
    notices: VecDeque<serde_json::Result<Notice>>,
    files: Vec<OwnedFd>,
    format: Option<Arc<BlockFormat>>,
    slots: Option<ForeignSlots>,
    next_number: u64,
    report: Report,
    is_welcome: bool,
    is_asking: bool,
    /// The end has been read, or the receiver has gone.
    has_heard_all: bool,
    /// After a stop: when the receiver was last asked for more.
    stopping_since: Option<Instant>,
    stop: StopHandle,
    is_finished: bool,
}

struct Connection {
    socket: UnixStream,
    /// A forked child has copies of the blocks, but they are not its to give back.
    process: Process,
}

impl Connection {
    /// So short a line goes whole, from any thread. If it fails, the receiver has gone.
    fn reply(&self, reply: &Reply) {
        if self.process.is_here() {
            let mut line = Vec::new();
            message::write(reply, &mut line);
            let _ = socket::send(&self.socket, &line, &[]);
        }
    }
}

/// Gives a block back when it is dropped.
struct Loan {
    connection: Arc<Connection>,
    number: u64,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.connection.reply(&Reply::Returned(self.number));
    }
}

impl Attached {
    pub(in crate::blocks) fn to(name: &str, stop: StopHandle) -> Result<Self> {
        let (socket, process) = (socket::connect(name)?, Process::here());
        let mut attached = Self {
            name: name.into(),
            connection: Arc::new(Connection { socket, process }),
            inbox: Inbox::default(),
            notices: VecDeque::new(),
            files: Vec::new(),
            format: None,
            slots: None,
            next_number: 0,
            report: Report::default(),
            is_welcome: false,
            is_asking: false,
            has_heard_all: false,
            stopping_since: None,
            stop,
            is_finished: false,
        };
        let why = match attached.next_notice(Instant::now(), Some(WELCOME_WITHIN))? {
            Some(Notice::Welcome { protocol: PROTOCOL }) => {
                attached.is_welcome = true;
                return Ok(attached);
            }
            Some(Notice::Refusal(why)) => why,
            Some(_) => return Err(attached.misunderstanding()),
            None => "its receiver does not answer; see whether it is stopped".into(),
        };
        Err(Error::unavailable(format!(
            "cannot attach to {name}: {why}"
        )))
    }

    fn leave(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.connection.reply(&Reply::Leaving(self.next_number));
        }
    }

    fn misunderstanding(&self) -> Error {
        Error::unavailable(format!(
            "cannot understand the receiver of {}; use the same version of rawlane for both",
            self.name
        ))
    }

    /// Reads until `is_enough`, or until nothing is left to read after the time-out.
    fn listen(&mut self, start: Instant, timeout: Duration, is_enough: fn(&Self) -> bool) {
        while !self.has_heard_all && !is_enough(self) {
            let (socket, before) = (&self.connection.socket, self.inbox.bytes.len());
            self.has_heard_all = !socket::receive(socket, &mut self.inbox.bytes, &mut self.files);
            if self.inbox.bytes.len() == before {
                let left = timeout.saturating_sub(start.elapsed());
                if left.is_zero() {
                    return;
                }
                let heeds_stop = self.is_welcome && self.stopping_since.is_none();
                let stop = match heeds_stop.then(|| self.stop.arm()) {
                    Some(Ok(None)) => return,
                    armed => armed.and_then(Result::ok).flatten(),
                };
                wait_until_readable([Some(socket.as_fd()), stop], left);
            }
            while let Some(notice) = self.inbox.next() {
                self.has_heard_all |= matches!(notice, Ok(Notice::End { .. }));
                match notice {
                    Ok(Notice::Report(report)) => self.report = *report,
                    Ok(Notice::Answered) => self.is_asking = false,
                    _ => self.notices.push_back(notice),
                }
            }
        }
    }

    fn next_notice(&mut self, start: Instant, timeout: Option<Duration>) -> Result<Option<Notice>> {
        let deadline = self.stopping_since.map(|since| since + ANSWER_WITHIN);
        let patience = deadline.map(|deadline| deadline.saturating_duration_since(start));
        let timeout = timeout.into_iter().chain(patience).min();
        self.listen(start, timeout.unwrap_or(Duration::MAX), |this| {
            !this.notices.is_empty()
        });
        if let Some(notice) = self.notices.pop_front() {
            return notice.map(Some).map_err(|_| self.misunderstanding());
        }
        if deadline.is_some_and(|deadline| self.has_heard_all || Instant::now() >= deadline) {
            self.leave();
        } else if self.has_heard_all {
            let name = &self.name;
            let message = format!("the receiver of {name} went away before its stream's end");
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(None)
    }

    fn next_piece(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        let start = Instant::now();
        while let Some(notice) = self.next_notice(start, timeout)? {
            match (notice, &self.format) {
                (Notice::Outline(outline), None) => self.format = Some(outline.into_format()?),
                (Notice::Memory(geometry), Some(format)) => {
                    let files = std::mem::take(&mut self.files);
                    self.slots = Some(ForeignSlots::map(files, geometry, &format.pattern)?);
                }
                (Notice::Block(block), _) => {
                    return (self.piece(block).map(Some)).ok_or_else(|| self.misunderstanding());
                }
                (Notice::End { failure: None }, _) => {
                    self.is_finished = true;
                    break;
                }
                (Notice::End { failure: Some(why) }, _) => {
                    let message = format!("the receiver of {} failed: {why}", self.name);
                    return Err(Error::new(ErrorKind::Io, message));
                }
                _ => return Err(self.misunderstanding()),
            }
        }
        Ok(None)
    }

    fn piece(&mut self, block: BlockNotice) -> Option<BlockData> {
        let (connection, number) = (Arc::clone(&self.connection), block.number);
        let follows_miss = self.next_number > 0 && number != self.next_number;
        self.next_number = number.checked_add(1)?;
        if !self.has_heard_all {
            connection.reply(&Reply::Taken);
        }
        self.stopping_since = self.stopping_since.map(|_| Instant::now());
        let view = match block.offsets {
            Some(place) => Some(
                self.slots
                    .as_ref()?
                    .view(place, Loan { connection, number })?,
            ),
            None => None,
        };
        // C gets this length beside the view's pointers.
        let (format, len) = (self.format.clone()?, block.len as usize);
        let fits = |view: &View| view.present().len() == len;
        if len == 0 || !view.as_ref().map_or(len <= format.absent.len(), fits) {
            return None;
        }
        Some(BlockData {
            segment: block.segment,
            clock: block.clock,
            context: (!block.context.is_empty()).then(|| block.context.into()),
            first_key: block.first_key,
            follows_miss,
            len: block.len,
            view,
            overlong: block.overlong,
            long_headers: block.long_headers,
            fills: block.fills,
            padding_before: block.padding_before,
            format,
            missing_headers: block.missing_headers.map(Arc::from),
        })
    }
}

impl Pumping for Attached {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<BlockData>> {
        while !self.is_finished {
            if self.stop.is_stopped() {
                self.stop();
            }
            let piece = self.next_piece(timeout).inspect_err(|_| self.leave())?;
            let is_woken = self.stop.is_stopped() && self.stopping_since.is_none();
            if piece.is_some() || !is_woken {
                return Ok(piece);
            }
        }
        Ok(None)
    }

    fn arm<'a>(&'a mut self, descriptors: &mut Descriptors<'a>) -> Result<Duration> {
        descriptors.push(self.connection.socket.as_fd());
        Ok(match (self.stopping_since, self.stop.arm()?) {
            _ if self.is_finished || self.has_heard_all || !self.notices.is_empty() => {
                Duration::ZERO
            }
            (Some(since), _) => ANSWER_WITHIN.saturating_sub(since.elapsed()),
            (None, None) => Duration::ZERO,
            (None, Some(stop)) => {
                descriptors.push(stop);
                Duration::MAX
            }
        })
    }

    fn stop(&mut self) {
        if self.stopping_since.is_none() {
            self.stopping_since = Some(Instant::now());
            self.connection.reply(&Reply::Stopping);
        }
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn report(&mut self) -> &mut Report {
        let now = Instant::now();
        self.listen(now, Duration::ZERO, |_| false);
        // A receiver that has yet to answer the last question is not waited for again.
        if !self.is_finished && !self.has_heard_all && !self.is_asking {
            self.is_asking = true;
            self.connection.reply(&Reply::Asking);
            self.listen(now, ANSWER_WITHIN, |this| !this.is_asking);
        }
        &mut self.report
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.leave();
    }
}
