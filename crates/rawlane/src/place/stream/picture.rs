//! A gap in video is filled by the picture's size, and a new size shows only after its first
//! packets. So those after a gap are held until they show the size, which mostly takes one line.

use super::Stream;
use super::question::Read;
use crate::format::{Role, Showing, Spacing};
use crate::place::account::Warning;
use crate::place::context::Context;
use crate::place::key::Jump;
use crate::place::packet::{Flow, Packet, PacketId};

/// So many ends, and a packet after them, show a picture's lines or those of both its fields.
const ENDS: usize = 2;

/// A packet of the stream overtakes no more.
const OVERTAKEN: usize = 128;

#[derive(Debug)]
pub(super) struct Picture {
    /// The packet after the gap, and the gap's first key. Its packets may yet come.
    first: PacketId,
    from: u64,
    /// Whether the gap may have a picture's end, so that the number of lines matters too.
    lacks_end: bool,
    /// The last held packet's key and its payload's length, unless it is from before the first.
    last: Option<(u64, u64)>,
    /// The indices of those that are.
    earlier: Vec<usize>,
    /// The index of the first held packet that shows another size, and those of the ends since.
    other: Option<usize>,
    ends: Vec<usize>,
    is_over: bool,
}

impl Picture {
    /// Whether the size is another.
    pub(super) fn answer(&self, flush: Option<Flow>) -> Option<bool> {
        let is_silent = matches!(flush, Some(Flow::Idle | Flow::Ended));
        let is_other = self.other.is_some();
        (self.is_over || is_silent || (flush.is_some() && !is_other)).then_some(is_other)
    }
}

impl Stream {
    #[inline]
    fn pictures(&self) -> Option<&Spacing> {
        let filler = self.order.store().output.filler.as_ref()?;
        filler.spacing.shows_size().then_some(&filler.spacing)
    }

    /// How many packets of video are missing just before this one, if any.
    #[inline]
    pub(super) fn gap_in_video(&self, own: &Packet) -> Option<u64> {
        self.pictures()?;
        let sequence = self.order.sequence();
        let (session, highest) = sequence.lead();
        let ahead = sequence.counter().distance(highest, own.id.key);
        (ahead > 1 && own.id.session == session).then(|| ahead as u64 - 1)
    }

    #[inline]
    pub(super) fn suspect_picture(&self, own: &Packet, header: &[u8]) -> Option<Picture> {
        let lost = self.gap_in_video(own)?;
        Some(Picture {
            first: own.id,
            from: own.id.key.wrapping_sub(lost),
            lacks_end: self.pictures()?.may_lack_end(header, lost),
            last: None,
            earlier: Vec::new(),
            other: None,
            ends: Vec::new(),
            is_over: false,
        })
    }

    pub(super) fn note_for_picture(
        &self,
        picture: &mut Picture,
        read: &Read,
        bytes: &[u8],
    ) -> bool {
        let (Ok(own), Some(spacing)) = (read, self.pictures()) else {
            return false;
        };
        let (sequence, index) = (self.order.sequence(), self.held.len());
        let (counter, len) = (sequence.counter(), own.payload.len() as u64);
        let is_own = own.id.session == picture.first.session;
        let is_earlier = counter.distance(picture.first.key, own.id.key) < 0;
        if is_own && is_earlier && sequence.jump(&own.id) == Jump::Near {
            if counter.distance(picture.from, own.id.key) < 0 {
                return false;
            } else if picture.earlier.len() >= OVERTAKEN {
                // The first was a stray.
                (picture.other, picture.is_over) = (None, true);
            }
            // It may be of the picture before, but must not overtake the held ones.
            picture.earlier.push(index);
            picture.last = None;
            return true;
        } else if !is_own || is_earlier {
            picture.is_over = true;
            return true;
        }
        let last = picture.last.replace((own.id.key, len));
        let last = last.filter(|(key, _)| key.wrapping_add(1) == own.id.key);
        let before = (self.held.last().zip(last)).map(|(held, (_, len))| (&held.bytes[..], len));
        match spacing.showing(before, (bytes, len)) {
            _ if picture.other.is_some() => picture.is_over = picture.ends.len() >= ENDS,
            Showing::OtherPicture => picture.other = Some(index),
            Showing::SamePicture => picture.is_over = true,
            Showing::SameLines => picture.is_over = !picture.lacks_end,
            Showing::Nothing => {}
        }
        if picture.other.is_some() && own.role == Role::EndOfFrame {
            picture.ends.push(index);
        }
        true
    }

    /// Learns the other size, if there is one. Tells how many of the held packets are judged.
    pub(super) fn end_picture(&mut self, picture: &Picture, context: &mut Context) -> usize {
        let Some(from) = picture.other else {
            return 1;
        };
        let learn = |end: usize| {
            let later = (from..end).filter(|index| picture.earlier.binary_search(index).is_err());
            let held = later.map(|index| &self.held[index]);
            let prefixes = held.map(|one| one.envelope.prefix(&one.bytes));
            let layout = self.reader.layout.learned_from(&Vec::from_iter(prefixes));
            layout.spacing().filter(Spacing::shows_size)
        };
        // The next picture may have yet another size.
        let first_alone = || learn(picture.ends.first()? + 1);
        let other = learn(self.held.len()).or_else(first_alone);
        let key = self.order.sequence().unwrapped(picture.from);
        let segment = self.order.store().output.segment_number();
        match other.zip(self.order.store_mut().output.filler.as_mut()) {
            Some((other, filler)) => filler.expect((segment, key), &other),
            None => context.ledger.warn(Warning::UnknownPicture),
        }
        self.held.len()
    }
}
