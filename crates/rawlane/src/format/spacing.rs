//! How many bytes are missing between two packets, where their headers say where they belong.

use super::dialect::Dialect;

/// So many packets in a row have to agree on the bytes to a tick.
const AGREEING: u32 = 3;
/// No lost packet is believed to have been longer, unless the one before it was.
const JUMBO: u64 = 9216;

/// What a header says of its payload's place in the stream.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Places {
    /// A time of 32 bits, with the kind of payload above it. It may count samples of one size.
    Ticks(fn(&[u8]) -> Option<u64>),
    /// A time of 64 bits, which ticks once or more for each sample of so many bytes.
    Samples(fn(&[u8]) -> Option<u64>, u64),
    /// A spot in a picture of the dialect's raster, and whether the packet ends a field.
    Spots(fn(&[u8]) -> Option<(Spot, bool)>),
}

/// Where a piece of a line begins.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spot {
    pub field: usize,
    pub line: u16,
    /// In pixels.
    pub offset: u16,
    /// Its packet's timestamp.
    pub time: u32,
}

impl Spot {
    fn order(self) -> (usize, u16, u16) {
        (self.field, self.line, self.offset)
    }
}

/// How the lines of a video frame lie: field after field, each from its top.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Raster {
    pub line_len: u32,
    /// So many pixels take so many bytes.
    pub pixels: u16,
    pub bytes: u16,
    /// Each field's first line number and its lines, and how the numbers rise.
    pub first_lines: [u16; 2],
    pub lines: [u16; 2],
    pub line_step: u16,
    /// In a frame.
    pub packets: u32,
    /// Whether the sender marks just the packets that end a field.
    pub has_true_ends: bool,
    /// Whether a field's packets share a timestamp, as RFC 4175 demands.
    pub has_field_times: bool,
}

impl Raster {
    pub(super) fn field_end(&self, field: usize) -> u64 {
        let lines = self.lines[..=field].iter().map(|&lines| u64::from(lines));
        u64::from(self.line_len) * lines.sum::<u64>()
    }

    pub(super) fn frame_len(&self) -> u64 {
        self.field_end(1)
    }

    pub(super) fn start_in_line(&self, spot: Spot) -> u32 {
        u32::from(spot.offset) * u32::from(self.bytes) / u32::from(self.pixels)
    }

    /// Its offset into the frame, unless it lies outside.
    pub(super) fn place(&self, spot: Spot) -> Option<u64> {
        let row = spot.line.checked_sub(self.first_lines[spot.field])? / self.line_step;
        let (above, start) = (self.lines[0] * spot.field as u16, self.start_in_line(spot));
        let rows = u64::from(above) + u64::from(row);
        (row < self.lines[spot.field] && start < self.line_len)
            .then(|| rows * u64::from(self.line_len) + u64::from(start))
    }

    /// The bytes of the frame after a payload of `len` at this spot.
    pub(super) fn rest(&self, (spot, len): (Spot, u64)) -> Option<u64> {
        self.frame_len().checked_sub(self.place(spot)? + len)
    }

    /// Whether a payload of `len` at one spot ends where the `next` begins.
    fn leads_to(&self, (spot, len): (Spot, u64), next: Spot) -> bool {
        (self.place(spot)).is_some_and(|at| Some((at + len) % self.frame_len()) == self.place(next))
    }

    fn differ_in_time(&self, one: Spot, other: Spot) -> bool {
        self.has_field_times && one.time != other.time
    }

    pub(super) fn packets_in(&self, bytes: u64) -> f64 {
        bytes as f64 * f64::from(self.packets) / self.frame_len() as f64
    }

    /// The bytes of so many `lost` packets between the `last`, which is of this raster, and a spot of
    /// the `next`. Also tells by how many packets that is doubtful.
    fn gap(&self, last: (Spot, u64), (spot, next): (Spot, &Self), lost: u64) -> Option<(u64, f64)> {
        let (tail, head) = (self.rest(last)?, next.place(spot)?);
        let (bytes, packets) = match (tail + head).checked_sub(self.frame_len()) {
            Some(within) if self == next => (within, self.packets_in(within)),
            _ => (tail + head, self.packets_in(tail) + next.packets_in(head)),
        };
        // Whole frames do not show in the offsets.
        let frames = ((lost as f64 - packets) / f64::from(next.packets)).round() as u64;
        let whole = frames.saturating_mul(next.frame_len());
        let miss = (lost as f64 - packets - next.packets_in(whole)).abs();
        Some((
            whole.saturating_add(bytes),
            miss + frames.min(1) as f64 / 4.0,
        ))
    }
}

/// What a packet, and the one just before it, show of the picture's size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Showing {
    Nothing,
    SameLines,
    SamePicture,
    OtherPicture,
}

/// What lies between two packets of video whose numbers are consecutive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Nothing,
    /// So many bytes were never sent.
    Cut(u64),
    /// Either that, or the lines have a new length. The next line tells.
    Doubt,
    /// It has told that so many bytes were never sent at the doubt.
    CutAtDoubt(u64),
    /// The picture that ends here has another size than the segment's.
    OtherSize,
}

/// What a field's packets have shown of the length of its lines. Any field may bring a new one, which
/// must not be taken for a cut.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Lines {
    #[default]
    Unknown,
    Usual,
    /// So many bytes are missing if they are usual.
    Doubted(u64),
    Other,
}

/// Follows one source's packets in key order.
#[derive(Debug, Clone)]
pub(crate) struct Spacing {
    places: Places,
    /// Where there are pictures: the segment's.
    raster: Raster,
    /// That of a new size, whose first picture is still in this segment.
    next_raster: Option<Raster>,
    /// The last packet's time or spot, if its header has one, and its payload's length.
    last_time: Option<u64>,
    last_spot: Option<Spot>,
    last_len: u64,
    /// The last two packets of its picture that went on to another line, and so show the lines' length.
    last_turn: Option<((Spot, u64), Spot)>,
    /// If it ended a field: whether that was of another size than the segment's.
    has_ended_other: Option<bool>,
    lines: Lines,
    /// So many bytes take so many ticks, and how many packets in a row have had that.
    rate: (u64, u64),
    agreeing: u32,
}

impl Spacing {
    /// Only the last so many packets before a gap have to be noted.
    pub(crate) const TELLING: usize = AGREEING as usize + 1;

    pub(super) fn new(places: Places, dialect: &Dialect) -> Option<Self> {
        Some(Self {
            raster: match places {
                Places::Spots(_) => dialect.raster?,
                _ => Raster::default(),
            },
            next_raster: None,
            places,
            last_time: None,
            last_spot: None,
            last_len: 0,
            last_turn: None,
            has_ended_other: None,
            lines: Lines::Unknown,
            rate: (0, 1),
            agreeing: 0,
        })
    }

    fn time(&self, header: &[u8]) -> Option<u64> {
        match self.places {
            Places::Ticks(read) | Places::Samples(read, _) => read(header),
            Places::Spots(_) => None,
        }
    }

    fn spot(&self, header: &[u8]) -> Option<(Spot, bool)> {
        match self.places {
            Places::Spots(read) => read(header),
            _ => None,
        }
    }

    /// From the last packet to one of the same kind.
    fn ticks_to(&self, time: Option<u64>) -> Option<u64> {
        let (from, to) = self.last_time.zip(time)?;
        match self.places {
            Places::Samples(..) => to.checked_sub(from),
            _ => (from >> 32 == to >> 32).then(|| (to as u32).wrapping_sub(from as u32).into()),
        }
    }

    /// Whether the size of a gap after the last packet can be told.
    pub(crate) fn is_sure(&self) -> bool {
        self.has_pictures() || self.agreeing >= AGREEING
    }

    pub(crate) fn has_pictures(&self) -> bool {
        matches!(self.places, Places::Spots(_))
    }

    /// Whether there are pictures, and the sender marks their ends well enough to show another size.
    pub(crate) fn shows_size(&self) -> bool {
        self.raster.has_true_ends
    }

    /// Whether the packet ends a picture of another size than the segment's.
    pub(crate) fn ends_other_picture(&self, header: &[u8], len: u64) -> bool {
        let (raster, end) = (&self.raster, self.spot(header).filter(|&(_, ends)| ends));
        self.shows_size()
            && end.is_some_and(|(spot, _)| {
                raster.place(spot).map(|at| at + len) != Some(raster.field_end(spot.field))
            })
    }

    fn latest_raster(&self) -> &Raster {
        self.next_raster.as_ref().unwrap_or(&self.raster)
    }

    /// Whether so many packets that are `lost` before this one may have ended a field.
    pub(crate) fn may_lack_end(&self, header: &[u8], lost: u64) -> bool {
        let raster = self.latest_raster();
        let before = self.spot(header).and_then(|(spot, _)| {
            let field_start = spot.field as u64 * raster.field_end(0);
            Some(raster.packets_in(raster.place(spot)? - field_start))
        });
        // Packets differ in size.
        before.is_none_or(|packets| packets < 2.0 * lost as f64)
    }

    /// Each packet is given as its header and its payload's length.
    pub(crate) fn showing(&self, before: Option<(&[u8], u64)>, own: (&[u8], u64)) -> Showing {
        let raster = self.latest_raster();
        let Some((spot, ends)) = self.spot(own.0) else {
            return Showing::Nothing;
        };
        let Some(place) = raster.place(spot) else {
            return Showing::OtherPicture;
        };
        let before = before.and_then(|(header, len)| Some((self.spot(header)?.0, len)));
        let follows = before.is_none_or(|before| raster.leads_to(before, spot));
        match (follows, ends) {
            (true, true) if place + own.1 == raster.field_end(spot.field) => Showing::SamePicture,
            (false, _) | (_, true) => Showing::OtherPicture,
            _ if before.is_some_and(|(before, _)| before.line != spot.line) => Showing::SameLines,
            _ => Showing::Nothing,
        }
    }

    /// From now on, a packet may be of a picture like those of `other`.
    pub(crate) fn expect(&mut self, other: &Self) {
        self.next_raster = Some(other.raster);
    }

    /// Notes a packet, which `follows` the last one or else comes after others.
    pub(crate) fn note(&mut self, header: &[u8], len: u64, follows: bool) {
        let (time, last_len) = (self.time(header), self.last_len);
        if follows && self.last_time.is_some() {
            let is_pcm = |&ticks: &u64| match self.places {
                Places::Samples(..) => ticks > 0,
                _ => last_len.is_multiple_of(ticks),
            };
            let ticks = (self.ticks_to(time).filter(is_pcm)).filter(|_| last_len > 0);
            let product = |bytes, ticks| u128::from(bytes) * u128::from(ticks);
            self.agreeing = match ticks {
                None => 0,
                Some(ticks) if product(last_len, self.rate.1) == product(self.rate.0, ticks) => {
                    AGREEING.min(self.agreeing + 1)
                }
                _ => 1,
            };
            self.rate = ticks.map_or((0, 1), |ticks| (last_len, ticks));
        }
        let (spot, ends) = self.spot(header).unzip();
        match (std::mem::replace(&mut self.last_spot, spot), spot) {
            (Some(last), Some(spot)) if follows && spot.line == last.line => {}
            (Some(last), Some(spot)) if follows && spot.line > last.line => {
                self.last_turn = Some(((last, last_len), spot));
            }
            _ => self.last_turn = None,
        }
        self.has_ended_other = (ends == Some(true)).then(|| self.ends_other_picture(header, len));
        (self.last_time, self.last_len) = (time, len);
    }

    /// Judges a packet of video before it is noted. Only one that `follows` the last can show a cut.
    pub(crate) fn step_to(&mut self, header: &[u8], follows: bool) -> Step {
        let (lines, raster) = (std::mem::take(&mut self.lines), &self.raster);
        let last = self.last_spot.filter(|_| follows);
        let Some((last, (next, _))) = last.zip(self.spot(header)) else {
            return Step::Nothing;
        };
        let has_ended = self.shows_size() && self.has_ended_other.is_some();
        let is_next_frame = next.order() <= last.order()
            || next.field == last.field && (has_ended || raster.differ_in_time(last, next));
        let is_next_field = is_next_frame || next.field != last.field;
        // A raster of lines that are never divided knows no size of pixel.
        let head = (raster.place(next)).filter(|_| raster.bytes > 0 || next.offset == 0);
        let tail = raster.rest((last, self.last_len));
        let tail = tail.filter(|_| self.has_ended_other != Some(true));
        let missing = tail.and_then(|tail| match is_next_frame {
            true => Some(tail + head.unwrap_or(0)),
            false => (tail + head?).checked_sub(raster.frame_len()),
        });
        let is_turn = is_next_field || next.line != last.line;
        let (step, lines) = match (lines, missing) {
            (Lines::Other, _) | (_, None) | (Lines::Doubted(_), Some(1..)) => match is_next_field {
                true => (Step::OtherSize, Lines::Unknown),
                false => (Step::Nothing, Lines::Other),
            },
            (_, Some(0)) if !is_turn => (Step::Nothing, lines),
            (Lines::Doubted(bytes), _) => (Step::CutAtDoubt(bytes), Lines::Usual),
            (_, Some(0)) => (Step::Nothing, Lines::Usual),
            (Lines::Unknown, Some(bytes)) if !is_next_field => (Step::Doubt, Lines::Doubted(bytes)),
            (_, Some(bytes)) => (Step::Cut(bytes), Lines::Usual),
        };
        if !is_next_field {
            self.lines = lines;
        }
        step
    }

    /// About how many packets of the last one's field are to come, if they may be leapt over.
    pub(crate) fn room_to_leap(&self) -> usize {
        let may_leap = matches!(self.lines, Lines::Unknown | Lines::Usual);
        let room = self.last_spot.filter(|_| may_leap).and_then(|last| {
            let end = self.raster.field_end(last.field);
            let rest = end.checked_sub(self.raster.place(last)? + self.last_len)?;
            rest.checked_div(self.last_len)
        });
        room.unwrap_or(0) as usize
    }

    /// Whether a later packet starts so many `bytes` after the last one does, in the same field.
    /// Those between them then need no look.
    pub(crate) fn leap_to(&mut self, header: &[u8], bytes: u64) -> bool {
        let Some((last, (next, _))) = self.last_spot.zip(self.spot(header)) else {
            return false;
        };
        let raster = &self.raster;
        let is_straight = next.field == last.field
            && !raster.differ_in_time(last, next)
            && (raster.place(last)).is_some_and(|at| Some(at + bytes) == raster.place(next));
        if is_straight && next.line != last.line {
            self.lines = Lines::Usual;
        }
        is_straight
    }

    /// The bytes of so many `lost` packets before this one, which `may_be_new` in size.
    /// Where the headers cannot be right, it goes by the packets' usual size.
    pub(crate) fn gap_before(&self, header: &[u8], lost: u64, may_be_new: bool) -> u64 {
        let most = lost.saturating_mul(JUMBO.max(self.last_len));
        let stated = match self.places {
            Places::Ticks(_) => self.gap_in_samples(header, 1),
            Places::Samples(_, sample_len) => self.gap_in_samples(header, sample_len),
            Places::Spots(_) => self.gap_in_pictures(header, lost, may_be_new),
        };
        (stated.filter(|&bytes| bytes <= most)).unwrap_or_else(|| self.usual_len(lost))
    }

    fn gap_in_samples(&self, header: &[u8], sample_len: u64) -> Option<u64> {
        let ticks = u128::from(self.ticks_to(self.time(header))?);
        let bytes = u64::try_from(ticks * u128::from(self.rate.0) / u128::from(self.rate.1));
        let gap = bytes.ok()?.checked_sub(self.last_len)?;
        Some(gap.checked_add(sample_len / 2)? / sample_len * sample_len)
    }

    /// Where the size changes, the number of lost packets tells which size is on either side.
    fn gap_in_pictures(&self, header: &[u8], lost: u64, may_be_new: bool) -> Option<u64> {
        let (last, spot) = ((self.last_spot?, self.last_len), self.spot(header)?.0);
        let (old, new) = (&self.raster, self.next_raster.as_ref());
        let changed = (new.filter(|_| may_be_new).into_iter())
            .flat_map(|new| [(new, new, 0.0), (old, new, 0.0)]);
        let sizes = changed
            .chain([(old, old, 1.0)])
            .filter_map(|(before, after, doubt)| {
                let (bytes, miss) = before.gap(last, (spot, after), lost)?;
                Some((bytes, miss + doubt + 2.0 * f64::from(self.belies(before))))
            });
        let likeliest = sizes.min_by(|a, b| a.1.total_cmp(&b.1));
        likeliest.map(|(bytes, _)| bytes)
    }

    /// Whether the last packets show that their picture is not of this raster.
    fn belies(&self, raster: &Raster) -> bool {
        let is_other = *raster != self.raster;
        self.has_ended_other
            .is_some_and(|ended_other| ended_other != is_other)
            || (self.last_turn).is_some_and(|(from, to)| !raster.leads_to(from, to))
    }

    fn usual_len(&self, packets: u64) -> u64 {
        match self.has_pictures() {
            true => {
                packets.saturating_mul(self.raster.frame_len()) / u64::from(self.raster.packets)
            }
            false => packets.saturating_mul(self.last_len),
        }
    }

    fn raster_for(&self, is_new: bool) -> &Raster {
        (self.next_raster.as_ref().filter(|_| is_new)).unwrap_or(&self.raster)
    }

    /// The bytes of this packet's frame that come before it, where there are frames.
    pub(crate) fn head(&self, header: &[u8], is_new: bool) -> u64 {
        let place = |(spot, _)| self.raster_for(is_new).place(spot);
        self.spot(header).and_then(place).unwrap_or(0)
    }

    /// The bytes that end the output, if so many packets are `lost` after the last one.
    pub(crate) fn tail(&self, lost: u64, is_new: bool) -> u64 {
        let raster = self.raster_for(is_new && !self.belies(self.latest_raster()));
        // Nothing is left to fill of a picture that has ended at a size of its own.
        let is_over = self.has_ended_other == Some(true) && *raster == self.raster;
        let rest = |spot| raster.rest((spot, self.last_len));
        (self.last_spot.filter(|_| !is_over).and_then(rest)).unwrap_or_else(|| self.usual_len(lost))
    }

    /// The next packet has nothing to do with the last.
    pub(crate) fn forget_last(&mut self) {
        (self.last_time, self.last_spot, self.last_len) = (None, None, 0);
    }
}
