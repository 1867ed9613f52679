//! A file's payloads.

use std::io::{self, Read};

use anyhow::{Context, Result};
use rawlane::{ErrorKind, Layout, Looper, Sender};
use rawlane_options::Input;

use super::arrays::Arrays;
use super::rounds::Rounds;
use super::survive_reset;
use crate::signals::Stop;

const FIRST_BYTES: u64 = 1 << 20;

/// An input that is no capture.
pub enum Plain {
    One(Input),
    Arrays(Arrays),
}

impl Plain {
    pub fn name(&self) -> String {
        match self {
            Self::One(input) => input.name().into(),
            Self::Arrays(arrays) => arrays.names(),
        }
    }

    /// The same bytes once more, and their length, unless it is a pipe. Arrays have no headers that
    /// would be worth a look, and give only their length.
    fn reopen(&self) -> rawlane::Result<Option<(Box<dyn Read>, u64)>> {
        Ok(match self {
            Self::One(input) => input
                .reopen()?
                .map(|(file, len)| (Box::new(file) as _, len)),
            Self::Arrays(arrays) => Some((Box::new(io::empty()), arrays.len())),
        })
    }

    /// With the frame rate that a file of frames shows.
    pub fn learn_rate(&self, layout: Layout) -> Result<Layout> {
        let Some((file, _)) = self.reopen()? else {
            return Ok(layout);
        };
        (layout.with_frame_rate_of(file)).with_context(|| format!("cannot send {}", self.name()))
    }

    fn rewind(&mut self) -> rawlane::Result<bool> {
        match self {
            Self::One(input) => input.rewind(),
            Self::Arrays(arrays) => arrays.rewind(),
        }
    }

    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::One(input) => input.read(into),
            Self::Arrays(arrays) => arrays.read(into),
        }
    }
}

/// A plain file, read straight into the sender's buffers.
pub struct Cut {
    input: Plain,
    /// The start of a payload whose end had not come yet.
    remainder: Vec<u8>,
    /// Where that lies in the input.
    offset: u64,
    rounds: Rounds,
    /// For several rounds of packets that have their headers.
    looper: Option<Looper>,
}

impl Cut {
    pub fn new(input: Plain, rounds: Rounds, layout: &Layout) -> Result<Self> {
        let remainder = Vec::new();
        let looper = rounds
            .are_several()
            .then(|| Looper::new(layout.clone()))
            .transpose()?;
        Ok(Self {
            input,
            remainder,
            offset: 0,
            rounds,
            looper,
        })
    }

    /// None of a pipe, which would have to be waited for.
    pub fn first_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some((file, _)) = self.input.reopen()? {
            (file.take(FIRST_BYTES).read_to_end(&mut bytes))
                .with_context(|| self.cannot("read"))?;
        }
        Ok(bytes)
    }

    /// Refuses a file that does not end where the stream may. A pipe shows that only at its end.
    pub fn check(&self, sender: &mut Sender, was_told_of_headers: bool) -> Result<()> {
        if sender.keeps_headers() && !was_told_of_headers {
            say!(
                "{} has its headers, so its frames are sent as they are; `recv --keep-headers` gives it back",
                self.input.name()
            );
        }
        let Some((file, len)) = self.input.reopen()? else {
            return Ok(());
        };
        sender
            .check_input(len, file)
            .with_context(|| self.cannot("send"))
    }

    /// Sends the whole payloads that are at hand, so that a slow pipe is not kept waiting for a
    /// full buffer. False at the end of the input.
    pub fn send_some(&mut self, sender: &mut Sender, stop: &Stop) -> Result<bool> {
        let mut buffer = sender.buffer()?;
        let mut filled = self.remainder.len();
        buffer[..filled].copy_from_slice(&self.remainder);
        let (mut whole, mut has_more) = (0, true);
        while whole == 0 && has_more {
            match self.input.read(&mut buffer[filled..]) {
                Ok(0) if !self.rounds.is_last() && self.input.rewind()? => {
                    (self.rounds.current, self.offset) = (self.rounds.current + 1, 0);
                }
                Ok(0) => (whole, has_more) = (filled, false),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    survive_reset(sender.heartbeat())?
                }
                read => {
                    filled += read.with_context(|| self.cannot("read"))?;
                    whole = (sender.whole_len(&buffer[..filled], self.offset))
                        .with_context(|| self.cannot("send"))?;
                }
            }
        }
        buffer[whole..filled].clone_into(&mut self.remainder);
        self.offset += whole as u64;
        if let Some(looper) = self.looper.as_mut().filter(|_| sender.keeps_headers()) {
            let mut start = 0;
            for len in sender.lengths_in(&buffer[..whole])? {
                looper.play(&mut buffer[start..][..len], self.rounds.current);
                start += len;
            }
        }
        // A stop ends a pipe anywhere.
        if !stop.is_requested() {
            let is_refused = |error: &rawlane::Error| error.kind() == ErrorKind::InvalidInput;
            match sender.send(buffer, whole) {
                Err(error) if is_refused(&error) => {
                    return Err(error).with_context(|| self.cannot("send the rest of"));
                }
                sent => survive_reset(sent)?,
            }
        }
        Ok(has_more)
    }

    /// Known once the first round is over.
    pub fn warning(&self) -> Option<&'static str> {
        (self.looper.as_ref().filter(|_| self.rounds.current > 0))?.warning()
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.input.name())
    }
}
