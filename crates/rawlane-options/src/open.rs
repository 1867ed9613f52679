//! From the options to a receiver.

use std::path::Path;

use rawlane::{Capture, Cores, Endpoint, Error, Fill, Receiver, ReceiverBuilder, Result};

use crate::receive::CoreChoice;
use crate::{Limits, Optional, ReceiveArgs, StopFlag, as_file, attached_name, is_dash, values};

impl ReceiveArgs {
    /// A builder for the layout that the options give. [`open`](Self::open) starts it.
    pub fn builder(&self) -> Result<ReceiverBuilder> {
        if self.unkeyed {
            return self.unkeyed_builder();
        }
        Ok(self.adjust(Receiver::builder(self.layout.for_receiving()?)))
    }

    /// Likewise for packets that are taken as they come, whatever their layout.
    pub fn unkeyed_builder(&self) -> Result<ReceiverBuilder> {
        Ok(self.adjust(Receiver::builder(self.layout.without_key()?).fill(Fill::Skip)))
    }

    /// Listens on an address, or starts reading a capture.
    pub fn open(
        &self,
        builder: ReceiverBuilder,
        source: &Path,
        stop: &StopFlag,
    ) -> Result<Receiver> {
        let builder = match &self.share {
            Some(name) => builder.share(name)?,
            None => builder,
        };
        match self.endpoint(source)? {
            Some(endpoint) => self.listen(builder, endpoint),
            None => self.read(builder, source, stop),
        }
    }

    /// The address, if the source is live.
    pub fn endpoint(&self, source: &Path) -> Result<Option<Endpoint>> {
        if as_file(source).is_some() {
            return Ok(None);
        }
        if attached_name(source, false)?.is_some() {
            return Err(Error::invalid(
                "shared blocks are for programs that use the library; to record them too, give -o \
                 to the `rawlane recv` that shares them",
            ));
        }
        let endpoint = source.to_string_lossy().parse()?;
        if self.dst.is_some() || self.backup.backup_dst.is_some() {
            return Err(Error::invalid(
                "--dst chooses a stream of a capture; leave it out for udp://",
            ));
        }
        Ok(Some(endpoint))
    }

    /// The cores that `--cores` asks for. It is for the caller to pin the thread that receives.
    pub fn cores(&self, receiver: &Receiver) -> Result<Option<Cores>> {
        match (&self.tuning.cores, receiver.interface()) {
            (None, _) => Ok(None),
            (Some(CoreChoice::These(cores)), _) => Ok(Some(cores.clone())),
            (Some(CoreChoice::NearTheCard), Some(interface)) => Ok(Some(Cores::near(interface)?)),
            (Some(CoreChoice::NearTheCard), None) => Err(Error::invalid(
                "--cores near needs a live stream on one interface; list the cores instead",
            )),
        }
    }

    pub fn backup(&self) -> Option<&Path> {
        self.backup.backup.as_deref()
    }

    pub fn shared_as(&self) -> Option<&str> {
        self.share.as_deref()
    }

    pub fn memory(&self) -> Option<usize> {
        self.tuning.memory
    }

    /// What to tell a person who reads a capture with these options.
    pub fn capture_warning(&self) -> Option<&'static str> {
        let is_tuned = self.tuning.ring.is_some() || self.tuning.rq.is_some();
        (!self.network.is_empty() || is_tuned || self.backup.backup_interface.is_some())
            .then_some("options for the network or the card have no effect on a capture")
    }

    fn adjust(&self, builder: ReceiverBuilder) -> ReceiverBuilder {
        builder
            .optional(self.loss.fill, ReceiverBuilder::fill)
            .optional(self.loss.window, ReceiverBuilder::window)
            .optional(self.loss.max_fill, ReceiverBuilder::max_fill)
            .optional(self.stopping.packets, ReceiverBuilder::packets)
            .optional(self.stopping.duration, ReceiverBuilder::duration)
            .optional(self.stopping.idle_timeout, ReceiverBuilder::idle_timeout)
            .optional(self.tuning.flush_after, ReceiverBuilder::flush_after)
            .optional(self.tuning.memory, ReceiverBuilder::memory)
            .optional(self.tuning.block_packets, ReceiverBuilder::block_packets)
    }

    fn listen(&self, builder: ReceiverBuilder, endpoint: Endpoint) -> Result<Receiver> {
        let interface = self.backup.backup_interface.as_deref();
        (self.socket.apply(builder))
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
            .listen(endpoint)
    }

    fn live_backup(&self, main: Endpoint) -> Result<Option<Endpoint>> {
        let Some(backup) = &self.backup.backup else {
            return Ok(None);
        };
        if as_file(backup).is_some() {
            return Err(Error::invalid(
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
            return Err(Error::invalid(
                "--backup is the stream itself; give the other leg's address, or its --backup-interface",
            ));
        }
        Ok(Some(backup))
    }

    fn read(&self, builder: ReceiverBuilder, source: &Path, stop: &StopFlag) -> Result<Receiver> {
        let limits = Limits {
            duration: self.stopping.duration,
            idle_timeout: self.stopping.idle_timeout,
        };
        let backup = self.backup();
        if is_dash(source) && backup.is_some_and(is_dash) {
            return Err(Error::invalid(
                "only one leg can be standard input; name a file for the other",
            ));
        }
        let capture = self.capture.open(source, stop, limits)?;
        let capture = capture.optional(self.dst, Capture::destination);
        let capture = match backup {
            None => capture,
            Some(path) if as_file(path).is_some() => {
                let second = self.capture.open(path, stop, limits)?;
                capture.backup(second.optional(self.backup.backup_dst, Capture::destination))
            }
            Some(address) => {
                let backup = values::destination(&address.to_string_lossy()).map_err(|fix| {
                    Error::invalid(format!("--backup {address:?} is no file or stream; {fix}"))
                })?;
                if Some(backup) == self.dst {
                    return Err(Error::invalid(
                        "--backup is the stream itself; give the other leg's address",
                    ));
                }
                capture.backup_to(backup)
            }
        };
        builder.read(capture)
    }
}
