//! A consumer: blocks from another process's receiver.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::message::{self, BlockNotice, Inbox, Notice, PROTOCOL, Reply};
use super::socket;
use crate::blocks::pump::Pumping;
use crate::host::wait_until_readable;
use crate::memory::ForeignSlots;
use crate::place::{Blank, Piece};
use crate::{Error, ErrorKind, Report, Result};

/// A receiver answers once it is ready for traffic, which may take it some seconds.
const WELCOME_WITHIN: Duration = Duration::from_secs(10);

pub(in crate::blocks) struct Attached {
    name: String,
    /// Each block has a share, since the receiver takes back all blocks when it closes.
    socket: Arc<UnixStream>,
    inbox: Inbox,
    files: Vec<OwnedFd>,
    blank: Option<Arc<Blank>>,
    slots: Option<ForeignSlots>,
    next_number: u64,
    report: Report,
    /// Only the notices that have come are still read.
    is_stopping: bool,
    is_finished: bool,
}

/// Gives a block back when it is dropped.
struct Loan {
    socket: Arc<UnixStream>,
    number: u64,
}

impl Drop for Loan {
    fn drop(&mut self) {
        reply(&self.socket, &Reply::Returned(self.number));
    }
}

/// So short a line goes whole, from any thread. If it fails, the receiver has gone.
fn reply(socket: &UnixStream, reply: &Reply) {
    let mut line = Vec::new();
    message::write(reply, &mut line);
    let _ = socket::send(socket, &line, &[]);
}

impl Attached {
    pub(in crate::blocks) fn to(name: &str) -> Result<Self> {
        let mut attached = Self {
            name: name.into(),
            socket: Arc::new(socket::connect(name)?),
            inbox: Inbox::default(),
            files: Vec::new(),
            blank: None,
            slots: None,
            next_number: 0,
            report: Report::default(),
            is_stopping: false,
            is_finished: false,
        };
        let why = match attached.next_notice(Instant::now(), Some(WELCOME_WITHIN))? {
            Some(Notice::Welcome { protocol: PROTOCOL }) => return Ok(attached),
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
            reply(&self.socket, &Reply::Leaving(self.next_number));
        }
    }

    fn misunderstanding(&self) -> Error {
        Error::unavailable(format!(
            "cannot understand the receiver of {}; use the same version of rawlane for both",
            self.name
        ))
    }

    fn next_notice(&mut self, start: Instant, timeout: Option<Duration>) -> Result<Option<Notice>> {
        loop {
            if let Some(notice) = self.inbox.next() {
                return notice.map(Some).map_err(|_| self.misunderstanding());
            }
            if self.is_stopping {
                self.leave();
                return Ok(None);
            }
            let before = self.inbox.bytes.len();
            if !socket::receive(&self.socket, &mut self.inbox.bytes, &mut self.files) {
                let name = &self.name;
                let message = format!("the receiver of {name} went away before its stream's end");
                return Err(Error::new(ErrorKind::Io, message));
            }
            if self.inbox.bytes.len() == before {
                let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(start.elapsed()));
                if left.is_zero() {
                    return Ok(None);
                }
                wait_until_readable([Some(self.socket.as_fd())], left);
            }
        }
    }

    fn next_piece(&mut self, timeout: Option<Duration>) -> Result<Option<Piece>> {
        let start = Instant::now();
        while let Some(notice) = self.next_notice(start, timeout)? {
            match (notice, &self.blank) {
                (Notice::Outline(outline), None) => self.blank = Some(outline.into_blank()?),
                (Notice::Memory(geometry), Some(blank)) => {
                    let files = std::mem::take(&mut self.files);
                    self.slots = Some(ForeignSlots::map(files, geometry, &blank.pattern)?);
                }
                (Notice::Block(block), _) => {
                    return (self.piece(block).map(Some)).ok_or_else(|| self.misunderstanding());
                }
                (Notice::Report(report), _) => self.report = *report,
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

    fn piece(&mut self, block: BlockNotice) -> Option<Piece> {
        let (socket, number) = (Arc::clone(&self.socket), block.number);
        self.next_number = number.checked_add(1)?;
        let view = match block.whereabouts {
            Some(place) => Some(self.slots.as_ref()?.view(place, Loan { socket, number })?),
            None => None,
        };
        Some(Piece {
            first_key: block.first_key,
            len: block.len,
            view,
            overlong: block.overlong,
            padding_before: block.padding_before,
            blank: self.blank.clone()?,
            forge: None,
        })
    }
}

impl Pumping for Attached {
    fn recv(&mut self, timeout: Option<Duration>) -> Result<Option<Piece>> {
        if self.is_finished {
            return Ok(None);
        }
        self.next_piece(timeout).inspect_err(|_| self.leave())
    }

    fn stop(&mut self) {
        while !self.is_stopping {
            let before = self.inbox.bytes.len();
            socket::receive(&self.socket, &mut self.inbox.bytes, &mut self.files);
            self.is_stopping = self.inbox.bytes.len() == before;
        }
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.leave();
    }
}
