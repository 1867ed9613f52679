//! An interface that has been opened with a back end.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use super::auto::{Choice, Job, Requirements, choose};
use super::send::Registry;
use crate::backend::capture::CaptureFile;
use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::{Cards, Context};
use crate::backend::verbs::tx;
use crate::backend::xdp;
use crate::error::{Error, Result};
use crate::host::{self, Interface};
use crate::queue::{Backend, Level, Link, SendSpec};

/// What receivers and senders are made on. Clones share it.
#[derive(Clone)]
pub(crate) struct Adapter {
    link: Link,
    pub registry: Arc<Registry>,
    card: Option<Arc<Context>>,
    /// What is written in place of sending.
    pub file: Option<CaptureFile>,
    /// Where `auto` picked the back end.
    pub reason: Option<Arc<str>>,
}

impl Deref for Adapter {
    type Target = Link;

    #[inline]
    fn deref(&self) -> &Link {
        &self.link
    }
}

impl Adapter {
    pub(crate) fn open(interface: &str, backend: Backend) -> Result<Self> {
        let find = || host::interface(interface);
        let interfaces = (backend == Backend::Auto).then(find).transpose()?;
        let requirements = Requirements {
            backend,
            job: Job::Any,
            interfaces: Some(interfaces.as_slice()),
            needs_card: false,
        };
        let Choice { opened, reason, .. } = choose(requirements, |attempt| {
            let device = Self::on(attempt, find)?;
            if backend == Backend::Auto {
                device.check_privileges()?;
            }
            let backend = device.backend;
            Ok((device, backend))
        })?;
        let reason = reason.map(Into::into);
        Ok(Self { reason, ..opened })
    }

    /// The one on which packets for `address` arrive.
    pub(crate) fn receiving(
        address: IpAddr,
        named: Option<&str>,
        backend: Backend,
    ) -> Result<Self> {
        Self::on(backend, || match (backend, named) {
            (Backend::Socket, None) if address.is_unspecified() => Ok(Interface::any()),
            _ => host::receiving_interface(address, named),
        })
    }

    /// Here [`Backend::Auto`] stands for the card's best.
    pub(crate) fn on(backend: Backend, find: impl FnOnce() -> Result<Interface>) -> Result<Self> {
        let (interface, backend, card) = match backend {
            Backend::Socket => (find()?, backend, None),
            Backend::Xdp => {
                let interface = find()?;
                xdp::check_sending(&host::interface(interface.port_name())?)?;
                (interface, backend, None)
            }
            Backend::Auto | Backend::Mlx5 | Backend::Verbs => {
                // The cards first: where there is none, that is the thing to say.
                let (cards, interface) = (Cards::list(backend)?, find()?);
                let context = cards.open(interface.port_name())?;
                let backend = context.mlx5.map_or(Backend::Verbs, |_| Backend::Mlx5);
                (interface, backend, Some(context))
            }
        };
        Ok(Self {
            link: Link::new(interface, backend),
            registry: Arc::default(),
            card,
            file: None,
            reason: None,
        })
    }

    /// A made-up interface whose frames go to `file`. They are built as for XDP: whole, by the CPU.
    pub(crate) fn of_file(file: &CaptureFile) -> Self {
        Self {
            link: Link::new(Interface::made_up(), Backend::Xdp),
            registry: Arc::default(),
            card: None,
            file: Some(file.clone()),
            reason: None,
        }
    }

    /// Where `auto` picked sockets, a queue for frames is XDP's all the same.
    pub(crate) fn use_for_frames(&mut self) {
        if self.backend == Backend::Socket {
            self.link.backend = Backend::Xdp;
        }
    }

    /// As a report has it.
    pub(crate) fn backend_name(&self) -> &'static str {
        (self.file.as_ref()).map_or(self.backend.name(), |_| "capture")
    }

    /// Opening takes fewer privileges than receiving does.
    fn check_privileges(&self) -> Result<()> {
        let spec = SendSpec {
            depth: 1,
            pieces: 1,
            ..SendSpec::default()
        };
        match &self.card {
            Some(context) => tx::open(context, spec).map(drop),
            None => Ok(()),
        }
    }

    pub(crate) fn card(&self) -> Option<Card> {
        self.card.as_ref().map(|context| Card {
            context: Arc::clone(context),
            link: self.link.clone(),
        })
    }

    pub(crate) fn card_for_device_memory(&self) -> Result<Card> {
        self.card().ok_or_else(|| {
            Error::invalid(format!(
                "the {} back end cannot reach device memory; use --backend mlx5 or verbs on a card, \
                 or pinned host memory",
                self.backend.name()
            ))
        })
    }

    pub(crate) fn is_link_up(&self) -> bool {
        let Some(context) = &self.card else {
            return self.interface.is_link_up();
        };
        context.read_events();
        context.is_link_up() && context.check_present().is_ok()
    }

    /// Since it was opened.
    pub(crate) fn host_drops(&self) -> Option<u64> {
        (self.card.as_ref()).map_or_else(|| self.drops.total(), |context| context.drops())
    }

    /// Whether a card can fill in the checksums of frames.
    pub(crate) fn computes_checksums(&self) -> bool {
        (self.card.as_ref()).is_some_and(|context| context.abilities.offloads_checksums)
    }

    /// Whether a level goes through XDP, on a device that is not a card.
    pub(crate) fn uses_xdp(&self, level: Level) -> Result<bool> {
        match (level, self.backend, &self.reason) {
            (Level::Frames, Backend::Socket, None) => Err(Error::invalid(
                "a socket has no frames, only datagrams; use --backend xdp or --backend auto, or a \
                 stream at an eth:// address",
            )),
            _ => Ok(level == Level::Frames || self.backend == Backend::Xdp),
        }
    }
}
