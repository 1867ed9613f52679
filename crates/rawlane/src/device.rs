//! An open network interface.

use std::fmt;
use std::net::IpAddr;

use crate::backend::xdp;
use crate::error::{Error, Result};
use crate::io::Adapter;
use crate::memory::{CACHE_LINE, DeviceMemory, DeviceSlice, Memory, Pool, Region};
use crate::queue::{Backend, XdpMode};

/// A network interface, open for receivers and senders of frames and datagrams. Clones share it.
///
/// A card does not give a frame back to the `Device` that sent it. To hear your own packets, open
/// the interface twice. With XDP, this host never gets them; with sockets, it always does.
#[derive(Clone)]
pub struct Device(pub(crate) Adapter);

impl Device {
    /// Opens a network interface.
    ///
    /// Where [`Backend::Auto`] picks sockets, which have no frames, the frame level uses XDP, in a
    /// [mode](Self::xdp_mode) that does not reset the link.
    pub fn open(interface: &str, backend: Backend) -> Result<Self> {
        Adapter::open(interface, backend).map(Self)
    }

    /// The interface's name.
    pub fn interface(&self) -> &str {
        &self.0.interface.name
    }

    /// The interface's Ethernet address.
    pub fn mac(&self) -> [u8; 6] {
        self.0.interface.mac
    }

    /// The interface's IP addresses when it was opened.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.0.interface.addresses
    }

    /// The interface's MTU when it was opened.
    pub fn mtu(&self) -> usize {
        self.0.interface.mtu
    }

    /// The back end in use, which is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// Where [`Backend::Auto`] picked the back end: why not a faster one, in a line.
    pub fn backend_reason(&self) -> Option<&str> {
        self.0.reason.as_deref()
    }

    /// The mode that XDP has got, while this process receives or sends through it on the interface.
    pub fn xdp_mode(&self) -> Option<XdpMode> {
        xdp::mode(&self.0.interface)
    }

    /// Whether the link is up.
    pub fn is_link_up(&self) -> bool {
        self.0.is_link_up()
    }

    /// Packets that have been dropped for want of a buffer since it was opened, where that can be
    /// known. A card counts for all programs on the port together, and wraps at 2^32. Sockets and
    /// XDP count for this device's receivers, whose `warnings` say if the count is a lower bound.
    ///
    /// A card's firmware may take a millisecond to answer, so ask on a thread that does not receive.
    pub fn host_drops(&self) -> Option<u64> {
        self.0.host_drops()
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
        Pool::carve(region, buffer_len, stride, |region| {
            self.0.registry.add(&self.0, region)
        })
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
        let region = Region::of_shared(owner);
        if region.len() == 0 {
            return Err(Error::invalid(
                "cannot register no bytes; give the memory its full length first",
            ));
        }
        Memory::new(region, |region| self.0.registry.add(&self.0, region))
    }

    /// Registers memory that the CPU never touches, for every sender of this device to read. It
    /// needs a card, which also has to compute any checksums. A frame's first 18 bytes stay on the host.
    pub fn register_device_memory(&self, memory: DeviceMemory) -> Result<DeviceSlice> {
        self.0.registry.add_device_memory(&self.0, memory)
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
