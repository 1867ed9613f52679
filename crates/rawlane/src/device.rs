//! An open network interface.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::backend::verbs::card::Card;
use crate::backend::verbs::objects::{Cards, Context};
use crate::backend::verbs::tx;
use crate::backend::xdp;
use crate::backend::xdp::XdpSupport;
use crate::error::{Error, Result};
use crate::host::{self, Interface};
use crate::io::auto::{Choice, Demand, Job, choose};
use crate::io::send::Registry;
use crate::memory::{CACHE_LINE, Memory, Pool, Region};
use crate::queue::{Backend, Drops, Level, SendSpec};
use crate::wire::Framing;

const VLAN_IDS: std::ops::RangeInclusive<u16> = 1..=4094;

/// A network interface, open for receivers and senders of frames and datagrams. Clones share it.
///
/// A card does not give a frame back to the `Device` that sent it. To hear your own packets, open
/// the interface twice. With XDP, this host never gets them; with sockets, it always does.
#[derive(Clone)]
pub struct Device {
    pub(crate) interface: Interface,
    pub(crate) registry: Arc<Registry>,
    /// Of its sockets.
    pub(crate) drops: Drops,
    backend: Backend,
    /// With its count of drops when it was opened.
    card: Option<(Arc<Context>, Option<u32>)>,
    /// Where `auto` picked the back end.
    reason: Option<Arc<str>>,
}

impl Device {
    /// Opens a network interface.
    ///
    /// Where [`Backend::Auto`] picks sockets, which have no frames, the frame level uses XDP.
    pub fn open(interface: &str, backend: Backend) -> Result<Self> {
        let find = || host::interface(interface);
        let interfaces = (backend == Backend::Auto).then(find).transpose()?;
        let demand = Demand {
            backend,
            job: Job::Any,
            interfaces: Some(interfaces.as_slice()),
            needs_card: false,
        };
        let Choice { opened, reason } = choose(demand, |attempt| {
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

    /// The device on which packets for `address` arrive.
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
                xdp::check_sending(&interface)?;
                (interface, backend, None)
            }
            Backend::Auto | Backend::Mlx5 | Backend::Verbs => {
                // The cards first: where there is none, that is the thing to say.
                let (cards, interface) = (Cards::list(backend)?, find()?);
                let context = cards.open(interface.port_name())?;
                let backend = context.mlx5.map_or(Backend::Verbs, |_| Backend::Mlx5);
                let drops = context.drops();
                (interface, backend, Some((context, drops)))
            }
        };
        Ok(Self {
            interface,
            registry: Arc::default(),
            drops: Drops::new(),
            backend,
            card,
            reason: None,
        })
    }

    /// Opening takes fewer privileges than receiving does.
    fn check_privileges(&self) -> Result<()> {
        let spec = SendSpec {
            depth: 1,
            pieces: 1,
            ..SendSpec::default()
        };
        match (&self.card, self.backend) {
            (Some((context, _)), _) => tx::SendQueue::new(context, spec).map(drop),
            (None, Backend::Xdp) => XdpSupport::probe(self.interface()).map(drop),
            (None, _) => Ok(()),
        }
    }

    pub(crate) fn card(&self) -> Option<Card> {
        self.card.as_ref().map(|(context, _)| Card {
            context: Arc::clone(context),
            device: self.clone(),
        })
    }

    /// The interface's name.
    pub fn interface(&self) -> &str {
        &self.interface.name
    }

    /// The interface's Ethernet address.
    pub fn mac(&self) -> [u8; 6] {
        self.interface.mac
    }

    /// The interface's IP addresses when it was opened.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.interface.addresses
    }

    /// The interface's MTU when it was opened.
    pub fn mtu(&self) -> usize {
        self.interface.mtu
    }

    /// The back end in use, which is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Where [`Backend::Auto`] picked the back end: why not a faster one, in a line.
    pub fn backend_reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Whether the link is up.
    pub fn is_link_up(&self) -> bool {
        let Some((context, _)) = &self.card else {
            return self.interface.is_link_up();
        };
        context.read_events();
        context.is_link_up() && context.check_present().is_ok()
    }

    /// Packets that have been dropped for want of a buffer since it was opened, where that can be
    /// known. A card counts for all programs on the port together, and wraps at 2^32. Sockets and
    /// XDP count for this device's receivers, whose `warnings` say if the count is a lower bound.
    pub fn host_drops(&self) -> Option<u64> {
        match &self.card {
            Some((context, at_start)) => Some(context.drops()?.wrapping_sub((*at_start)?).into()),
            None => self.drops.total(),
        }
    }

    /// Allocates and registers zeroed buffers to send from. Each starts on a cache line.
    pub fn pool(&self, buffers: usize, buffer_len: usize) -> Result<Pool> {
        let stride = buffer_len.checked_next_multiple_of(CACHE_LINE).unwrap_or(0);
        let len = (stride.checked_mul(buffers)).filter(|&len| len > 0).ok_or_else(|| {
            Error::invalid(format!(
                "cannot make {buffers} buffers of {buffer_len} bytes; both numbers must be above \
                 0, and the buffers must fit in memory"
            ))
        })?;
        self.carve(Region::new(len)?, buffer_len, stride)
    }

    /// Registers writable memory of yours, such as huge pages, and cuts it into buffers that lie
    /// back to back from its start. `owner` is dropped when the memory is deregistered.
    pub fn pool_in(
        &self,
        owner: impl AsMut<[u8]> + Send + 'static,
        buffer_len: usize,
    ) -> Result<Pool> {
        let region = Region::of_exclusive(owner);
        if !(1..=region.len()).contains(&buffer_len) {
            return Err(Error::invalid(format!(
                "cannot cut {} bytes into buffers of {buffer_len}; choose a length from 1 to that \
                 of the memory",
                region.len()
            )));
        }
        self.carve(region, buffer_len, buffer_len)
    }

    fn carve(&self, region: Region, buffer_len: usize, stride: usize) -> Result<Pool> {
        let region = Arc::new(region);
        let listing = self.registry.add(self, &region)?;
        Ok(Pool::carve(region, buffer_len, stride, listing))
    }

    /// Registers memory of yours for every sender of this device to read: a `Vec`, an `Arc<[u8]>`,
    /// a `Bytes`, a mapping. Bytes within an earlier registration share that one.
    ///
    /// `owner` is dropped if this fails, so give a clone of an `Arc` to keep the bytes. It goes to
    /// whichever thread is last to use it, so it must be `Send`:
    ///
    /// ```compile_fail,E0277
    /// # fn f(device: &rawlane::Device) {
    /// device.register(std::rc::Rc::<[u8]>::from([0; 64]));
    /// # }
    /// ```
    pub fn register(&self, owner: impl AsRef<[u8]> + Send + 'static) -> Result<Memory> {
        let region = Arc::new(Region::of_shared(owner));
        if region.len() == 0 {
            return Err(Error::invalid(
                "cannot register no bytes; give the memory its full length first",
            ));
        }
        let listing = self.registry.add(self, &region)?;
        Ok(Memory::new(region, listing))
    }

    /// Whether a card can fill in the checksums of frames.
    pub(crate) fn computes_checksums(&self) -> bool {
        (self.card.as_ref()).is_some_and(|(context, _)| context.abilities.offloads_checksums)
    }

    /// Whether a level goes through XDP, on a device that is not a card.
    pub(crate) fn uses_xdp(&self, level: Level) -> Result<bool> {
        match (level, self.backend, &self.reason) {
            (Level::Frames, Backend::Socket, None) => Err(Error::invalid(
                "a socket has no frames, only datagrams; open the device with Backend::Xdp or \
                 Backend::Auto",
            )),
            _ => Ok(level == Level::Frames || self.backend == Backend::Xdp),
        }
    }

    /// The longest frame that the link carries.
    pub(crate) fn max_frame_len(&self) -> usize {
        self.interface.max_frame_len()
    }

    /// The longest datagram that needs no fragments. On loopback they do no harm.
    pub(crate) fn max_datagram(&self, ipv6: bool) -> usize {
        let mtu = if self.interface.is_loopback {
            usize::MAX
        } else {
            self.mtu()
        };
        Framing::untagged(ipv6).max_datagram(mtu)
    }

    /// Refuses datagrams that cannot be carried. Only a socket's may be fragmented.
    pub(crate) fn check_fits(&self, framing: Framing, datagram_len: usize) -> Result<()> {
        let (name, mtu) = (self.interface(), self.mtu());
        let (most, longest) = (framing.max_datagram(mtu), framing.max_datagram(usize::MAX));
        let refusal = if datagram_len > longest {
            format!("a UDP datagram, which has at most {longest}; use a smaller --payload-len")
        } else if datagram_len > framing.max_datagram(u16::MAX.into())
            && self.backend != Backend::Socket
        {
            "any MTU; use a smaller --payload-len, or --backend socket".into()
        } else if datagram_len > most && self.backend != Backend::Socket {
            format!(
                "{name}'s MTU of {mtu}, which allows {most}; use a smaller --payload-len, or raise \
                 the MTU with `sudo ip link set {name} mtu {}`",
                mtu + datagram_len - most
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "{datagram_len} bytes of header and payload do not fit {refusal}"
        )))
    }

    pub(crate) fn link_warning(&self) -> String {
        let name = self.interface();
        format!("the link of {name} has been down; what was sent meanwhile is lost")
    }

    /// The VLAN that the user chose, or else the interface's.
    pub(crate) fn vlan(&self, chosen: Option<u16>) -> Result<Option<u16>> {
        match chosen {
            Some(id) if !VLAN_IDS.contains(&id) => Err(Error::invalid(format!(
                "there is no VLAN {id}; --vlan is from {} to {}",
                VLAN_IDS.start(),
                VLAN_IDS.end()
            ))),
            _ => Ok(chosen.or(self.interface.vlan.as_ref().map(|vlan| vlan.id))),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("interface", &self.interface())
            .field("backend", &self.backend())
            .finish_non_exhaustive()
    }
}
