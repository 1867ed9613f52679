//! A capture as a receiver's source.

use super::{Capture, Captured};
use crate::Result;
use crate::backend::{Arrival, Content, Defect, Origin, Received, Source};

pub(crate) struct Replay {
    capture: Capture,
    has_ended: bool,
}

impl Replay {
    pub(crate) fn new(capture: Capture) -> Self {
        Self {
            capture,
            has_ended: false,
        }
    }
}

impl Source for Replay {
    const IS_LIVE: bool = false;

    fn name(&self) -> &'static str {
        "capture"
    }

    fn next(&mut self, _most: usize) -> Result<Option<Arrival<'_>>> {
        if self.has_ended {
            return Ok(None);
        }
        let captured = self.capture.next_datagram()?;
        self.has_ended = captured.is_none();
        let content = captured.map(|captured| match captured {
            Captured::Whole(datagram) => {
                Content::Datagram(Received::new(datagram, Origin::Frame(&[])))
            }
            Captured::Cut(_) => Content::Defect(Defect::CutByCapture),
        });
        Ok(content.map(|content| Arrival::Other(content, None)))
    }

    fn stop(&mut self) -> Result<()> {
        self.has_ended = true;
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn warnings(&self) -> Vec<String> {
        self.capture.warnings()
    }
}
