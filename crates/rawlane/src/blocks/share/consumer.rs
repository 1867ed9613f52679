//! What a receiver knows of one consumer.

use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::backlog::{Backlog, Held, Offer};
use super::message::{self, BlockNotice, Inbox, Notice, Outline, PROTOCOL, Reply};
use super::socket;
use crate::memory::{Region, View};
use crate::place::{BlockData, Report};

/// Far more than any reply takes.
const MAX_UNREAD: usize = 1 << 20;

pub(super) struct Consumer {
    pub socket: UnixStream,
    inbox: Inbox,
    unsent: Vec<u8>,
    /// They go with the next bytes.
    unsent_memory: Vec<Arc<Region>>,
    knows_outline: bool,
    knows_memory: bool,
    /// The block that it is to get next, and the first that it no longer wants.
    next: u64,
    end: u64,
    /// It may be reading these.
    lent: BTreeMap<u64, Arc<Offer>>,
    held: Held,
    /// Blocks that it has been told of, and has not come to yet.
    untaken: usize,
    /// It has taken a block since its last report, so another would not pile up unread.
    is_reading: bool,
    missed_blocks: u64,
    missed_packets: u64,
    follows_miss: bool,
    /// It is told nothing more.
    has_ended: bool,
    /// Its replies make no sense, so it keeps its blocks for as long as it lives.
    is_garbled: bool,
}

impl Consumer {
    /// It gets the blocks from number `next` on.
    pub(super) fn welcome(socket: UnixStream, next: u64) -> Self {
        let mut consumer = Self {
            socket,
            inbox: Inbox::default(),
            unsent: Vec::new(),
            unsent_memory: Vec::new(),
            knows_outline: false,
            knows_memory: false,
            next,
            end: u64::MAX,
            lent: BTreeMap::new(),
            held: Held::default(),
            untaken: 0,
            is_reading: true,
            missed_blocks: 0,
            missed_packets: 0,
            follows_miss: false,
            has_ended: false,
            is_garbled: false,
        };
        consumer.tell(&Notice::Welcome { protocol: PROTOCOL });
        consumer
    }

    fn tell(&mut self, notice: &Notice) {
        if !self.has_ended {
            message::write(notice, &mut self.unsent);
        }
    }

    fn tell_report(&mut self, report: &Report) {
        let (mut report, blocks, packets) =
            (report.clone(), self.missed_blocks, self.missed_packets);
        (report.missed_blocks, report.missed_packets) = (blocks, packets);
        if blocks > 0 {
            report.warnings.push(format!(
                "this consumer fell behind, and missed {blocks} blocks with {packets} packets; \
                 drop blocks sooner, or give the receiver more --memory"
            ));
        }
        self.tell(&Notice::Report(Box::new(report)));
    }

    pub(super) fn tell_progress(&mut self, report: &Report) {
        if std::mem::take(&mut self.is_reading) {
            self.tell_report(report);
        }
    }

    pub(super) fn tell_end(&mut self, report: &Report, failure: Option<String>) {
        self.tell_report(report);
        self.tell(&Notice::End { failure });
        self.has_ended = true;
    }

    pub(super) fn awaits(&self, number: u64) -> bool {
        !self.has_ended && (self.next..self.end).contains(&number)
    }

    /// The oldest block in the backlog is given up.
    pub(super) fn miss(&mut self, number: u64, offer: &Offer) {
        if self.awaits(number) {
            (self.next, self.follows_miss) = (number + 1, true);
            self.missed_blocks += 1;
            self.missed_packets += offer.packets();
        }
    }

    /// Lends it as many of the waiting blocks as it may have.
    pub(super) fn serve(&mut self, backlog: &mut Backlog, report: &Report) {
        while self.awaits(self.next)
            && let Some(offer) = backlog.get(self.next)
            && backlog.may_lend(&offer, &self.held, self.untaken)
        {
            self.tell_block(&offer.piece);
            if offer.piece.view.is_some() {
                backlog.lend(&offer, &mut self.held);
                self.lent.insert(self.next, offer);
            }
            self.next += 1;
            self.untaken += 1;
        }
        if self.next >= self.end && !self.has_ended {
            self.tell_end(report, None);
        }
    }

    fn tell_block(&mut self, piece: &BlockData) {
        if !std::mem::replace(&mut self.knows_outline, true) {
            self.tell(&Notice::Outline(Outline::of(&piece.format)));
        }
        if let Some(view) = &piece.view
            && !std::mem::replace(&mut self.knows_memory, true)
        {
            self.unsent_memory.extend(view.regions());
            self.tell(&Notice::Memory(view.geometry()));
        }
        let follows_miss = std::mem::take(&mut self.follows_miss);
        self.tell(&Notice::Block(BlockNotice {
            number: self.next,
            segment: piece.segment,
            clock: piece.clock,
            context: piece.context.as_deref().unwrap_or_default().into(),
            first_key: piece.first_key,
            len: piece.len,
            padding_before: if follows_miss {
                0
            } else {
                piece.padding_before
            },
            offsets: piece.view.as_ref().map(View::offsets),
            overlong: piece.overlong.clone(),
            long_headers: piece.long_headers.clone(),
            fills: piece.fills.clone(),
            missing_headers: piece.missing_headers.as_deref().cloned().map(Box::new),
        }));
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Sends what the socket has room for, and tells whether that was anything.
    pub(super) fn flush(&mut self) -> bool {
        if self.unsent.is_empty() {
            return false;
        }
        let files = self.unsent_memory.iter().filter_map(|region| region.file());
        match socket::send(&self.socket, &self.unsent, &files.collect::<Vec<_>>()) {
            Ok(sent) => {
                self.unsent.drain(..sent);
                self.unsent_memory.clear();
                true
            }
            // There is no room, or it has gone, which `listen` finds after its last replies.
            Err(_) => false,
        }
    }

    /// Acts on its replies. `false` once it is gone, when all its blocks have been taken back.
    pub(super) fn listen(&mut self, backlog: &mut Backlog, report: &Report) -> bool {
        loop {
            let before = self.inbox.bytes.len();
            if !socket::receive(&self.socket, &mut self.inbox.bytes, &mut Vec::new()) {
                self.take_back_from(0, backlog);
                return false;
            }
            if self.inbox.bytes.len() == before {
                return true;
            }
            while !self.is_garbled
                && let Some(reply) = self.inbox.next()
            {
                match reply {
                    Ok(reply) => self.heed(reply, backlog, report),
                    Err(_) => self.is_garbled = true,
                }
            }
            if self.is_garbled || self.inbox.bytes.len() > MAX_UNREAD {
                (self.is_garbled, self.has_ended) = (true, true);
                (self.inbox, self.unsent) = Default::default();
                let _ = self.socket.shutdown(Shutdown::Write);
                return true;
            }
        }
    }

    fn heed(&mut self, reply: Reply, backlog: &mut Backlog, report: &Report) {
        match reply {
            Reply::Taken => {
                (self.untaken, self.is_reading) = (self.untaken.saturating_sub(1), true)
            }
            Reply::Returned(number) => {
                if let Some(offer) = self.lent.remove(&number) {
                    offer.is_consumed.store(true, Relaxed);
                    backlog.take_back(&offer, &mut self.held);
                }
            }
            Reply::Asking => {
                self.tell_report(report);
                self.tell(&Notice::Answered);
            }
            Reply::Stopping => self.end = self.end.min(backlog.numbers().end),
            Reply::Leaving(first_untaken) => {
                self.has_ended = true;
                self.unsent.clear();
                self.take_back_from(first_untaken, backlog);
            }
        }
    }

    fn take_back_from(&mut self, first: u64, backlog: &mut Backlog) {
        for offer in self.lent.split_off(&first).into_values() {
            backlog.take_back(&offer, &mut self.held);
        }
    }

    /// Ends the connection. Its blocks must stay as they are: it may go on reading them.
    pub(super) fn part(self) -> impl Iterator<Item = View> {
        let has_heard_all = !self.has_unsent();
        self.lent.into_values().filter_map(move |offer| {
            offer.is_consumed.fetch_or(has_heard_all, Relaxed);
            offer.piece.view.clone()
        })
    }
}
