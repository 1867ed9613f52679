//! Memory regions, and the check that every DMA goes through.

use std::collections::BTreeMap;

use super::memlock::Charge;
use crate::memory::Window;

/// Keys are never reused, and never equal the key that ends a scatter list.
const FIRST_KEY: u32 = 0x1000;
/// An index above a tag byte, as on a card, so that a key that is off by one is no key.
const KEY_STEP: u32 = 0x101;

pub struct Region {
    pub pd: u32,
    /// The address that descriptors use for the first byte.
    pub iova: u64,
    pub writable: bool,
    pub memory: Window,
    pub _charge: Charge,
}

/// A pointer segment of a descriptor.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub len: u32,
    pub key: u32,
    pub address: u64,
}

impl Pointer {
    pub const LEN: usize = 16;

    pub fn decode(segment: &[u8; Self::LEN]) -> Self {
        let bits = u128::from_be_bytes(*segment);
        Self {
            len: (bits >> 96) as u32,
            key: (bits >> 64) as u32,
            address: bits as u64,
        }
    }
}

#[derive(Default)]
pub struct Keys {
    regions: BTreeMap<u32, Region>,
    issued: u32,
}

impl Keys {
    pub fn insert(&mut self, region: Region) -> Option<u32> {
        let key = self.issued.checked_mul(KEY_STEP)?.checked_add(FIRST_KEY)?;
        self.issued += 1;
        self.regions.insert(key, region);
        Some(key)
    }

    /// Removes the region, if it is in one of these protection domains.
    pub fn remove(&mut self, key: u32, pds: &[u32]) -> Option<Region> {
        pds.contains(&self.regions.get(&key)?.pd)
            .then(|| self.regions.remove(&key))?
    }

    pub fn remove_all_in(&mut self, pds: &[u32]) {
        self.regions.retain(|_, region| !pds.contains(&region.pd));
    }

    pub fn any_in(&self, pd: u32) -> bool {
        self.regions.values().any(|region| region.pd == pd)
    }

    /// Writes to what a pointer stands for, after its first `skip` bytes.
    pub fn write(&self, pd: u32, at: Pointer, skip: usize, bytes: &[u8]) -> Result<(), String> {
        let (memory, offset) = self.resolve(pd, at, true)?;
        memory.write(offset + skip, bytes);
        Ok(())
    }

    /// The memory and offset that a pointer stands for, or the rule that it breaks.
    pub fn resolve(&self, pd: u32, at: Pointer, write: bool) -> Result<(&Window, usize), String> {
        let Pointer { len, key, address } = at;
        if len == 0 {
            return Err("a pointer of length 0 means 2 GiB; leave empty segments out".into());
        }
        let Some(region) = self.regions.get(&key) else {
            let was_issued = key
                .checked_sub(FIRST_KEY)
                .is_some_and(|n| n % KEY_STEP == 0 && n / KEY_STEP < self.issued);
            return Err(match was_issued {
                true => format!("lkey {key:#x} is stale: its region was deregistered"),
                false => format!("lkey {key:#x} was never registered"),
            });
        };
        if region.pd != pd {
            return Err(format!("lkey {key:#x} is of another protection domain"));
        }
        if write && !region.writable {
            return Err(format!("lkey {key:#x} lacks IBV_ACCESS_LOCAL_WRITE"));
        }
        let (start, size) = (region.iova, region.memory.len() as u64);
        match address.checked_sub(start) {
            Some(offset) if offset <= size && u64::from(len) <= size - offset => {
                Ok((&region.memory, offset as usize))
            }
            _ => Err(format!(
                "{len} bytes at {address:#x} are outside lkey {key:#x}, \
                 which covers {size} bytes at {start:#x}"
            )),
        }
    }
}
