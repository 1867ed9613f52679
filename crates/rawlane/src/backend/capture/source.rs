//! A capture as a receiver's source, merged by time with a second one if it has that as a backup.

use super::datagrams::Datagram;
use super::{Backup, Capture};
use crate::error::Result;
use crate::memory::SliceList;
use crate::queue::{Arrival, Defect, Lent, Origin, Origins, Source};

pub(crate) struct Replay {
    /// One or two.
    inputs: Vec<Input>,
    /// The last datagram, and its input.
    given: Option<(usize, Datagram)>,
    /// One capture ended before the other began.
    are_apart: bool,
    has_ended: bool,
}

struct Input {
    capture: Capture,
    /// Read, and not given yet.
    next: Option<Datagram>,
    has_given: bool,
    /// Why it was given up while the other went on.
    failure: Option<String>,
}

impl Replay {
    pub(crate) fn new(mut capture: Capture) -> Self {
        let second = match capture.backup.take() {
            Some(Backup::Capture(second)) => Some(*second),
            within => {
                capture.backup = within;
                None
            }
        };
        if capture.backup.is_some() {
            // The main leg is named by its address. A failure comes again with the first packet.
            let _ = capture.unless_failed(Capture::survey);
        }
        let input = |capture| Input {
            capture,
            next: None,
            has_given: false,
            failure: None,
        };
        Self {
            inputs: [capture].into_iter().chain(second).map(input).collect(),
            given: None,
            are_apart: false,
            has_ended: false,
        }
    }

    fn read_ahead(&mut self) -> Result<()> {
        let mut working = self
            .inputs
            .iter()
            .filter(|input| input.failure.is_none())
            .count();
        for input in &mut self.inputs {
            if input.next.is_some() || input.failure.is_some() {
                continue;
            }
            match input.capture.advance() {
                Ok(next) => input.next = next,
                // Damage to one leg is what the other is for. A wrong choice of stream is not.
                Err(error) if working > 1 && error.kind() == crate::error::ErrorKind::Io => {
                    input.failure = Some(format!("only the other leg goes on, as {error}"));
                    working -= 1;
                }
                Err(error) => return Err(error),
            }
        }
        if let [main, backup] = &self.inputs[..] {
            let is_over = |input: &Input| input.has_given && input.next.is_none();
            let is_to_come = |input: &Input| !input.has_given && input.next.is_some();
            self.are_apart |=
                is_over(main) && is_to_come(backup) || is_over(backup) && is_to_come(main);
        }
        Ok(())
    }
}

impl Origins for Replay {
    fn origin(&self, _index: usize) -> Origin<'_> {
        let origin =
            |(input, datagram): &(usize, _)| self.inputs[*input].capture.flows.origin(datagram);
        self.given.as_ref().map_or(Origin::Frame(&[]), origin)
    }
}

impl Source for Replay {
    const IS_LIVE: bool = false;

    fn name(&self) -> &'static str {
        "capture"
    }

    fn next<'a>(
        &'a mut self,
        _most: usize,
        datagrams: &mut SliceList<'a>,
    ) -> Result<Option<Arrival<'a>>> {
        if self.has_ended {
            return Ok(None);
        }
        self.read_ahead()?;
        let waiting = self.inputs.iter_mut().zip(0_u8..);
        let earliest = waiting
            .filter(|(input, _)| input.next.is_some())
            .min_by_key(|(input, _)| input.next.as_ref().and_then(|next| next.time));
        let Some((datagram, input, index)) =
            earliest.and_then(|(input, index)| Some((input.next.take()?, input, index)))
        else {
            self.has_ended = true;
            return Ok(None);
        };
        input.has_given = true;
        if datagram.is_corrupt {
            return Ok(Some(Arrival::Nothing(Some(Defect::BadChecksum), None)));
        }
        let (missing, is_backup) = (
            datagram.missing,
            input.capture.is_backup(datagram.destination),
        );
        let payload = self.inputs[usize::from(index)]
            .capture
            .flows
            .payload(&datagram);
        self.given = Some((index.into(), datagram));
        if payload.is_empty() && missing > 0 {
            return Ok(Some(Arrival::Nothing(Some(Defect::CutByCapture), None)));
        }
        datagrams.push(payload);
        Ok(Some(Arrival::Lent(Lent {
            times: self
                .given
                .as_ref()
                .map_or(&[], |(_, given)| given.time.as_slice()),
            missing,
            leg: index | u8::from(is_backup),
            ..Lent::from(&*self)
        })))
    }

    fn stop(&mut self) -> Result<()> {
        self.has_ended = true;
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn is_cut_short(&self) -> bool {
        (self.inputs.iter())
            .any(|input| input.failure.is_some() || input.capture.flows.datagrams.is_cut_short())
    }

    fn legs(&self) -> Vec<String> {
        let main = &self.inputs[0].capture;
        match (self.inputs.get(1), main.backup_destination()) {
            (Some(second), _) => vec![main.title.clone(), second.capture.title.clone()],
            (None, Some(backup)) => {
                let chosen = main.chosen().map(|chosen| chosen.to_string());
                vec![chosen.unwrap_or_else(|| "main".into()), backup.to_string()]
            }
            (None, None) => Vec::new(),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let inputs = self.inputs.iter();
        let each = inputs.flat_map(|input| {
            input
                .capture
                .warnings()
                .into_iter()
                .chain(input.failure.clone())
        });
        let apart = self.are_apart.then(|| {
            "one capture ends before the other begins, so neither leg can fill the other's gaps \
             beyond --window; if their clocks differ, shift one with `editcap -t`"
                .into()
        });
        each.chain(apart).collect()
    }
}
