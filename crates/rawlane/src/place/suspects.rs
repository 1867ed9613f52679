//! The placer's dealings with the packets that it holds.

use super::hold::Suspect;
use super::ledger::Refusal;
use super::ruling::{self, Ruling};
use super::warning::Warning;
use super::window::{Jump, Window};
use super::{Flow, Placer, start};
use crate::Result;
use crate::layout::Packet;

impl Placer {
    #[cold]
    pub(super) fn suspect(&mut self, packet: Packet, datagram: &[u8]) {
        let window = self.window.as_ref();
        let jump = window.map_or(Jump::Start, |window| window.jump(&packet));
        let refusal = match (window, jump) {
            (Some(window), Jump::Behind(by)) => window.outcome_behind(by, &self.ledger),
            (_, Jump::OtherSource) => Refusal::Foreign(Warning::OtherSource { id: packet.source }),
            _ => Refusal::Stray,
        };
        let suspect = Suspect {
            packet,
            jump,
            refusal,
            advances: window.map_or(0, Window::advances),
        };
        self.hold.push(suspect, datagram);
    }

    #[inline]
    pub(super) fn judge(&mut self, flow: Flow) -> Result<()> {
        if !self.hold.has_suspects() {
            Ok(())
        } else if self.window.as_ref().is_some_and(Window::has_started) {
            self.judge_jumps(flow);
            Ok(())
        } else {
            self.start(flow)
        }
    }

    /// Starts the count, once the held packets show where it is and how long the payloads are.
    #[cold]
    fn start(&mut self, flow: Flow) -> Result<()> {
        let Some(start) = start::find(&self.hold, &self.settings, flow) else {
            return Ok(());
        };
        if self.window.is_none() {
            let has_ended = flow == Flow::Ended;
            self.open_window(
                self.settings
                    .learn_payloads(self.supply, &start.lens, has_ended),
            )?;
            // With the size known, some of them may be malformed, and the first among those.
            if self
                .window
                .as_ref()
                .is_some_and(|window| window.is_oversize(&start.first))
            {
                self.hold.reconsider();
                return Ok(());
            }
        }
        if let Some(window) = &mut self.window {
            window.follow(&start.first, &mut self.ledger);
        }
        self.hold.reconsider();
        Ok(())
    }

    /// Rules on suspects until one has to wait or is followed.
    #[cold]
    fn judge_jumps(&mut self, flow: Flow) {
        while let Some(window) = &mut self.window {
            let Some(first) = self.hold.suspects().next() else {
                return;
            };
            let carried_on = window.advances() - first.advances;
            match ruling::rule(first, &self.hold, window, flow) {
                Ruling::Wait => return,
                Ruling::Dismiss => {
                    if first.jump == Jump::OtherSource && carried_on > 0 {
                        window.note_foreign(first.packet.source);
                    }
                    if let Some(refusal) = self.hold.dismiss_first() {
                        self.ledger.refuse(refusal);
                    }
                }
                Ruling::Follow => {
                    if matches!(first.jump, Jump::Ahead(_)) {
                        self.ledger.overtake(carried_on);
                    }
                    window.follow(&first.packet, &mut self.ledger);
                    return self.hold.reconsider();
                }
            }
        }
    }
}
