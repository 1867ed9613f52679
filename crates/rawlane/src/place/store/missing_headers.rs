//! Headers for lost frames, in a format whose files keep their headers: a neighbour's, with the
//! right time, marked invalid.

use serde::{Deserialize, Serialize};

use crate::format::{Format, Layout, Stamper};
use crate::place::key::Rate;

pub(crate) const MAX_HEADER_LEN: usize = 64;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "(u64, Vec<u8>)", into = "(u64, Vec<u8>)")]
struct Model {
    bytes: [u8; MAX_HEADER_LEN],
    len: usize,
    key: u64,
}

impl Model {
    fn new(key: u64, header: &[u8]) -> Self {
        let (mut bytes, len) = ([0; MAX_HEADER_LEN], header.len());
        bytes[..len].copy_from_slice(header);
        Self { bytes, len, key }
    }
}

impl From<Model> for (u64, Vec<u8>) {
    fn from(model: Model) -> Self {
        (model.key, model.bytes[..model.len].into())
    }
}

impl TryFrom<(u64, Vec<u8>)> for Model {
    type Error = &'static str;

    fn try_from((key, header): (u64, Vec<u8>)) -> Result<Self, Self::Error> {
        let fits = header.len() <= MAX_HEADER_LEN;
        fits.then(|| Self::new(key, &header)).ok_or("too long")
    }
}

/// A consumer of shared blocks is told the format's name.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Stamping(Format, &'static Stamper);

impl From<Stamping> for String {
    fn from(stamping: Stamping) -> Self {
        stamping.0.name().into()
    }
}

impl TryFrom<String> for Stamping {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let stamping = |format: Format| {
            Some(Self(
                format,
                Layout::preset(format).protocol().stamper.as_ref()?,
            ))
        };
        name.parse().ok().and_then(stamping).ok_or(name)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct MissingHeaders {
    stamping: Stamping,
    pub(super) rate: Rate,
    /// How many threads take turns at one source's keys. Without turns, a key is a time.
    turns: Option<u64>,
    /// The latest header of each source and turn.
    models: Vec<Option<Model>>,
    latest: Option<Model>,
}

impl MissingHeaders {
    pub(in crate::place) fn suits(layout: &Layout) -> bool {
        layout.protocol().stamper.is_some()
            && layout.keeps_headers
            && layout.has_own_key()
            && layout.has_own_header()
    }

    pub(in crate::place) fn new(
        (format, stamper): (Format, &'static Stamper),
        rate: Rate,
        sources: usize,
        turns: Option<usize>,
    ) -> Self {
        let turns = turns.map(|turns| turns.clamp(1, 1024));
        Self {
            stamping: Stamping(format, stamper),
            rate,
            turns: turns.map(|turns| turns as u64),
            models: vec![None; sources * turns.unwrap_or(1)],
            latest: None,
        }
    }

    fn index(&self, key: u64, source: usize) -> usize {
        let turns = self.turns.unwrap_or(1);
        source * turns as usize + (key % turns) as usize
    }

    /// Takes a model from the first packets, which have their keys yet only where threads take turns.
    pub(in crate::place) fn learn(&mut self, key: u64, source: usize, header: &[u8]) {
        let index = self.index(key, source);
        self.models[index].get_or_insert(Model::new(key, header));
    }

    /// Gives the sources that have not been heard a model that `adapt` makes theirs.
    pub(in crate::place) fn complete(&mut self, header: &[u8], adapt: impl Fn(usize, &mut [u8])) {
        let unheard = self.models.iter_mut().enumerate();
        for (source, model) in unheard.filter(|(_, model)| model.is_none() && self.turns.is_none())
        {
            let model = model.insert(Model::new(0, header));
            adapt(source, &mut model.bytes[..model.len]);
        }
    }

    /// Whether every packet of a run has to be noted, and not just the last.
    pub(in crate::place) fn needs_each(&self) -> bool {
        self.turns.is_some()
    }

    #[inline]
    pub(in crate::place) fn note(&mut self, key: u64, source: usize, header: &[u8]) {
        let (second, frame) = (self.stamping.1.time)(header);
        self.rate.note(second, frame);
        self.latest = Some(Model::new(key, header));
        let index = self.index(key, source);
        self.models[index] = self.latest;
    }

    /// Writes the header for a frame that was lost, and gives its length.
    pub(crate) fn write(&self, key: u64, source: usize, out: &mut [u8; MAX_HEADER_LEN]) -> usize {
        let Some(model) = self.models[self.index(key, source)].or(self.latest) else {
            return 0;
        };
        let known = self
            .latest
            .filter(|_| self.turns.is_none())
            .unwrap_or(model);
        let (second, frame) = (self.stamping.1.time)(&known.bytes);
        let frames_on = key.wrapping_sub(known.key) as i64 / self.turns.unwrap_or(1) as i64;
        let frame = i128::from(frame) + i128::from(frames_on);
        let span = i128::from(self.rate.span());
        let second = second.wrapping_add(frame.div_euclid(span) as u64);
        *out = model.bytes;
        (self.stamping.1.invalidate)(out, (second, frame.rem_euclid(span) as u64));
        model.len
    }
}
