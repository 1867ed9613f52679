//! Delivering a feed a packet at a time.

use super::Placer;
use crate::error::{Error, Result};
use crate::memory::Pattern;
use crate::place::state::State;
use crate::place::stream::Due;

impl Placer {
    #[inline]
    pub(crate) fn is_by_packet(&self) -> bool {
        self.context.settings.is_by_packet
    }

    /// Makes each packet a block from now on.
    #[cold]
    pub(crate) fn deliver_by_packet(&mut self) -> Result<()> {
        let pieces =
            (self.context.settings.layout.pattern.as_ref()).map_or(1, Pattern::piece_count);
        if !self.is_feed() || pieces > 1 {
            return Err(Error::invalid(
                "only a feed whose key counts messages, and that has no pattern, is received as \
                 messages; receive this stream as blocks",
            ));
        } else if self.is_running() {
            return Err(Error::invalid(
                "this feed has been received as blocks; ask for its messages from the first call on",
            ));
        }
        (self.context.settings.is_by_packet, self.most_at_once) = (true, 1);
        Ok(())
    }

    /// The first key of the running stream's next block.
    pub(crate) fn next_key(&self) -> Option<u64> {
        match &self.state {
            State::Running(stream) => stream.order.store().output.next_key(),
            _ => None,
        }
    }

    /// What is sure to be delivered next, and at once. It holds until the placer is next given work.
    pub(crate) fn due(&mut self) -> Option<Due> {
        let waiting = &self.context.waiting;
        let is_clear = !(self.has_backlog() || waiting.needs_look || self.has_ready())
            && waiting.legs == 0
            && self.is_prompt();
        match &mut self.state {
            State::Running(stream) if is_clear => stream.due(&self.context),
            _ => None,
        }
    }
}
