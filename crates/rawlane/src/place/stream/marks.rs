//! Packets without data that mark where a frame, or a run of the sender, starts or ends.

use super::Stream;
use crate::format::{Counters, Mark, Role};
use crate::place::context::Context;
use crate::place::key::{FrameSizes, Jump};
use crate::place::order::Sequence;
use crate::place::packet::{Envelope, Packet, PacketId};

#[derive(Debug, Default)]
pub(super) struct Marks {
    last_leader: Option<PacketId>,
    /// The count's advances when a run was last said to start, and that packet's counters.
    start: Option<(u64, Counters)>,
    /// Likewise, when one was said to stop, and that packet's key.
    stop: Option<(u64, u64)>,
    /// The count's advances when such a packet last followed a silence.
    silence: Option<u64>,
}

impl Stream {
    /// The mark that has come since the count last rose. A stop says more.
    #[inline]
    pub(super) fn last_mark(&self) -> Option<Mark> {
        let is_last = |advances| advances == self.order.sequence().advances();
        let stop = self.marks.stop.filter(|stop| is_last(stop.0));
        let start = self.marks.start.filter(|start| is_last(start.0));
        (stop.map(|_| Mark::Stop)).or(start.map(|_| Mark::Start))
    }

    #[inline]
    pub(super) fn note_silence(&mut self, packet: &Packet, envelope: &Envelope) {
        if envelope.follows_silence() && !packet.stands_for_key() {
            self.marks.silence = Some(self.order.sequence().advances());
        }
    }

    /// Whether a packet that stands for no key has ended a silence since the count last rose.
    pub(super) fn has_paused(&self) -> bool {
        self.marks.silence == Some(self.order.sequence().advances())
    }

    /// Learns from a leader or a trailer. `false` if it is far from the count.
    pub(super) fn take_marker(
        &mut self,
        packet: &Packet,
        (datagram, envelope): (&[u8], &Envelope),
        context: &mut Context,
    ) -> bool {
        if let Some(mark) = (self.reader.layout.protocol().frames.mark)(envelope.prefix(datagram)) {
            self.note_mark(mark, packet, envelope, context);
        }
        let frame = PacketId {
            part: 0,
            ..packet.id
        };
        let Some(window) = self.order.window().filter(|all| all.is_in_reach(&frame)) else {
            return false;
        };
        if packet.role == Role::Leader {
            self.marks.last_leader = Some(frame);
            if self.reader.heaps.is_none() && self.reader.layout.joins_frames() {
                self.note_size(frame, packet.counters.count, packet.payload.start);
            }
            return true;
        }
        // With both, all of the frame's data was sent while we listened.
        // A heap without data, such as the stream's last, shows that those before it were sent.
        let is_ahead = window.counter().distance(window.lead().1, frame.key) > 0;
        if self.marks.last_leader == Some(frame) || (self.reader.heaps.is_some() && is_ahead) {
            window.reveal(&frame);
        }
        self.end_frame(packet.id)
    }

    #[cold]
    fn note_mark(&mut self, mark: Mark, own: &Packet, envelope: &Envelope, context: &mut Context) {
        let sequence = self.order.sequence();
        let (advances, counter) = (sequence.advances(), sequence.counter());
        if mark == Mark::Stop {
            // An old one that comes again is not this run's.
            if counter.distance(sequence.lead().1, own.id.key) >= 0 {
                self.marks.stop = Some((advances, own.id.key));
            }
            return;
        }
        // Other sources and legs may have yet to come to the stop.
        let is_alone = !self.source_counts.are_several();
        let stop = (self.marks.stop).filter(|stop| is_alone && stop.0 == advances);
        if stop.is_some_and(|(_, key)| counter.distance(key, own.id.key) > 1) {
            self.follow(own, Jump::Behind(0), envelope, context);
        }
        self.marks.start = Some((advances, own.counters));
    }

    /// Forgets the stop of a run that has been left.
    pub(super) fn begin_run(&mut self) {
        self.marks.stop = None;
    }

    /// After a segment's first data: the heaps since a start just before it were sent too.
    pub(super) fn reach_back_to_start(&mut self) {
        let Some((advances, counters)) = self.marks.start.take() else {
            return;
        };
        let key = self.reader.keyer.key(&counters, 0);
        let Some(window) = self.order.window().filter(|all| all.grid.sources == 1) else {
            return;
        };
        let id = PacketId {
            key,
            ..PacketId::default()
        };
        if advances + 1 == window.advances() && window.counter().distance(key, window.lead().1) > 0
        {
            window.reveal(&id);
            window.end_frame(&id);
        }
    }

    /// Notes the bytes of data that a frame states. Its packets have headers of this length.
    #[inline]
    pub(super) fn note_size(&mut self, frame: PacketId, size: u64, header_len: usize) {
        let (grid, reader) = (self.reader.grid, &mut self.reader);
        let (Some((parts, last_len)), Some(window)) = (reader.cut(size), self.order.window())
        else {
            return;
        };
        if parts > grid.parts as u64 || grid.parts == 1 {
            return;
        }
        let part = parts as usize;
        let last_len = last_len as usize + header_len * usize::from(reader.layout.keeps_headers);
        let usual = (
            grid.parts,
            grid.usual_len(grid.parts - 1, window.store.payloads.slot_len),
        );
        if reader.frames_vary || window.have_frames_varied() || (part, last_len) != usual {
            (reader.frame_sizes.iter_mut()).for_each(FrameSizes::forget_usual);
            let last = PacketId {
                part: part - 1,
                ..frame
            };
            window.note_last_len(&last, last_len, reader.heaps.is_some());
        }
        self.end_frame(PacketId { part, ..frame });
    }

    /// Notes that a frame has no packets from this one on. `false` if it is far from the count.
    pub(super) fn end_frame(&mut self, id: PacketId) -> bool {
        id.part >= self.reader.grid.parts
            || self.order.window().is_some_and(|all| all.end_frame(&id))
    }
}
