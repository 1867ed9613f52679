//! A capture as a receiver's source, merged by time with those that it has as backups.

use super::datagrams::Datagram;
use super::{Backup, Capture};
use crate::endpoints::Endpoints;
use crate::error::Result;
use crate::memory::SliceList;
use crate::queue::{Arrival, Defect, Lent, Origin, Origins, Source};

pub(crate) struct Replay {
    /// The main leg's comes first.
    inputs: Vec<Input>,
    names: Vec<String>,
    /// The leg of each backup that is in the first input.
    legs_within: Vec<u8>,
    /// The last datagram, and its input.
    given: Option<(usize, Datagram)>,
    /// One capture ended before the other began.
    are_apart: bool,
    has_ended: bool,
}

struct Input {
    capture: Capture,
    leg: u8,
    /// Read, and not given yet.
    next: Option<Datagram>,
    has_given: bool,
    /// Why it was given up while the other went on.
    failure: Option<String>,
}

impl Replay {
    pub(crate) fn new(mut capture: Capture) -> Self {
        let (mut others, mut names, mut legs_within) = (Vec::new(), Vec::new(), Vec::new());
        for (backup, leg) in std::mem::take(&mut capture.backups).into_iter().zip(1..) {
            match backup {
                Backup::Capture(other) => {
                    names.push(other.title.clone());
                    others.push((*other, leg));
                }
                Backup::Destination(ref addresses, _) => {
                    names.push(addresses.without_scheme());
                    legs_within.push(leg);
                    capture.backups.push(backup);
                }
            }
        }
        if !legs_within.is_empty() {
            // The main leg is named by its address. A failure comes again with the first packet.
            let _ = capture.unless_failed(Capture::survey);
        }
        let main = match (&legs_within[..], capture.chosen()) {
            ([], _) => capture.title.clone(),
            (_, chosen) => chosen.map_or("main".into(), Endpoints::without_scheme),
        };
        if !names.is_empty() {
            names.insert(0, main);
        }
        let input = |(capture, leg)| Input {
            capture,
            leg,
            next: None,
            has_given: false,
            failure: None,
        };
        Self {
            inputs: [(capture, 0)]
                .into_iter()
                .chain(others)
                .map(input)
                .collect(),
            names,
            legs_within,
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
                    let others = if working == 2 { "leg goes" } else { "legs go" };
                    input.failure = Some(format!("only the other {others} on, as {error}"));
                    working -= 1;
                }
                Err(error) => return Err(error),
            }
        }
        let main = &self.inputs[0];
        for backup in &self.inputs[1..] {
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
        let within = input.capture.backup_of(&datagram);
        let leg = within.map_or(input.leg, |backup| self.legs_within[backup]);
        let missing = datagram.missing;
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
            leg,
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
        self.names.clone()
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
