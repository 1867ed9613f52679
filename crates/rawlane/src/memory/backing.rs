//! Where a receiver's blocks get their memory.

use std::sync::{Arc, Mutex, PoisonError};

use super::region::Region;
use super::{CACHE_LINE, DeviceMemory, Moves, OutputRing, Shape};
use crate::error::{Error, Result};

/// Memory that nobody reads or writes yet. Only this can be divided into slots, and only once.
#[derive(Debug)]
pub(crate) struct Exclusive {
    payloads: Arc<Region>,
    /// Where the headers do not follow the payloads.
    headers: Option<Arc<Region>>,
    /// Where the payloads' region starts with one.
    ring: Option<Arc<OutputRing>>,
}

impl Exclusive {
    pub(crate) fn new(region: Region) -> Self {
        Self {
            payloads: Arc::new(region),
            headers: None,
            ring: None,
        }
    }

    /// Leaves its region to the payloads alone.
    pub(crate) fn with_headers_in(mut self, headers: Region) -> Self {
        self.headers = Some(Arc::new(headers));
        self
    }

    pub(super) fn starting_with(mut self, ring: Arc<OutputRing>) -> Self {
        self.ring = Some(ring);
        self
    }

    pub(crate) fn ring(&self) -> Option<&Arc<OutputRing>> {
        self.ring.as_ref()
    }

    /// That of the payloads.
    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.payloads
    }

    pub(crate) fn has_room_for(&self, shape: &Shape) -> bool {
        shape.size() <= self.payloads.len()
            && (self.headers.as_ref()).is_none_or(|headers| shape.headers_size() <= headers.len())
    }

    /// For registering them with a device.
    pub(crate) fn regions(&self) -> impl Iterator<Item = &Arc<Region>> {
        [&self.payloads].into_iter().chain(&self.headers)
    }

    /// Of the payloads, and of the headers.
    pub(super) fn into_regions(self) -> [Arc<Region>; 2] {
        let headers = self.headers.unwrap_or_else(|| Arc::clone(&self.payloads));
        [self.payloads, headers]
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Backing {
    pub is_shared: bool,
    /// Where the blocks go to one.
    pub ring: Option<Arc<OutputRing>>,
    /// The user's memory and its length. Clones share the one handle, so any other is a holder.
    users: Option<(Arc<Mutex<Arc<Region>>>, usize)>,
    /// Or the user's device memory, and how much the headers of its payloads are likely to take.
    device: Option<(Result<Arc<Moves>>, usize)>,
}

impl Backing {
    pub(crate) fn set_users(&mut self, region: Region) {
        let len = region.len();
        self.users = Some((Arc::new(Mutex::new(Arc::new(region))), len));
        self.device = None;
    }

    /// Tells its length. `headers_len` tells from that what the headers may take.
    pub(crate) fn set_device(
        &mut self,
        memory: DeviceMemory,
        headers_len: impl Fn(usize) -> usize,
    ) -> usize {
        let (region, mover) = memory.into_parts();
        let len = region.len();
        (self.users, self.device) = (None, Some((Moves::new(region, mover), headers_len(len))));
        len
    }

    /// If the payloads are to lie in device memory.
    pub(crate) fn moves(&self) -> Option<&Arc<Moves>> {
        self.device.as_ref()?.0.as_ref().ok()
    }

    /// Whether a stream whose shape changes can have other memory.
    pub(crate) fn is_replaceable(&self) -> bool {
        !self.is_shared && self.users.is_none() && self.device.is_none()
    }

    /// `memory` is the size that was asked for.
    pub(crate) fn check(&self, memory: Option<usize>) -> Result<()> {
        if self.ring.is_some() && !self.is_replaceable() {
            return Err(Error::invalid(
                "blocks that go to a PSRDADA ring cannot be shared or lie in memory of yours; leave \
                 out one of the two",
            ));
        }
        let device = (self.device.as_ref())
            .map(|(moves, _)| moves.clone())
            .transpose()?;
        let device = device.map(|moves| (moves.region.at(0, 0).addr(), moves.region.len()));
        if let Some((address, _)) =
            device.filter(|(address, _)| !address.is_multiple_of(CACHE_LINE))
        {
            return Err(Error::invalid(format!(
                "device memory at {address:#x} is misaligned; start it at a multiple of {CACHE_LINE}"
            )));
        }
        match (self.users.as_ref().map(|users| users.1)).or(device.map(|device| device.1)) {
            Some(_) if self.is_shared => Err(Error::invalid(
                "memory of your own cannot be shared; leave out one of the two",
            )),
            Some(len) if memory > Some(len) => Err(Error::invalid(format!(
                "--memory is more than the {len} bytes of your own; leave it out"
            ))),
            _ => Ok(()),
        }
    }

    /// For a shape that is within the size that was asked for.
    pub(crate) fn take_for(&self, shape: &Shape) -> Result<Exclusive> {
        match self.moves() {
            Some(moves) => on_device(moves, shape.headers_size()),
            None => self.take(shape.size()),
        }
    }

    /// As [`Self::take`], for a card to register before the shape is known. An output ring comes on
    /// top, with its slots' headers.
    pub(crate) fn take_for_card(
        &self,
        len: usize,
        payload_len: Option<usize>,
    ) -> Result<Exclusive> {
        let Some(ring) = self.ring.as_ref().filter(|ring| ring.is_whole_pages()) else {
            return self.take(len);
        };
        let slots = ring.len() / payload_len.unwrap_or(2048).max(1);
        ring.memory(len.saturating_add(slots.saturating_mul(2 * CACHE_LINE)))
    }

    /// At least `len` bytes, which is within the size that was asked for.
    pub(crate) fn take(&self, len: usize) -> Result<Exclusive> {
        if let Some((Ok(moves), headers_len)) = &self.device {
            return on_device(moves, *headers_len);
        }
        let Some((users, _)) = &self.users else {
            return match self.is_shared {
                true => Region::shareable(len).map(Exclusive::new),
                false => Region::new(len).map(Exclusive::new),
            };
        };
        let mut users = users.lock().unwrap_or_else(PoisonError::into_inner);
        match Arc::get_mut(&mut users) {
            Some(_) => Ok(Exclusive {
                payloads: Arc::clone(&users),
                headers: None,
                ring: None,
            }),
            None => Err(Error::unavailable(
                "a card that failed to start still holds your memory; name a --backend, and give \
                 it other memory",
            )),
        }
    }
}

/// No reference is ever formed to device memory, so it needs no proof that nobody else has it.
fn on_device(moves: &Moves, headers_len: usize) -> Result<Exclusive> {
    let memory = Exclusive {
        payloads: Arc::clone(&moves.region),
        headers: None,
        ring: None,
    };
    Ok(memory.with_headers_in(Region::new(headers_len.max(1))?))
}
