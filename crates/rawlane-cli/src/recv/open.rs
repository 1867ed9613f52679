//! From the command line to a receiver.

use anyhow::Result;
use clap::{Args as _, Command, FromArgMatches};
use rawlane::{Endpoint, Receiver, ReceiverBuilder};

use super::Args;
use crate::output;
use crate::signals::Stop;
use crate::terminal::{Progress, announce_backend};

/// The receiver that `recv` would use with these options.
pub fn builder_for(options: &[String]) -> Result<ReceiverBuilder> {
    let words = ["recv", "-", "-o", "-"]
        .into_iter()
        .chain(options.iter().map(String::as_str));
    let matches = Args::augment_args(Command::new("recv")).try_get_matches_from(words)?;
    Args::from_arg_matches(&matches)?.builder()
}

impl Args {
    /// The address, if the source is live.
    pub(super) fn endpoint(&self) -> Result<Option<Endpoint>> {
        Ok(self.receive.endpoint(&self.source)?)
    }

    /// Frames can be recorded without knowing their layout, and so need no `--unkeyed`.
    pub(super) fn is_unkeyed(&self) -> bool {
        self.receive.unkeyed || output::is_pcapng(&self.output) && self.receive.layout.is_empty()
    }

    pub(super) fn builder(&self) -> Result<ReceiverBuilder> {
        if let Some(note) = self.receive.layout.receiving_note() {
            say!("{note}");
        }
        let builder = match self.is_unkeyed() {
            true => self.receive.unkeyed_builder()?,
            false => self.receive.builder()?,
        };
        let needs_times =
            self.plot.is_some() || self.gaps.is_some() || self.files.rotate_time.is_some();
        Ok(builder.timestamps(needs_times))
    }

    pub(super) fn open(&self, builder: ReceiverBuilder, stop: &Stop) -> Result<Receiver> {
        if let (None, Some(warning)) = (self.endpoint()?, self.receive.capture_warning()) {
            say!("warning: {warning}");
        }
        Ok(self.receive.open(builder, &self.source, &stop.flag())?)
    }

    pub(super) fn announce(&self, receiver: &mut Receiver, endpoint: Endpoint) {
        let backend = receiver.report().backend.to_string();
        announce_backend(&backend, receiver.backend_reason());
        if let Some(mode) = receiver.report().xdp_mode {
            say!("XDP runs in {mode} mode");
        }
        Progress::new().warn(&receiver.report().warnings);
        let interface = receiver.interface().unwrap_or_default();
        let backup = (self.receive.backup()).map_or(String::new(), |leg| {
            format!(" and its backup {}", leg.display())
        });
        say!("listening on {endpoint} ({interface}, {backend}){backup}");
    }
}
