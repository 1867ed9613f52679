//! `NAME.sigmf-data`: each file of samples has a `NAME.sigmf-meta`, which a thread keeps current.

mod meta;
mod samples;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use rawlane::{Block, Context, Segment};
use rawlane_options::values::{self, Parsed};
use serde_json::Value;

use self::meta::{Meta, RECORDER};
pub(super) use self::samples::Conversion;
use self::samples::SampleType;
use super::file::Watch;
use super::payloads::stored_len;
use crate::files::{self, Reserved, Role, Roles};
use crate::threads::{Periodic, lock};

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// Finished files that wait for the stream's first context packet.
const MOST_WAITING: usize = 1024;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "For FILE.sigmf-data [default: as the stream's context packets say]")]
pub struct SigmfArgs {
    /// The samples' type in SigMF's words, as in ci8, ci16_be or cf32_le; ci12_be is packed, and is widened
    #[arg(long, value_name = "TYPE", value_parser = datatype)]
    pub datatype: Option<String>,

    /// Samples a second, as in 1.92M
    #[arg(long, value_name = "N", value_parser = hertz)]
    pub sample_rate: Option<f64>,

    /// The centre frequency in hertz, as in 1420.4M
    #[arg(long, value_name = "N", value_parser = hertz)]
    pub frequency: Option<f64>,
}

fn datatype(text: &str) -> Parsed<String> {
    let fix = "write c or r, then i8 or u8, or else i16, u16, i32, u32, f32 or f64 with _le or _be; packed integers are written as ci4 or ci12_be";
    let text = text.to_lowercase();
    SampleType::named(&text).map(|_| text).ok_or(fix.into())
}

fn hertz(text: &str) -> Parsed<f64> {
    let plain = text
        .parse()
        .ok()
        .filter(|value| (0.0..1e15).contains(value));
    plain.map_or_else(|| values::hertz(text).map(|value| value as f64), Ok)
}

pub fn is_sigmf(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "sigmf-data")
}

pub fn is_meta(file: impl Read) -> bool {
    let meta = serde_json::from_reader::<_, Value>(BufReader::new(file));
    meta.is_ok_and(|meta| meta["global"]["core:recorder"] == RECORDER)
}

fn meta_path(data: &Path) -> PathBuf {
    data.with_extension("sigmf-meta")
}

/// The file of samples gives way, and so must what describes it.
pub(super) fn remove_meta(data: &Path) -> io::Result<()> {
    let path = meta_path(data);
    match is_sigmf(data) && File::open(&path).is_ok_and(is_meta) {
        true => files::remove(&path),
        false => Ok(()),
    }
}

/// What holds for all of so many sources. SigMF has one frequency and one type for all channels.
pub(super) fn common(contexts: &[Context], sources: usize) -> Option<Context> {
    let mut common = contexts.first()?.clone();
    if contexts.len() < sources || contexts.iter().any(|one| one.frequency != common.frequency) {
        common.frequency = None;
    }
    if contexts
        .iter()
        .any(|one| one.sample_format != common.sample_format)
    {
        common.sample_format = Some("several types".into());
    }
    Some(common)
}

pub struct Sigmf {
    stated: SigmfArgs,
    is_forced: bool,
    watch: Arc<Watch>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those that are not final on the disk. The last is the present file's.
    metas: VecDeque<Meta>,
    segment: Option<u64>,
    context: Option<Context>,
    /// Whether the next samples do not follow the last.
    is_broken: bool,
    failure: Option<anyhow::Error>,
}

impl Sigmf {
    /// `first` is the first file of samples.
    pub(super) fn open(
        first: &Path,
        stated: &SigmfArgs,
        watch: Arc<Watch>,
        roles: &Roles,
    ) -> Result<Self> {
        roles.reserve(&meta_path(first), Role::Meta)?;
        Ok(Self {
            stated: stated.clone(),
            is_forced: roles.is_forced(),
            watch,
            state: Mutex::default(),
        })
    }

    pub(super) fn start(self: &Arc<Self>) -> Result<Periodic> {
        let this = Arc::clone(self);
        Periodic::start("sigmf", RENEW_EVERY, move || this.write_all(false))
    }

    /// Whether only a context packet can tell what the samples are.
    pub(super) fn needs_context(&self) -> bool {
        self.stated.datatype.is_none()
    }

    /// The samples' type, unless they can be written as they came.
    pub(super) fn type_to_convert(
        &self,
        context: Option<&Context>,
        sources: usize,
    ) -> Option<SampleType> {
        let told = context.and_then(|context| context.sample_format.as_ref());
        SampleType::named(self.stated.datatype.as_ref().or(told)?)
            .filter(|sample| sample.needs_conversion(sources))
    }

    /// A file has one rate and one type of sample.
    pub(super) fn needs_next_file(&self, context: Option<&Context>) -> bool {
        (lock(&self.state).context.as_ref().zip(context)).is_some_and(|(old, new)| {
            (old.sample_rate, &old.sample_format) != (new.sample_rate, &new.sample_format)
        })
    }

    /// These slots are written next, at this offset of the file with this index.
    pub(super) fn note(
        &self,
        (block, context): (&Block, Option<&Context>),
        (slots, conversion): (Range<usize>, Option<&Conversion>),
        (file, mut offset): (usize, u64),
    ) {
        let mut state = lock(&self.state);
        state.learn(context);
        state.is_broken |= state.segment.replace(block.segment()) != Some(block.segment());
        state.is_broken |= block.follows_miss() && slots.start == 0;
        let State {
            metas, is_broken, ..
        } = &mut *state;
        if metas.back().is_none_or(|meta| meta.file != file) {
            metas.push_back(Meta::new(file, block.sources(), conversion.is_some()));
            *is_broken = true;
        }
        let (meta, mut first) = (metas.back_mut().expect("there is one now"), slots.start);
        // Channels share their samples' numbers, so a whole row is marked if one lacks a packet.
        let unit = conversion.map_or(1, |_| block.sources() * block.packets_per_frame());
        let kind = |slots: &[bool]| (slots.contains(&false), slots.contains(&true), slots.len());
        let kinds = Vec::from_iter(block.present()[slots].chunks(unit).map(kind));
        for run in kinds.chunk_by(|one, next| one == next) {
            let run = &block.present()[first..][..run.len() * run[0].2];
            let len = stored_len((block, None), first..first + run.len(), conversion);
            if len > 0 && std::mem::take(is_broken) {
                let arrival = || Some(block.timestamps()?[first]).filter(|&time| time > 0);
                meta.begin_capture(offset, block.stream_time(first).or_else(arrival), context);
            }
            if let lost @ 1.. = run.iter().filter(|&&has| !has).count() {
                meta.add_gap(offset..offset + len, lost as u64);
                *is_broken |= len == 0;
            }
            (first, offset) = (first + run.len(), offset + len);
        }
    }

    /// Once all samples are written. The `last` segment's context may have come after them.
    pub(super) fn finish(&self, last: Option<&Segment>) -> Result<()> {
        let context = last.and_then(|last| common(&last.context, last.sources.len()));
        lock(&self.state).learn(context.as_ref());
        self.write_all(true);
        lock(&self.state).failure.take().map_or(Ok(()), Err)
    }

    fn write_all(&self, has_ended: bool) {
        let metas = lock(&self.state).metas.clone();
        for (index, meta) in metas.iter().enumerate() {
            let places = lock(&self.watch.places);
            // The last of the copies may lack what has been noted since.
            let has_next = index + 1 < metas.len() && places.has_begun(meta.file + 1);
            let is_final = has_ended || has_next;
            let data = places.path(meta.file).map(PathBuf::from);
            drop(places);
            let may_wait = !has_ended && metas.len() - index <= MOST_WAITING;
            if may_wait && meta.awaits_context(&self.stated) {
                continue;
            }
            let written = data.map_or(Ok(()), |data| self.write(meta, &data, is_final));
            let mut state = lock(&self.state);
            state
                .metas
                .retain(|other| !is_final || other.file != meta.file);
            if let (Err(error), None) = (written, &state.failure) {
                let warning = (!has_ended).then(|| format!("{error:#}"));
                state.failure = Some(error);
                drop(state);
                warning.inspect(|warning| say!("warning: {warning}"));
            }
        }
    }

    fn write(&self, meta: &Meta, data: &Path, is_final: bool) -> Result<()> {
        let (path, len) = (
            meta_path(data),
            data.metadata().map_or(0, |file| file.len()),
        );
        let write = || {
            let json = meta.json(len, &self.stated).map_err(|why| anyhow!(why))?;
            let mut file = Reserved::open(&path)?;
            if file.would_replace() && !self.is_forced && !Role::Meta.recognises(&path) {
                return Err(anyhow!("another file has that name; move it away"));
            }
            Ok(file.replace(format!("{json:#}\n").as_bytes(), is_final)?)
        };
        match len {
            0 => Ok(()),
            _ => write().with_context(|| {
                format!("{data:?} has the samples, but {path:?} cannot be written")
            }),
        }
    }
}

impl State {
    fn learn(&mut self, context: Option<&Context>) {
        if let Some(context) = context.filter(|&context| self.context.as_ref() != Some(context)) {
            self.metas.iter_mut().for_each(|meta| meta.learn(context));
            self.context = Some(context.clone());
        }
    }
}
