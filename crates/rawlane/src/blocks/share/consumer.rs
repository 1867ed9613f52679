//! What a receiver knows of one consumer.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::message::{self, BlockNotice, Inbox, Notice, Outline, PROTOCOL, Reply};
use super::socket;
use crate::memory::{Region, View};
use crate::place::Piece;

/// Far more than any reply takes.
const MAX_UNREAD: usize = 1 << 20;

/// A block that is lent out. If no consumer finishes with it, its packets are counted.
pub(super) struct Offer {
    piece: Piece,
    is_consumed: AtomicBool,
    unconsumed: Arc<AtomicU64>,
}

impl Offer {
    pub(super) fn new(piece: Piece, unconsumed: &Arc<AtomicU64>) -> Self {
        Self {
            piece,
            is_consumed: AtomicBool::new(false),
            unconsumed: Arc::clone(unconsumed),
        }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        if let Some(view) = (self.piece.view.as_ref()).filter(|_| !self.is_consumed.load(Relaxed)) {
            let packets = view.present().iter().filter(|&&present| present).count();
            self.unconsumed.fetch_add(packets as u64, Relaxed);
        }
    }
}

pub(super) struct Consumer {
    pub socket: UnixStream,
    inbox: Inbox,
    unsent: Vec<u8>,
    /// They go with the next bytes.
    unsent_memory: Vec<Arc<Region>>,
    knows_memory: bool,
    next_number: u64,
    /// It may be reading these.
    held: BTreeMap<u64, Arc<Offer>>,
    is_leaving: bool,
}

impl Consumer {
    pub(super) fn welcome(socket: UnixStream) -> Self {
        let mut consumer = Self {
            socket,
            inbox: Inbox::default(),
            unsent: Vec::new(),
            unsent_memory: Vec::new(),
            knows_memory: false,
            next_number: 0,
            held: BTreeMap::new(),
            is_leaving: false,
        };
        consumer.tell(&Notice::Welcome { protocol: PROTOCOL });
        consumer
    }

    pub(super) fn tell(&mut self, notice: &Notice) {
        if !self.is_leaving {
            message::write(notice, &mut self.unsent);
        }
    }

    pub(super) fn lend(&mut self, offer: &Arc<Offer>) {
        if self.is_leaving {
            return;
        }
        let (piece, number) = (&offer.piece, self.next_number);
        self.next_number += 1;
        if number == 0 {
            self.tell(&Notice::Outline(Outline::of(&piece.blank)));
        }
        if let Some(view) = &piece.view {
            if !std::mem::replace(&mut self.knows_memory, true) {
                self.unsent_memory.extend(view.regions());
                self.tell(&Notice::Memory(view.geometry()));
            }
            self.held.insert(number, Arc::clone(offer));
        }
        self.tell(&Notice::Block(BlockNotice {
            number,
            first_key: piece.first_key,
            len: piece.len,
            padding_before: piece.padding_before,
            whereabouts: piece.view.as_ref().map(View::whereabouts),
            overlong: piece.overlong.clone(),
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

    /// Takes back what it has returned. `false` once it is gone, or makes no sense.
    pub(super) fn listen(&mut self) -> bool {
        loop {
            let before = self.inbox.bytes.len();
            let is_there = socket::receive(&self.socket, &mut self.inbox.bytes, &mut Vec::new());
            if self.inbox.bytes.len() == before {
                return is_there;
            }
            while let Some(reply) = self.inbox.next() {
                match reply {
                    Ok(reply) => self.heed(reply),
                    Err(_) => return false,
                }
            }
            if self.inbox.bytes.len() > MAX_UNREAD {
                return false;
            }
        }
    }

    fn heed(&mut self, reply: Reply) {
        match reply {
            Reply::Returned(number) => {
                if let Some(offer) = self.held.remove(&number) {
                    offer.is_consumed.store(true, Relaxed);
                }
            }
            Reply::Leaving(first_untaken) => {
                self.is_leaving = true;
                self.unsent.clear();
                self.held.split_off(&first_untaken);
            }
        }
    }

    /// Ends the connection. Its blocks must stay as they are: it may go on reading them.
    pub(super) fn part(self) -> impl Iterator<Item = View> {
        let has_heard_all = !self.has_unsent();
        self.held.into_values().filter_map(move |offer| {
            offer.is_consumed.fetch_or(has_heard_all, Relaxed);
            offer.piece.view.clone()
        })
    }
}
