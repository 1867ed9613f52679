//! From a buffer to stretches of packets, with the format's control packets between them.

use super::Sender;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Control, Place, Stretch};
use crate::io::send::Payloads;

/// How far a stream has come.
#[derive(Debug, Default)]
pub(super) struct Position {
    pub next: Place,
    /// The data packets before it, dropped ones included.
    pub packets: u64,
    /// The row before which a description is due.
    description: u64,
    pub is_finished: bool,
}

impl Sender {
    /// Cuts the bytes before `end` into payloads, as the format has them.
    pub(super) fn send_cut(&mut self, payloads: Payloads, end: usize) -> Result<()> {
        if self.writer.reads_payloads() || self.writer.may_have_fill() && payloads.bytes().is_some()
        {
            return self.send_measured(payloads, end);
        }
        self.writer.check_buffer(&self.position.next, end)?;
        self.send_from(payloads, |sender| {
            let mut offset = 0;
            while offset < end && !sender.is_cancelled() {
                let (len, count) = sender.writer.cut(&sender.position.next, end - offset);
                sender.post(offset, (len, 1), count);
                offset += len * count;
            }
        })
    }

    fn readable<'a>(&self, payloads: &'a Payloads) -> Result<&'a [u8]> {
        payloads.bytes().ok_or_else(|| {
            Error::invalid(
                "these payloads say for themselves where they end, and the CPU cannot read device \
                 memory; send them from the host's",
            )
        })
    }

    /// All are cut before any is sent, so that a refusal sends nothing.
    fn send_measured(&mut self, payloads: Payloads, end: usize) -> Result<()> {
        let mut runs = std::mem::take(&mut self.runs);
        runs.clear();
        let (all, mut longest) = (&self.readable(&payloads)?[..end], 0);
        let whole = self.writer.measure_all((all, 0), |packet, count| {
            longest = longest.max(packet.0);
            runs.push((packet, count));
        })?;
        match all.len() - whole {
            0 => {}
            short if !self.writer.reads_payloads() => runs.push(((short, 1), 1)),
            _ => return Err(self.writer.not_whole(all.len() as u64)),
        }
        self.check_fits(longest)?;
        let sent = self.send_from(payloads, |sender| {
            let mut offset = 0;
            for &(packet, count) in &runs {
                match packet {
                    (_, 0) => sender.note_fill(),
                    _ => sender.post(offset, packet, count),
                }
                offset += packet.0 * count;
            }
        });
        self.runs = runs;
        sent
    }

    #[cold]
    fn note_fill(&mut self) {
        const WARNING: &str = "the input has fill where packets were lost, and that is not sent";
        if !self.report.warnings.iter().any(|one| one == WARNING) {
            self.report.warnings.push(WARNING.into());
        }
    }

    /// Sends payloads of these lengths, which lie back to back from the start. Without `addresses`,
    /// they take those in turn.
    pub(super) fn send_listed(
        &mut self,
        payloads: Payloads,
        lengths: &[usize],
        addresses: &[usize],
    ) -> Result<()> {
        let mut runs = std::mem::take(&mut self.runs);
        runs.clear();
        let (bytes, mut offset) = (self.readable(&payloads)?, 0);
        for &len in lengths {
            let rows = self.writer.rows_in(&bytes[offset..][..len])?;
            runs.push(((len, rows), 1));
            offset += len;
        }
        let sent = self.send_from(payloads, |sender| {
            let mut offset = 0;
            let turns = sender.legs[0].stream.addresses().max(1) as u64;
            for (nth, &(packet, count)) in runs.iter().enumerate() {
                if let Some(&to) = addresses.get(nth) {
                    let row = &mut sender.position.next.row;
                    *row += (to as u64 + turns - *row % turns) % turns;
                }
                sender.post(offset, packet, count);
                offset += packet.0;
            }
        });
        self.runs = runs;
        sent
    }

    #[inline]
    fn send_from(&mut self, payloads: Payloads, post: impl FnOnce(&mut Self)) -> Result<()> {
        if self.position.is_finished {
            return Err(Error::invalid(
                "this stream has been finished; connect another sender for the next one",
            ));
        }
        match &mut self.legs[..] {
            [only] => only.stream.open(payloads)?,
            legs => {
                let copies = payloads.shared(legs.len());
                (legs.iter_mut().zip(copies)).try_for_each(|(leg, copy)| leg.stream.open(copy))?;
            }
        }
        for leg in &mut self.legs {
            (leg.is_halted, leg.is_paced) = (false, self.plan.timing.is_active);
            leg.reap(&mut self.report);
        }
        self.plan.timing.open(self.position.packets);
        post(self);
        for leg in &mut self.legs {
            leg.close(&self.writer, &mut self.report);
        }
        self.settle()
    }

    /// Lets the kernel send what was posted, and tells why packets have failed.
    #[inline]
    pub(super) fn settle(&mut self) -> Result<()> {
        for leg in self.legs.iter_mut().filter(|leg| leg.is_in_kernel()) {
            leg.drain(&mut self.report);
        }
        match &mut self.legs[..] {
            [only] => only.stream.take_error(),
            _ => self.take_errors(),
        }
    }

    /// While one leg works, the other's failure is only a warning.
    #[cold]
    fn take_errors(&mut self) -> Result<()> {
        let errors = self
            .legs
            .iter_mut()
            .map(|leg| leg.stream.take_error().err());
        let errors: Vec<_> = errors.collect();
        if errors.iter().all(Option::is_some) {
            let errors = errors.into_iter().flatten();
            return errors
                .min_by_key(|error| error.kind() != ErrorKind::Reset)
                .map_or(Ok(()), Err);
        }
        for (leg, error) in self.legs.iter().zip(errors) {
            let start = format!("the leg to {} has failed", leg.link.destinations);
            let warnings = &mut self.report.warnings;
            if let Some(error) =
                error.filter(|_| !warnings.iter().any(|one| one.starts_with(&start)))
            {
                warnings.push(format!("{start}, and the other goes on: {error}"));
            }
        }
        Ok(())
    }

    /// Posts the next `count` packets, whose payloads lie back to back from `offset` on. Each has so
    /// many bytes and rows. It stops if it is cancelled.
    fn post(&mut self, mut offset: usize, (len, rows): (usize, u64), mut count: usize) {
        while count > 0 && !self.is_cancelled() {
            let first = self.position.next;
            let is_described = first.row >= self.position.description;
            let description = match is_described {
                true => self.writer.next_description(first.row),
                false => self.position.description,
            };
            let mut now = count.min(self.writer.most_at_once(&first, description));
            if self.plan.timing.is_active || self.legs.len() > 1 {
                // Legs also keep in step.
                now = now.min(self.legs[0].link.batch);
                if self.plan.timing.is_active && !self.legs.iter().all(|leg| leg.is_halted) {
                    now = self.pace(self.position.packets, now, len);
                }
                if now == 0 {
                    continue;
                }
            }
            if is_described {
                self.position.description = description;
                self.post_on_every_flow(Control::Description);
            }
            if self.writer.has_leaders() && first.part == 0 {
                self.post_control(Control::Leader, &first, self.writer.address_of(&first));
            }
            let stretch = Stretch {
                first,
                count: now,
                offset,
                len,
                rows,
            };
            let mut done = 0;
            for leg in &mut self.legs {
                done = done.max(leg.post(&self.writer, &stretch, &mut self.report));
            }
            self.position.next = self.writer.after(&stretch, done);
            self.position.packets += done as u64;
            if self.writer.has_leaders() && self.position.next.part == 0 && done > 0 {
                self.post_control(Control::Trailer, &first, self.writer.address_of(&first));
            }
            (offset, count) = (offset + done * len, count - done);
        }
    }

    fn post_control(&mut self, kind: Control, place: &Place, to: usize) {
        for leg in &mut self.legs {
            leg.post_control(&self.writer, (kind, place, to), &mut self.report);
        }
    }

    /// For each source, to each of its addresses. A row that was begun counts as sent.
    #[inline(never)]
    pub(super) fn post_on_every_flow(&mut self, kind: Control) {
        if !self.writer.has(kind) {
            return;
        }
        let next = self.position.next;
        let row = next.row + u64::from((next.source, next.part) != (0, 0));
        for flow in 0..self.writer.flows().len() {
            let (source, to) = self.writer.flows()[flow];
            let place = Place {
                row,
                source,
                part: 0,
                ..next
            };
            self.post_control(kind, &place, to);
        }
    }
}
