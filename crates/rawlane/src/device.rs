//! An open network card.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::backend::card::Registry;
use crate::backend::verbs::{Cards, Context};
use crate::host::{self, Interface};
use crate::memory::Region;
use crate::{Backend, Error, Memory, Pool, Result};

const CACHE_LINE: usize = 64;
const VLAN_IDS: std::ops::RangeInclusive<u16> = 1..=4094;

/// One port of a card, open for receivers and senders of frames and datagrams. Clones share it.
///
/// A card does not give a frame back to the `Device` that sent it. To hear your own packets, open
/// the interface twice.
#[derive(Clone)]
pub struct Device {
    pub(crate) context: Arc<Context>,
    pub(crate) interface: Interface,
    pub(crate) registry: Arc<Registry>,
    drops_at_start: Option<u32>,
}

impl Device {
    /// Opens the card behind a network interface.
    pub fn open(interface: &str, backend: Backend) -> Result<Self> {
        Self::of(&Cards::list(backend)?, host::interface(interface)?)
    }

    /// The card on which packets for `address` arrive.
    pub(crate) fn receiving(
        address: IpAddr,
        named: Option<&str>,
        backend: Backend,
    ) -> Result<Self> {
        // The cards first: where there is none, that is the thing to say.
        Self::of(
            &Cards::list(backend)?,
            host::receiving_interface(address, named)?,
        )
    }

    pub(crate) fn of(cards: &Cards, interface: Interface) -> Result<Self> {
        let context = cards.open(interface.port_name())?;
        Ok(Self {
            registry: Arc::default(),
            drops_at_start: context.drops(),
            context,
            interface,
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
        self.context.mlx5.map_or(Backend::Verbs, |_| Backend::Mlx5)
    }

    /// Whether the link is up.
    pub fn is_link_up(&self) -> bool {
        self.context.read_events();
        self.context.is_link_up() && self.context.check_present().is_ok()
    }

    /// Packets that the card has dropped for want of a buffer since it was opened, where that can
    /// be known. It counts for all programs on the port together, and wraps at 2^32.
    pub fn host_drops(&self) -> Option<u64> {
        Some(
            self.context
                .drops()?
                .wrapping_sub(self.drops_at_start?)
                .into(),
        )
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
        let listing = self.registry.add(&self.context, &region)?;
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
        let listing = self.registry.add(&self.context, &region)?;
        Ok(Memory::new(region, listing))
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
