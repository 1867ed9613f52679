//! From a layout to the writer of its headers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use super::{Key, Layout, SourceField};
use crate::endpoint::Endpoint;
use crate::endpoints::Endpoints;
use crate::error::{Error, Result};
use crate::format::field::{Field, Word};
use crate::format::preset::Keying;
use crate::format::reading::{Prefix, Reject};
use crate::format::writer::{
    Draft, LEAD, Measure, OwnFields, Place, Request, SCAN_LEN, Settings, Slots, Stretch, Writer,
    is_fill,
};
use crate::memory::Pattern;
use crate::wire::MAX_DATAGRAM;

/// As many as a receiver takes.
const MOST_ROW_PACKETS: usize = 1 << 22;
/// The longest frame whose last packet is short, which has to fit in one buffer.
const MOST_UNIT_LEN: usize = 1 << 28;

/// For each source: the number in each part of its id, where that is one and was listed.
type Ids = Vec<Vec<Option<u64>>>;

impl Layout {
    pub(crate) fn writer(&self, settings: Settings<'_>) -> Result<Writer> {
        self.check()?;
        let keeps_headers = self.keeps_headers || self.has_headers_in(settings.first_bytes);
        let (ids, own_addresses) = match keeps_headers {
            true => (vec![Vec::new()], None),
            false => self.sources_to_write(settings.addresses)?,
        };
        let has_own_key = matches!(self.key, Key::OfFormat);
        let request = Request {
            settings,
            name: match self.format {
                _ if keeps_headers && self.format.is_none() => "this layout",
                Some(format) => format.name(),
                None => "a plain stream",
            },
            payload_len: (self.payload_len).or(self.pattern.as_ref().map(Pattern::len)),
            header_len: self.header_len,
            trailer_len: self.trailer_len,
            fields_end: (self.fields().filter(|field| field.item().is_none()))
                .fold(0, |end, field| end.max(field.end())),
            span: self.span,
            step: self.step.filter(|_| has_own_key),
            has_own_key,
            bus_width: self.dialect.bus_width,
            sources: ids.len(),
            items: self.item_ids().collect(),
        };
        let mut writer = Writer {
            name: request.name,
            draft: Draft::new(Vec::new(), request.payload_len(1), ()),
            own: OwnFields::default(),
            trailer_len: self.trailer_len,
            sources: ids.len(),
            is_told_by_address: own_addresses.is_some(),
            flows: match own_addresses {
                Some(own) => own.into_iter().enumerate().collect(),
                None => flows_in_turn(ids.len(), settings.addresses.len()),
            },
            addresses: settings.addresses.len(),
            measure: None,
            first_record_len: None,
            keeps_headers,
            may_have_fill: false,
            warning: None,
        };
        match keeps_headers {
            true => self.draft_records(&request, &mut writer)?,
            false => self.draft_headers(&request, &ids, &mut writer)?,
        }
        Ok(writer)
    }

    /// Whether these are the first frames of a format whose files usually keep their headers.
    fn has_headers_in(&self, bytes: &[u8]) -> bool {
        let Some(stamper) = &self.protocol().stamper else {
            return false;
        };
        let records: Vec<_> = self.records(bytes).collect();
        let timed = Vec::from_iter(records.iter().filter(|frame| !(stamper.lacks_time)(frame)));
        let rest = bytes.len() - records.iter().map(|frame| frame.len()).sum::<usize>();
        let are_neighbours = |two: &[&&[u8]]| {
            let [early, late] = [two[0], two[1]].map(|frame| (stamper.time)(frame).0);
            two[0].len() == two[1].len()
                && two[0].iter().take(24).ne(two[1].iter().take(24))
                && early.abs_diff(late) < 2
        };
        match records[..] {
            [] => false,
            [_] => rest == 0,
            // No times can be compared, so the lengths have to lead all the way.
            [first, ..] if timed.len() < 2 => rest < first.len(),
            _ => timed.windows(2).any(are_neighbours),
        }
    }

    /// With the frame rate of a VDIF or CODIF file whose headers state none. It reads until the first
    /// second is over, which may be far past a sender's [`first_bytes`](crate::SenderBuilder::first_bytes).
    #[doc(hidden)]
    pub fn with_frame_rate_of(mut self, mut file: impl Read) -> Result<Self> {
        let Some(stamper) = self
            .protocol()
            .stamper
            .as_ref()
            .filter(|_| self.span.is_none())
        else {
            return Ok(self);
        };
        let (mut bytes, mut highest) = (Vec::new(), BTreeMap::new());
        let mut has_headers = self.keeps_headers;
        loop {
            // One more piece is read, for threads that lag.
            let is_last = highest.len() > 1;
            (file.by_ref().take(SCAN_LEN as u64).read_to_end(&mut bytes))
                .map_err(|cause| Error::io("read the input", cause))?;
            has_headers = has_headers || self.has_headers_in(&bytes);
            let mut whole = 0;
            for frame in self.records(&bytes).filter(|_| has_headers) {
                whole += frame.len();
                if (self.protocol().stated_rate)(frame).is_some() {
                    return Ok(self);
                } else if !(stamper.lacks_time)(frame) {
                    note_frame(&mut highest, (stamper.time)(frame));
                }
            }
            if is_last || whole == 0 {
                self.span = frame_rate(&highest);
                return Ok(self);
            }
            bytes.drain(..whole);
        }
    }

    /// The leading packets of a file that keeps headers that state a length.
    fn records<'a>(&self, mut bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (record_len, trailer_len) = (self.protocol().writing.record_len, self.trailer_len);
        let least = (self.protocol().header_len).saturating_sub(self.counter_before_len());
        std::iter::from_fn(move || {
            let len = record_len?(Prefix::whole(bytes)).ok()?;
            (trailer_len + least..=MAX_DATAGRAM)
                .contains(&len)
                .then_some(())?;
            bytes.split_off(..len - trailer_len)
        })
    }

    fn counter_before_len(&self) -> usize {
        (self.protocol().writing.counter_before).map_or(0, |counter| counter.end())
    }

    /// Refuses packets that state no length, if cutting them every `len` bytes misses their headers.
    fn check_cut(&self, request: &Request<'_>, len: usize) -> Result<()> {
        let is_other = |packet: &[u8]| {
            let reading = (self.protocol().read)(Prefix::whole(packet), &self.dialect);
            reading == Err(Reject::OtherProtocol) && !is_fill(packet)
        };
        let mut packets = request.settings.first_bytes.chunks_exact(len);
        packets.position(is_other).map_or(Ok(()), |nth| {
            Err(Error::invalid(format!(
                "the input lacks a header of {} at byte {}, where packets of {len} bytes would have \
                 one; give the --payload-len that they have, or leave out --keep-headers for \
                 payloads alone",
                request.name,
                nth * len
            )))
        })
    }

    /// For payloads that have their headers already.
    fn draft_records(&self, request: &Request<'_>, writer: &mut Writer) -> Result<()> {
        let (writing, settings) = (&self.protocol().writing, &request.settings);
        (settings.content).check(&[], "a packet that has its header already")?;
        if let Some(counter) = writing.counter_before {
            writer.draft.header = vec![0; counter.end()];
            writer.own.key = counter.word(-(LEAD as isize), LEAD + counter.end());
            (writer.own.first, writer.own.step) = (settings.first_key.unwrap_or(0), 1);
        } else if settings.first_key.is_some() {
            return Err(Error::invalid(
                "packets that have their headers go as they are; leave out --first-key",
            ));
        }
        let records: Vec<_> = self.records(settings.first_bytes).collect();
        writer.measure = writing.record_len.map(Measure::Records);
        writer.first_record_len = records.first().map(|first| first.len());
        let usual = self.least_header_len() + request.payload_len(1);
        let len = writer.first_record_len.unwrap_or(usual);
        (writer.draft.payload_len, writer.draft.last_len) = (len, len);
        writer.draft.row_rate = self.record_rate(&records);
        writer.may_have_fill = self.format.is_some();
        match writer.may_have_fill && writer.measure.is_none() {
            true => self.check_cut(request, len),
            false => Ok(()),
        }
    }

    /// The frames in a second, of all threads that the first records show.
    fn record_rate(&self, records: &[&[u8]]) -> Option<f64> {
        let (protocol, mut highest) = (self.protocol(), BTreeMap::new());
        let stamper = protocol.stamper.as_ref()?;
        let timed = records.iter().filter(|frame| !(stamper.lacks_time)(frame));
        let first = timed.clone().next()?;
        let mut instants = BTreeMap::new();
        for time in timed.map(|frame| (stamper.time)(frame)) {
            note_frame(&mut highest, time);
            *instants.entry(time).or_insert(0) += 1;
        }
        let stated = self.span.or((protocol.stated_rate)(first));
        let rate = stated.or(frame_rate(&highest))?;
        // The first instant may be incomplete, and so may one for each frame without a time.
        let incomplete = 1 + records.len() - instants.values().sum::<usize>();
        let threads = instants.into_values().take(incomplete + 1).max()?;
        Some(rate as f64 * threads as f64 / (protocol.writing.period)(first) as f64)
    }

    /// spead2 and its like put a heap together by its counter alone.
    fn shared_counter_warning(&self, writer: &Writer) -> Option<String> {
        self.protocol().frames.find_item?;
        let header = Prefix::whole(&writer.draft.header);
        let counter = (self.protocol().counts)(header)?.counters[0]?.field;
        let is_counter = |field| {
            self.locate(field, header)
                .is_some_and(|at| at.end() == counter.end())
        };
        let is_key = match self.key {
            Key::Field(key) => is_counter(key),
            _ => true,
        };
        let addresses = BTreeSet::from_iter(writer.flows.iter().map(|&(_, to)| to));
        (is_key && addresses.len() < writer.flows.len()).then(|| {
            "sources that go to one address share the heap counter, as it is the key, so a receiver \
             such as spead2 may mix their heaps; key them on an item with --seq item:0x1600, or send \
             to as many addresses as there are sources"
                .into()
        })
    }

    fn draft_headers(&self, request: &Request<'_>, ids: &Ids, writer: &mut Writer) -> Result<()> {
        if matches!(self.key, Key::Function(..)) {
            return Err(Error::invalid(
                "a key function only reads; to send, name the key's field with Layout::new",
            ));
        }
        let mut draft = (self.protocol().writing.draft)(request)?;
        draft.may_be_short &= draft.parts == 1 && ids.len() == 1;
        self.check_draft(request, &draft)?;
        draft
            .header
            .resize(self.header_len.unwrap_or(draft.header.len()), 0);

        let (header_len, blank) = (draft.header.len(), draft.header.clone());
        let locate = |field: Field| {
            let found = self.locate(field, Prefix::whole(&blank));
            found.filter(|found| found.end() <= header_len).ok_or_else(|| {
                Error::invalid(format!(
                    "the field {field} does not fit in a header of {header_len} bytes; to send, \
                     give --header-len {} or more",
                    request.fields_end
                ))
            })
        };
        let word = |field: Field| -> Result<Word> {
            let word = locate(field)?.word(-(LEAD as isize), LEAD + header_len);
            Ok(word.expect("the field is within the header"))
        };
        let count = self.count.map(|count| (count, 1));
        for (field, value) in self.matches.iter().copied().chain(count) {
            locate(field)?.write(&mut draft.header, value);
        }
        let is_framed = matches!(self.keying(), Keying::Framed { .. });
        writer.own = OwnFields {
            key: match self.key {
                Key::Field(field) => Some(word(field)?),
                _ => None,
            },
            outer: self.outer.map(word).transpose()?.zip(self.span),
            first: draft.first.map_or_else(|| request.first(0, 1), Ok)?,
            step: self.step.unwrap_or(1),
            is_framed,
            sources: Vec::new(),
        };
        let own_parts = self.source_fields.iter().map(|part| match part {
            SourceField::Field(field) => Some(*field),
            _ => None,
        });
        let parts: Vec<_> = match self.source_fields[..] {
            [] => draft.stream.iter().copied().map(Some).collect(),
            _ => own_parts.collect(),
        };
        for (index, field) in parts.into_iter().enumerate() {
            let values: Option<Vec<_>> = ids.iter().map(|id| *id.get(index)?).collect();
            let Some((field, values)) = field.zip(values) else {
                continue;
            };
            let most = locate(field)?.max();
            if let Some(id) = values.iter().find(|&&id| id > most) {
                return Err(request.refusal(&format!(
                    "has no room for the source {id}; give --sources of at most {most} there"
                )));
            }
            locate(field)?.write(&mut draft.header, values[0]);
            if values.iter().any(|&value| value != values[0]) {
                let word = word(field)?;
                let in_place = values.iter().map(|&value| word.added(0, value));
                writer.own.sources.push((word, in_place.collect()));
            }
        }
        writer.measure = draft.pack_messages.map(Measure::Messages);
        writer.draft = draft;
        writer.warning = self.shared_counter_warning(writer);
        self.check_reading(writer)
    }

    fn check_draft(&self, request: &Request<'_>, draft: &Draft) -> Result<()> {
        let (own, len, unit) = (draft.header.len(), draft.payload_len, draft.unit);
        request.refuse_if(self.header_len.is_some_and(|given| given < own), || {
            format!("is sent with a header of {own} bytes; give no --header-len below that")
        })?;
        request.refuse_if(!len.is_multiple_of(unit), || {
            format!(
                "cannot have a payload of {len} bytes here; give a --payload-len that is a \
                 multiple of {unit}"
            )
        })?;
        let row_packets = draft.parts.saturating_mul(request.sources);
        request.refuse_if(row_packets > MOST_ROW_PACKETS, || {
            format!(
                "cannot have {row_packets} packets to a key, as the limit is {MOST_ROW_PACKETS}; \
                 give fewer --sources or --packets-per-frame"
            )
        })?;
        let is_too_long = draft.last_len != len && draft.parts * len > MOST_UNIT_LEN;
        request.refuse_if(is_too_long, || {
            "cannot send an image of more than 256 MiB unless --payload-len divides it".into()
        })
    }

    /// Refuses fields that spoil each other or the format's own, as a receiver would find.
    fn check_reading(&self, writer: &Writer) -> Result<()> {
        let (header_len, len) = (writer.header_len(), writer.payload_len());
        let datagram_len = writer.datagram_len(len);
        if datagram_len > MAX_DATAGRAM || writer.reads_payloads() {
            // The link refuses the first, and the second are read together with their payloads.
            return Ok(());
        }
        let mut stretch = Stretch {
            first: Place::default(),
            count: 1,
            offset: 0,
            len,
            rows: 1,
        };
        let mut slot = vec![0; LEAD + header_len];
        for _ in 0..2 {
            writer.blank(&mut slot[LEAD..], len);
            let (stride, bytes) = (slot.len(), &mut slot[..]);
            let start = LEAD;
            writer.stamp(
                Slots {
                    bytes,
                    stride,
                    start,
                },
                &stretch.first,
                1,
            );
            let prefix = Prefix {
                bytes: &slot[LEAD..],
                len: datagram_len,
            };
            let items = self.own_items(prefix).map(|(_, items)| items);
            let reading = self.read(prefix, &items.unwrap_or_default());
            if !reading.is_ok_and(|reading| reading.payload == (header_len..header_len + len)) {
                return Err(Error::invalid(format!(
                    "a receiver could not read these packets of {}; check that the fields of --seq, \
                     --source and --match keep clear of each other and of the format's own, and \
                     that --header-len and --trailer-len are whole words of it",
                    writer.name
                )));
            }
            stretch.first = writer.after(&stretch, writer.sources * writer.draft.parts);
        }
        Ok(())
    }

    /// The sources in the order of a row. With them come their addresses, if those tell them apart.
    fn sources_to_write(&self, addresses: &Endpoints) -> Result<(Ids, Option<Vec<usize>>)> {
        let ends = self.wanted_ends();
        if ends.is_some_and(|ends| ends.sender) {
            return Err(Error::invalid(
                "a sender has one address and one port; leave out --source sender and --match \
                 sender, or run one sender for each source with its own --source-port",
            ));
        }
        let mut layout = self.clone();
        layout.note_destinations(addresses);
        let Some((ids, mask)) = layout.listed_sources()? else {
            return match self.source_fields[..] {
                [] => Ok((vec![Vec::new()], None)),
                _ => Err(Error::invalid(
                    "a sender cannot learn its sources; list them with --sources, as in 0-3",
                )),
            };
        };
        let address_of = |id| {
            let is_own = |to: &Endpoint| {
                to.destination()
                    .is_some_and(|to| self.is_sent_to((id, &mask), to))
            };
            addresses.iter().position(is_own).ok_or_else(|| {
                Error::invalid(format!(
                    "the source {} is not among the addresses {addresses}; correct --sources",
                    self.source_name(id, &mask)
                ))
            })
        };
        let own_addresses = ends.map(|_| ids.iter().map(address_of).collect());
        let numbers = ids.iter().map(|id| self.numbers_of(id, &mask));
        Ok((numbers.collect(), own_addresses.transpose()?))
    }
}

/// Each source with each address that it sends to, where frames go to the addresses in turn.
fn flows_in_turn(sources: usize, addresses: usize) -> Vec<(usize, usize)> {
    let divides_both = |n: &usize| sources.is_multiple_of(*n) && addresses.is_multiple_of(*n);
    let step = (1..=addresses).rfind(divides_both).unwrap_or(1);
    let of = |source: usize| {
        (source % step..addresses)
            .step_by(step)
            .map(move |to| (source, to))
    };
    (0..sources).flat_map(of).collect()
}

/// Keeps each second's highest frame number.
fn note_frame(highest: &mut BTreeMap<u64, u64>, (second, frame): (u64, u64)) {
    let most = highest.entry(second).or_default();
    *most = frame.max(*most);
}

/// By the seconds that have ended.
fn frame_rate(highest: &BTreeMap<u64, u64>) -> Option<u64> {
    highest.values().rev().skip(1).max().map(|frame| frame + 1)
}
