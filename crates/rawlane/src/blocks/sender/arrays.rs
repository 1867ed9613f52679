//! Sending what a pattern has dealt out, in the order that it had on the wire.

use super::{SendBuffer, Sender};
use crate::error::{Error, Result};
use crate::format::Writer;
use crate::io::send::Payloads;
use crate::memory::Pattern;

/// Refuses a stream whose payloads are not whole turns of the pattern.
pub(in crate::blocks) fn check_pattern(pattern: &Pattern, writer: &Writer) -> Result<()> {
    let (len, is_even) = (
        pattern.len(),
        !writer.reads_payloads() && !writer.keeps_headers(),
    );
    match is_even
        && writer.payload_len().is_multiple_of(len)
        && writer.unit_len().is_multiple_of(len)
    {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "this stream's payloads are not all whole turns of the {len} bytes of --pattern, without \
             their headers; give a --payload-len that makes them so, or leave out --pattern"
        ))),
    }
}

impl Sender {
    /// Sends the arrays of the layout's [pattern](crate::Layout::pattern), so that a receiver with
    /// the same layout gives them back. Each has its bytes of the same number of whole turns.
    ///
    /// The bytes are copied to the sender's [buffers](Self::buffer), so one of those must be free.
    pub fn send_arrays(&mut self, arrays: &[&[u8]]) -> Result<()> {
        let pattern = (self.plan.pattern.clone()).ok_or_else(|| {
            Error::invalid("this sender has no pattern, and so no arrays; give it --pattern")
        })?;
        let len = pattern.gathered_len(arrays)?;
        self.writer.check_buffer(&self.position.next, len)?;
        let (mut done, mut outcome) = (0, Ok(()));
        while done < len && !self.is_cancelled() {
            let mut buffer = self.buffer()?;
            let end = len.min(done + buffer.len());
            let rows = (0..).zip(arrays).map(|(array, bytes)| {
                &bytes[pattern.share_of(array, done)..pattern.share_of(array, end)]
            });
            pattern.gather(&Vec::from_iter(rows), &mut buffer[..end - done])?;
            // As in one buffer, packets that fail do not keep the rest from being sent.
            outcome = outcome.and(self.send_cut(Payloads::Own(buffer.0), end - done));
            done = end;
        }
        outcome
    }

    /// The pattern, if it moves pieces within one array. The sender is then given that array.
    #[inline]
    pub(super) fn reordering(&self) -> Option<&Pattern> {
        (self.plan.pattern.as_ref()).filter(|all| all.arrays() == 1 && all.piece_count() > 1)
    }

    /// Puts the buffer's first `len` bytes back in the order of the packets.
    #[inline(never)]
    pub(super) fn undo_reordering(&mut self, buffer: &mut SendBuffer, len: usize) -> Result<()> {
        let Some(pattern) = &self.plan.pattern else {
            return Ok(());
        };
        pattern.gathered_len(&[&buffer[..len]])?;
        for payload in buffer[..len].chunks_mut(self.writer.payload_len()) {
            payload[..].clone_into(&mut self.reordered);
            pattern.gather(&[&self.reordered], payload)?;
        }
        Ok(())
    }

    pub(super) fn refuse_reordering(&self, what: &str) -> Result<()> {
        self.reordering().map_or(Ok(()), |_| {
            Err(Error::invalid(format!(
                "a sender cannot reorder the pieces of {what}; leave out --pattern, or send whole \
                 payloads from the host's memory"
            )))
        })
    }
}
