//! From the command line to a receiver.

use anyhow::Result;
use clap::{Args as _, Command, FromArgMatches};
use rawlane::{Capture, Endpoint, Fill, Layout, Receiver, ReceiverBuilder};

use super::Args;
use crate::input::Limits;
use crate::options::Optional;
use crate::signals::Stop;
use crate::status::usage;
use crate::terminal::Progress;
use crate::{files, network, output, source, values};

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
        if source::as_file(&self.source).is_some() {
            return Ok(None);
        }
        let endpoint = self.source.to_string_lossy().parse()?;
        if self.dst.is_some() || self.backup.backup_dst.is_some() {
            return Err(usage(
                "--dst chooses a stream of a capture; leave it out for udp://",
            ));
        }
        Ok(Some(endpoint))
    }

    /// Frames can be recorded without knowing their layout.
    pub(super) fn is_unkeyed(&self) -> bool {
        output::is_pcapng(&self.output) && self.layout.is_empty()
    }

    pub(super) fn builder(&self) -> Result<ReceiverBuilder> {
        let builder = match self.is_unkeyed() {
            true => Receiver::builder(Layout::unkeyed()).fill(Fill::Skip),
            false => Receiver::builder(self.layout.for_receiving()?),
        };
        let needs_times =
            self.plot.is_some() || self.gaps.is_some() || self.files.rotate_time.is_some();
        Ok(builder
            .timestamps(needs_times)
            .optional(self.loss.fill, ReceiverBuilder::fill)
            .optional(self.loss.window, ReceiverBuilder::window)
            .optional(self.loss.max_fill, ReceiverBuilder::max_fill)
            .optional(self.stopping.packets, ReceiverBuilder::packets)
            .optional(self.stopping.duration, ReceiverBuilder::duration)
            .optional(self.stopping.idle_timeout, ReceiverBuilder::idle_timeout)
            .optional(self.tuning.flush_after, ReceiverBuilder::flush_after)
            .optional(self.tuning.memory, ReceiverBuilder::memory))
    }

    pub(super) fn listen(&self, builder: ReceiverBuilder, endpoint: Endpoint) -> Result<Receiver> {
        let interface = self.backup.backup_interface.as_deref();
        Ok((self.socket.apply(builder))
            .backend(self.network.backend())
            .optional(
                self.network.interface.as_deref(),
                ReceiverBuilder::interface,
            )
            .optional(self.tuning.ring, ReceiverBuilder::ring)
            .optional(self.network.vlan, ReceiverBuilder::vlan)
            .optional(self.tuning.queue(), ReceiverBuilder::queue)
            .optional(self.tuning.key_setup(), ReceiverBuilder::key_setup)
            .optional(self.live_backup(endpoint)?, |builder, backup| {
                builder.backup(backup, interface)
            })
            .listen(endpoint)?)
    }

    pub(super) fn announce(receiver: &mut Receiver, endpoint: Endpoint) {
        let backend = receiver.report().backend.to_string();
        network::announce(&backend, receiver.backend_reason());
        Progress::new().warn(&receiver.report().warnings);
        let interface = receiver.interface().unwrap_or_default();
        say!("listening on {endpoint} ({interface}, {backend})");
    }

    fn live_backup(&self, main: Endpoint) -> Result<Option<Endpoint>> {
        let Some(backup) = &self.backup.backup else {
            return Ok(None);
        };
        if source::as_file(backup).is_some() {
            return Err(usage(
                "a live stream's backup is live too; write --backup udp://ADDR:PORT",
            ));
        }
        let text = backup.to_string_lossy();
        let backup =
            values::destination(&text).map_or_else(|_| text.parse(), |to| Ok(to.into()))?;
        let other_interface = &self.backup.backup_interface;
        if backup == main
            && (other_interface.is_none() || *other_interface == self.network.interface)
        {
            return Err(usage(
                "--backup is the stream itself; give the other leg's address, or its --backup-interface",
            ));
        }
        Ok(Some(backup))
    }

    pub(super) fn read(&self, builder: ReceiverBuilder, stop: &Stop) -> Result<Receiver> {
        let is_tuned = self.tuning.ring.is_some() || self.tuning.rq.is_some();
        if !self.network.is_empty() || is_tuned || self.backup.backup_interface.is_some() {
            say!("warning: options for the network or the card have no effect on a capture");
        }
        let limits = Limits {
            duration: self.stopping.duration,
            idle_timeout: self.stopping.idle_timeout,
        };
        let backup = self.backup.backup.as_deref();
        if files::is_dash(&self.source) && backup.is_some_and(files::is_dash) {
            return Err(usage(
                "only one leg can be standard input; name a file for the other",
            ));
        }
        let capture = self.capture.open(&self.source, stop, limits)?;
        let capture = capture.optional(self.dst, Capture::destination);
        let capture = match backup {
            None => capture,
            Some(path) if source::as_file(path).is_some() => {
                let second = self.capture.open(path, stop, limits)?;
                capture.backup(second.optional(self.backup.backup_dst, Capture::destination))
            }
            Some(address) => {
                let backup = values::destination(&address.to_string_lossy()).map_err(|fix| {
                    usage(format!("--backup {address:?} is no file or stream; {fix}"))
                })?;
                if Some(backup) == self.dst {
                    return Err(usage(
                        "--backup is the stream itself; give the other leg's address",
                    ));
                }
                capture.backup_to(backup)
            }
        };
        Ok(builder.read(capture)?)
    }
}
