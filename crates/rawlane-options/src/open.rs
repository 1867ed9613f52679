//! From the options to a receiver.

use std::path::{Path, PathBuf};

use rawlane::{
    Capture, Cores, Endpoints, Error, Fill, Receiver, ReceiverBuilder, Result, StopHandle,
};

use crate::receive::CoreChoice;
use crate::{Description, Limits, Optional, ReceiveArgs, as_file, attached_name, is_dash, values};

impl ReceiveArgs {
    /// If the source is an SDP file, takes from it what the options leave open, and gives what to
    /// tell a person. Call it before the others.
    pub fn describe(&mut self, source: &Path) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        if let Some(description) = Description::of(source, self.media.as_deref())? {
            let mut legs = description.legs.iter().map(|leg| leg.to_string().into());
            self.described = legs.next();
            self.unkeyed |= description.is_unkeyed && !self.layout.has_key();
            let format = description.format.filter(|_| !self.unkeyed);
            self.layout.describe(format, description.sender);
            if self.backup.backup.is_empty() && !self.unkeyed {
                self.backup.backup = legs.by_ref().collect();
            }
            let unused: Vec<_> = legs.collect();
            notes = description.notes;
            notes.extend(
                unused
                    .iter()
                    .map(|leg| format!("the SDP file's leg {leg:?} is not used")),
            );
        }
        if !self.backup.backup_interface.is_empty() && self.backup.backup.is_empty() {
            return Err(Error::invalid(
                "--backup-interface needs a second leg; give --backup too",
            ));
        }
        Ok(notes)
    }

    /// A builder for the layout that the options give. [`open`](Self::open) starts it.
    pub fn builder(&self) -> Result<ReceiverBuilder> {
        if self.unkeyed {
            return self.unkeyed_builder();
        }
        Ok(self.adjust(Receiver::builder(self.layout.for_receiving()?)))
    }

    /// Likewise for packets that are taken as they come, whatever their layout.
    pub fn unkeyed_builder(&self) -> Result<ReceiverBuilder> {
        let builder = Receiver::builder(self.layout.without_key()?);
        Ok(self.adjust(match self.layout.pattern() {
            Some(_) => builder,
            None => builder.fill(Fill::Skip),
        }))
    }

    /// Listens on an address, or starts reading a capture.
    pub fn open(
        &self,
        builder: ReceiverBuilder,
        source: &Path,
        stop: &StopHandle,
    ) -> Result<Receiver> {
        let builder = builder.stop_on(stop);
        let builder = match self.ring.ring()? {
            Some(ring) => builder.dada(ring)?,
            None => builder,
        };
        let builder = match &self.share {
            Some(name) => builder.share(name)?,
            None => builder,
        };
        match self.endpoints(source)? {
            Some(endpoints) => self.listen(builder, endpoints),
            None => self.read(builder, source, stop),
        }
    }

    /// The addresses, if the source is live.
    pub fn endpoints(&self, source: &Path) -> Result<Option<Endpoints>> {
        let source = self.described.as_deref().unwrap_or(source);
        if as_file(source).is_some() || attached_name(source, false)?.is_some() {
            return Ok(None);
        }
        let endpoints = source.to_string_lossy().parse()?;
        if self.dst.is_some() || !self.backup.backup_dst.is_empty() {
            return Err(Error::invalid(
                "--dst chooses a stream of a capture; leave it out for udp:// and eth://",
            ));
        }
        Ok(Some(endpoints))
    }

    /// Acts on `--cores` for a receiver with threads of its own. Otherwise it gives the cores, and it
    /// is for the caller to pin the thread that receives.
    pub fn cores(&self, receiver: &Receiver) -> Result<Option<Cores>> {
        let cores = match (&self.tuning.cores, receiver.interface()) {
            (None, _) => return Ok(None),
            (Some(CoreChoice::These(cores)), _) => cores.clone(),
            (Some(CoreChoice::NearTheCard), Some(interface)) => Cores::near(interface)?,
            (Some(CoreChoice::NearTheCard), None) => {
                return Err(Error::invalid(
                    "--cores near needs a live stream on one interface; list the cores instead",
                ));
            }
        };
        Ok((!receiver.pin_threads(&cores)).then_some(cores))
    }

    pub fn backups(&self) -> &[PathBuf] {
        &self.backup.backup
    }

    pub fn shared_as(&self) -> Option<&str> {
        self.share.as_deref()
    }

    pub fn limits(&self) -> Limits {
        Limits {
            duration: self.stopping.host_duration(),
            idle_timeout: self.stopping.idle_timeout,
        }
    }

    pub fn has_start(&self) -> bool {
        self.stopping.start_key.is_some() || self.stopping.start_at.is_some()
    }

    pub fn has_stop(&self) -> bool {
        self.stopping.stop_key.is_some() || self.stopping.stop_time().is_some()
    }

    pub fn memory(&self) -> Option<usize> {
        self.tuning.memory
    }

    /// What to tell a person who reads a capture with these options.
    pub fn capture_warning(&self) -> Option<&'static str> {
        let is_tuned =
            self.tuning.ring.or(self.tuning.threads).is_some() || self.tuning.rq.is_some();
        (!self.network.is_empty() || is_tuned || !self.backup.backup_interface.is_empty())
            .then_some("options for the network or the card have no effect on a capture")
    }

    fn adjust(&self, builder: ReceiverBuilder) -> ReceiverBuilder {
        builder
            .optional(self.loss.fill, ReceiverBuilder::fill)
            .optional(self.loss.window, ReceiverBuilder::window)
            .optional(self.loss.max_fill, ReceiverBuilder::max_fill)
            .optional(self.stopping.packets, ReceiverBuilder::packets)
            .optional(self.stopping.start_key, ReceiverBuilder::start_key)
            .optional(self.stopping.start_at, ReceiverBuilder::start_at)
            .optional(self.stopping.stop_key, ReceiverBuilder::stop_key)
            .optional(self.stopping.stop_time(), ReceiverBuilder::stop_at)
            .optional(self.stopping.host_duration(), ReceiverBuilder::duration)
            .optional(self.stopping.idle_timeout, ReceiverBuilder::idle_timeout)
            .optional(self.tuning.latency, ReceiverBuilder::latency)
            .busy_poll(self.tuning.busy_poll)
            .optional(self.tuning.flush_after, ReceiverBuilder::flush_after)
            .optional(self.tuning.memory, ReceiverBuilder::memory)
            .optional(self.tuning.block_packets, ReceiverBuilder::block_packets)
    }

    fn listen(&self, builder: ReceiverBuilder, endpoints: Endpoints) -> Result<Receiver> {
        let builder = self.with_live_backups(builder, &endpoints)?;
        (self.socket.apply(builder))
            .backend(self.network.backend())
            .optional(
                self.network.interface.as_deref(),
                ReceiverBuilder::interface,
            )
            .optional(self.tuning.threads, ReceiverBuilder::threads)
            .optional(self.tuning.ring, ReceiverBuilder::ring)
            .optional(self.network.vlan, ReceiverBuilder::vlan)
            .optional(self.tuning.queue(), ReceiverBuilder::queue)
            .optional(self.tuning.key_setup(), ReceiverBuilder::key_setup)
            .listen_to(endpoints)
    }

    fn with_live_backups(
        &self,
        mut builder: ReceiverBuilder,
        main: &Endpoints,
    ) -> Result<ReceiverBuilder> {
        let (legs, interfaces) = (self.backups(), &self.backup.backup_interface);
        for (leg, interface) in legs
            .iter()
            .zip(each(interfaces, legs.len(), "--backup-interface")?)
        {
            if as_file(leg).is_some() {
                return Err(Error::invalid(
                    "a live stream's backup is live too; write --backup udp://ADDR:PORT",
                ));
            }
            let text = leg.to_string_lossy();
            let leg = values::destinations(&text).or_else(|_| text.parse())?;
            if leg.iter().any(|address| main.contains(address))
                && (interface.is_none() || interface == self.network.interface.as_ref())
            {
                return Err(Error::invalid(
                    "--backup is the stream itself; give the other leg's address, or its --backup-interface",
                ));
            }
            builder = builder.backup_to(leg, interface.map(String::as_str));
        }
        Ok(builder)
    }

    fn read(&self, builder: ReceiverBuilder, source: &Path, stop: &StopHandle) -> Result<Receiver> {
        let limits = self.limits();
        let legs = self.backups().iter().map(PathBuf::as_path);
        if legs
            .clone()
            .chain([source])
            .filter(|leg| is_dash(leg))
            .count()
            > 1
        {
            return Err(Error::invalid(
                "only one leg can be standard input; name a file for the other",
            ));
        }
        let files = legs.clone().filter_map(as_file).count();
        let mut streams = each(&self.backup.backup_dst, files, "--backup-dst")?;
        let capture = self.capture.open(source, stop, limits)?;
        let mut capture = capture.optional(self.dst.clone(), Capture::destinations);
        for leg in legs {
            if as_file(leg).is_some() {
                let (other, stream) = (self.capture.open(leg, stop, limits)?, streams.next());
                capture = capture
                    .backup(other.optional(stream.flatten().cloned(), Capture::destinations));
                continue;
            }
            let backup = values::destinations(&leg.to_string_lossy()).map_err(|fix| {
                Error::invalid(format!("--backup {leg:?} is no file or stream; {fix}"))
            })?;
            if (self.dst.iter().flatten()).any(|address| backup.contains(address)) {
                return Err(Error::invalid(
                    "--backup is the stream itself; give the other leg's address",
                ));
            }
            capture = capture.backup_destinations(backup);
        }
        builder.read(capture)
    }
}

/// An option's value for each of so many backups. One that is given once is for them all.
fn each<'a, T>(
    values: &'a [T],
    backups: usize,
    option: &str,
) -> Result<impl Iterator<Item = Option<&'a T>> + use<'a, T>> {
    if values.len() > 1 && values.len() != backups {
        return Err(Error::invalid(format!(
            "{option} is given {} times for {backups} backups; give it once, or once for each",
            values.len()
        )));
    }
    Ok((0..backups).map(|nth| values.get(nth).or(values.first())))
}
