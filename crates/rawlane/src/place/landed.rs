//! Packets that a device has written into slots.

use super::ledger::{Placed, Refusal};
use super::packet::{Envelope, Packet, Spot};
use super::warning::Warning;
use super::window::Verdict;
use super::{Flow, Placer};
use crate::Result;
use crate::memory::Slot;

impl Placer {
    /// Looks at unread packets: as many as are in place, or else one.
    #[inline]
    pub(super) fn read_landed(&mut self) -> Result<()> {
        let Some(window) = self.order.window() else {
            return Ok(());
        };
        if !self.hold.has_suspects() {
            window.keep_in_sequence(&mut self.unread, self.now, &mut self.ledger);
            if self.unread.len == 0 {
                return Ok(());
            }
        }
        let slot = self.unread.take_front(1).first;
        if window.has_simple_keys() {
            return match window.landed_spot(slot) {
                Some(spot) => self.adopt(slot, &spot, None),
                None => self.route_joined(slot),
            };
        }
        let (head, payload) = window.landed_head(slot);
        let packet = self.reader.packet(head, &Envelope::default());
        match packet {
            Ok(packet) if packet.payload == payload && packet.role.is_data() => {
                match self.heaps.is_empty() && !self.reader.keyer.leaves_first_second(&packet.mark)
                {
                    true => self.adopt(slot, &packet.spot, Some(&packet)),
                    false => self.route_joined(slot),
                }
            }
            _ => self.route_joined(slot),
        }
    }

    /// Places a packet that was split in the right place.
    #[inline(always)]
    fn adopt(&mut self, slot: Slot, spot: &Spot, packet: Option<&Packet>) -> Result<()> {
        let Some(window) = self.order.window() else {
            return Ok(());
        };
        let refusal = match window.admit(spot, self.hold.suspects_restart(), &self.ledger) {
            Verdict::Hold => return self.route_joined(slot),
            Verdict::Refuse(Refusal::Duplicate) if !self.ledger.has_warned(&Warning::Differs) => {
                return self.route_joined(slot);
            }
            Verdict::Ignore => None,
            Verdict::Refuse(refusal) => Some(refusal),
            Verdict::Place {
                position,
                is_reordered,
            } => {
                if let Some(packet) = packet {
                    window.note_landed_header(slot, packet);
                }
                match window.store.adopt(position, slot) {
                    Some(is_copied) => {
                        window.store.stamp(position, self.now);
                        self.ledger.place(Placed {
                            is_copied,
                            is_reordered,
                            ..Placed::copy(0, window.shape.payload_len)
                        });
                        packet.inspect(|packet| self.learn_from(packet));
                        return self.judge(Flow::Running);
                    }
                    None => Some(Refusal::Overrun),
                }
            }
        };
        window.store.vacate(slot);
        if let Some(refusal) = refusal {
            self.ledger.refuse(refusal);
        }
        self.judge(Flow::Running)
    }

    /// Puts a landed packet together again, for the path that takes any datagram.
    #[cold]
    fn route_joined(&mut self, slot: Slot) -> Result<()> {
        let mut datagram = self.hold.borrow_buffer();
        if let Some(window) = self.order.window() {
            window.store.slots().gather(slot, &mut datagram);
            window.store.vacate(slot);
        }
        let envelope = Envelope {
            time: self.now,
            ..Envelope::default()
        };
        let routed = self.route(&datagram, &envelope);
        self.hold.recycle(datagram);
        routed
    }
}
