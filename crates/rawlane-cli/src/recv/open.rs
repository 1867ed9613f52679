//! From the command line to a receiver.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args as _, Command, FromArgMatches};
use rawlane::{Endpoints, Format, Receiver, ReceiverBuilder};

use super::Args;
use crate::signals::Stop;
use crate::status::usage;
use crate::terminal::{Progress, announce_backend};
use crate::{files, output};

/// The receiver that `recv` would use with these options.
pub fn builder_for(options: &[String]) -> Result<ReceiverBuilder> {
    let words = ["recv", "-", "-o", "-"]
        .into_iter()
        .chain(options.iter().map(String::as_str));
    let matches = Args::augment_args(Command::new("recv")).try_get_matches_from(words)?;
    Args::from_arg_matches(&matches)?.builder()
}

impl Args {
    /// Makes one source of several, and takes what the options leave open from an SDP file, and
    /// from an output that is a ring.
    pub fn describe(&mut self) -> Result<()> {
        self.find_ring()?;
        let sources = [std::slice::from_ref(&self.source), &self.more_addresses[..]].concat();
        self.source = rawlane_options::joined(&sources)?;
        for note in self.receive.describe(&self.source)? {
            say!("warning: {note}");
        }
        let ending = self
            .output
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase();
        self.receive.layout.suit_file(&ending.to_string_lossy());
        Ok(())
    }

    /// The addresses, if the source is live.
    pub(super) fn endpoints(&self) -> Result<Option<Endpoints>> {
        Ok(self.receive.endpoints(&self.source)?)
    }

    /// Frames can be recorded without knowing their layout, and so need no `--unkeyed`.
    pub(super) fn is_unkeyed(&self) -> bool {
        self.receive.unkeyed || output::is_pcapng(&self.output) && self.receive.layout.is_empty()
    }

    /// One for each array.
    pub(super) fn outputs(&self) -> Vec<PathBuf> {
        files::of_arrays(&self.output, self.receive.layout.pattern())
    }

    /// Refuses options that the kind of output has no use for, or cannot do without.
    pub(super) fn check_output(&self) -> Result<()> {
        let (layout, stated) = (&self.receive.layout, &self.sigmf);
        let has_context =
            layout.preset().is_some_and(Format::has_context) || self.attached_name()?.is_some();
        let states_any =
            stated.datatype.is_some() || stated.sample_rate.or(stated.frequency).is_some();
        let has_arrays = layout.pattern().is_some_and(|pattern| pattern.arrays() > 1);
        let is_written = self.output != Path::new("/dev/null");
        Err(usage(match output::is_sigmf(&self.output) {
            _ if has_arrays && is_written && files::is_stream(&self.output) => {
                "each array of --pattern needs a regular file; give --output a name such as rec.bin, which stands for rec.0.bin, rec.1.bin and so on"
            }
            false if layout.pattern().is_some() && output::is_pcapng(&self.output) => {
                "a capture gets whole frames as they come; leave out --pattern"
            }
            true if has_arrays => {
                "a SigMF file has one array; give a --pattern that has only array 0, or --output a name such as rec.bin"
            }
            true if layout.keeps_headers() => {
                "a SigMF file has only samples; leave out --keep-headers"
            }
            true if !has_context && stated.datatype.is_none() => {
                "this stream does not say what its samples are; give --datatype, as in ci16_le, and --sample-rate"
            }
            false if states_any => {
                "--datatype, --sample-rate and --frequency are for SigMF; end the output's name with .sigmf-data"
            }
            false if output::is_pcapng(&self.output) && self.receive.has_start() => {
                "a capture gets each frame as it comes, before its place is known; leave out --start-key and --start-at"
            }
            _ => return Ok(()),
        }))
    }

    pub(super) fn builder(&self) -> Result<ReceiverBuilder> {
        if let Some(note) = self.receive.layout.receiving_note() {
            say!("{note}");
        }
        // Shared blocks have their layout already, and their builder is never started.
        let builder = match self.is_unkeyed() || self.attached_name()?.is_some() {
            true => self.receive.unkeyed_builder()?,
            false => self.receive.builder()?,
        };
        let needs_times = self.plot.is_some()
            || self.gaps.is_some()
            || self.files.needs_times()
            || output::is_sigmf(&self.output);
        Ok(builder.timestamps(needs_times))
    }

    pub(super) fn open(&self, builder: ReceiverBuilder, stop: &Stop) -> Result<Receiver> {
        if let Some(name) = self.attached_name()? {
            let receiver = Receiver::attach_until(name, stop.handle())?;
            say!("attached to shm://{name}");
            return Ok(receiver);
        }
        if let (None, Some(warning)) = (self.endpoints()?, self.receive.capture_warning()) {
            say!("warning: {warning}");
        }
        Ok(self.receive.open(builder, &self.source, stop.handle())?)
    }

    pub(super) fn announce(&self, receiver: &mut Receiver, endpoints: &Endpoints) {
        let backend = receiver.report().backend.to_string();
        announce_backend(&backend, receiver.backend_reason());
        if let Some(mode) = receiver.report().xdp_mode {
            say!("XDP runs in {mode} mode");
        }
        Progress::new().warn(&receiver.report().warnings);
        let interface = receiver.interface().unwrap_or_default();
        let legs = self.receive.backups().iter();
        let backup =
            String::from_iter(legs.map(|leg| format!(" and its backup {}", leg.display())));
        say!("listening on {endpoints} ({interface}, {backend}){backup}");
    }
}
