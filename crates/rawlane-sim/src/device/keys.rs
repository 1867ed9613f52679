//! Memory keys, and the check that every DMA goes through.

use std::cell::RefCell;
use std::ops::Range;

use super::dmabuf::{DmaBuf, Withheld};
use super::indirect::Indirect;
use super::memlock::Charge;
use crate::memory::Window;

/// A key is an index above a tag byte, as on a card, so that a key that is off by one is no key.
pub const TAG_BITS: u32 = 8;
/// Above those of the keys that end a scatter list and that mark a repeat block.
const FIRST_INDEX: u32 = 0x10;
const MAX_DEPTH: u8 = 4;

pub struct Region {
    /// The address that descriptors use for the first byte.
    pub iova: u64,
    pub rights: Rights,
    pub memory: Memory,
}

pub enum Memory {
    Pinned { window: Window, _charge: Charge },
    DmaBuf(DmaBuf),
}

impl Memory {
    fn len(&self) -> usize {
        match self {
            Self::Pinned { window, .. } => window.len(),
            Self::DmaBuf(part) => part.len,
        }
    }
}

/// `enum ibv_access_flags`.
#[derive(Clone, Copy, Default)]
pub struct Rights(pub u32);

impl Rights {
    pub const LOCAL_WRITE: u32 = 1;
    const REMOTE_WRITE: u32 = 1 << 1;
    const REMOTE_READ: u32 = 1 << 2;
    const REMOTE_ATOMIC: u32 = 1 << 3;

    /// Others may change only what the card may.
    pub fn are_consistent(self) -> bool {
        self.0 & (Self::REMOTE_WRITE | Self::REMOTE_ATOMIC) == 0 || self.0 & Self::LOCAL_WRITE != 0
    }

    /// The flag that is missing for a remote write, or else read.
    pub fn lack(self, is_write: bool) -> Option<&'static str> {
        match is_write {
            true => (self.0 & Self::REMOTE_WRITE == 0).then_some("IBV_ACCESS_REMOTE_WRITE"),
            false => (self.0 & Self::REMOTE_READ == 0).then_some("IBV_ACCESS_REMOTE_READ"),
        }
    }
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

pub enum Target {
    Region(Region),
    Indirect(Indirect),
}

pub struct Key {
    pub pd: u32,
    pub tag: u8,
    pub target: Target,
}

/// One DMA, as it passes down through indirect keys.
#[derive(Clone, Copy)]
struct Access {
    pd: u32,
    write: bool,
    depth: u8,
}

type Visit<'a> = dyn FnMut(&Memory, Range<usize>) + 'a;

#[derive(Default)]
pub struct Keys {
    /// By index, from `FIRST_INDEX` on. None is used twice, so a stale key stays stale.
    table: Vec<Option<Box<Key>>>,
    pub withheld: RefCell<Withheld>,
}

fn position_of(key: u32) -> usize {
    (key >> TAG_BITS).wrapping_sub(FIRST_INDEX) as usize
}

impl Keys {
    /// Returns the key's number. Without a tag it gets a new one, as from the kernel.
    pub fn insert(&mut self, pd: u32, tag: Option<u8>, target: Target) -> Option<u32> {
        let index = FIRST_INDEX + self.table.len() as u32;
        let tag = tag.unwrap_or(self.table.len() as u8);
        let number = index.checked_mul(1 << TAG_BITS)? | u32::from(tag);
        self.table.push(Some(Box::new(Key { pd, tag, target })));
        Some(number)
    }

    /// Removes the key with this index, if `is_meant` agrees.
    pub fn remove(&mut self, key: u32, is_meant: impl FnOnce(&Key) -> bool) -> bool {
        let entry = self.table.get_mut(position_of(key));
        let removed = entry.and_then(|entry| entry.take_if(|key| is_meant(key)));
        if let Some(Target::Region(region)) = removed.as_ref().map(|key| &key.target)
            && let Memory::DmaBuf(_) = region.memory
        {
            self.withheld.get_mut().flush();
        }
        removed.is_some()
    }

    pub fn remove_all_in(&mut self, pds: &[u32]) {
        self.withheld.get_mut().flush();
        for entry in &mut self.table {
            entry.take_if(|key| pds.contains(&key.pd));
        }
    }

    pub fn any_in(&self, pd: u32) -> bool {
        self.table.iter().flatten().any(|key| key.pd == pd)
    }

    fn find(&self, pd: u32, number: u32) -> Result<&Key, String> {
        let problem = match self.table.get(position_of(number)) {
            Some(Some(key)) if key.tag != number as u8 => {
                "was never registered: its low byte is wrong"
            }
            Some(Some(key)) if key.pd != pd => "is of another protection domain",
            Some(Some(key)) => return Ok(key),
            Some(None) => "is stale: it was deregistered or destroyed",
            None => "was never registered",
        };
        Err(format!("lkey {number:#x} {problem}"))
    }

    /// The tag and the rest of an indirect key.
    pub fn indirect_mut(
        &mut self,
        pd: u32,
        number: u32,
    ) -> Result<(&mut u8, &mut Indirect), String> {
        self.find(pd, number)?;
        match self.table[position_of(number)].as_deref_mut() {
            Some(Key {
                tag,
                target: Target::Indirect(key),
                ..
            }) => Ok((tag, key)),
            _ => Err(format!(
                "lkey {number:#x} is a region's, not an indirect key"
            )),
        }
    }

    /// Writes to what a pointer stands for, after its first `skip` bytes.
    pub fn write(&self, pd: u32, at: Pointer, skip: usize, mut bytes: &[u8]) -> Result<(), String> {
        let (access, part) = (
            Access {
                pd,
                write: true,
                depth: 0,
            },
            skip..skip + bytes.len(),
        );
        self.walk(access, at, part, &mut |memory, range| {
            let (piece, rest) = bytes.split_at(range.len());
            match memory {
                Memory::Pinned { window, .. } => window.write(range.start, piece),
                Memory::DmaBuf(part) => self.withheld.borrow_mut().add(part, range.start, piece),
            }
            bytes = rest;
        })
    }

    /// Appends the first `len` bytes of what a pointer stands for.
    pub fn read(&self, pd: u32, at: Pointer, len: usize, into: &mut Vec<u8>) -> Result<(), String> {
        self.read_part(pd, at, 0..len, into)
    }

    pub fn read_part(
        &self,
        pd: u32,
        at: Pointer,
        part: Range<usize>,
        into: &mut Vec<u8>,
    ) -> Result<(), String> {
        let access = Access {
            pd,
            write: false,
            depth: 0,
        };
        self.walk(access, at, part, &mut |memory, range| {
            let (window, start) = match memory {
                Memory::Pinned { window, .. } => (window, range.start),
                Memory::DmaBuf(part) => {
                    self.withheld.borrow_mut().flush();
                    part.locate(range.start)
                }
            };
            window.append_to(start, range.len(), into)
        })
    }

    /// Checks a pointer whose key is an rkey.
    pub fn check_remote(&self, pd: u32, at: Pointer, write: bool) -> Result<(), String> {
        let as_rkey = |rule: String| rule.replace("lkey", "rkey");
        let Target::Region(region) = &self.find(pd, at.key).map_err(as_rkey)?.target else {
            return Err("remote access through an indirect key is not supported".into());
        };
        if let Some(right) = region.rights.lack(write) {
            return Err(format!("rkey {:#x} lacks {right}", at.key));
        }
        let depth = 0;
        (self.walk(Access { pd, write, depth }, at, 0..0, &mut |_, _| {})).map_err(as_rkey)
    }

    /// Checks all of a pointer against its key, and visits the memory behind `part` of it in order.
    /// Fails with the rule that is broken.
    fn walk(
        &self,
        access: Access,
        at: Pointer,
        part: Range<usize>,
        visit: &mut Visit,
    ) -> Result<(), String> {
        let Pointer { len, key, address } = at;
        if len == 0 {
            return Err("a pointer of length 0 means 2 GiB; leave empty segments out".into());
        }
        let target = &self.find(access.pd, key)?.target;
        let (start, size, readable, writable) = match target {
            Target::Region(region) => (
                region.iova,
                region.memory.len() as u64,
                true,
                region.rights.0 & Rights::LOCAL_WRITE != 0,
            ),
            Target::Indirect(Indirect { is_free: true, .. }) => {
                return Err(format!(
                    "lkey {key:#x} is not configured, or was invalidated"
                ));
            }
            Target::Indirect(key) => (key.start, key.len, key.readable, key.writable),
        };
        if access.write && !writable {
            return Err(format!("lkey {key:#x} lacks IBV_ACCESS_LOCAL_WRITE"));
        }
        if !access.write && !readable {
            return Err(format!("lkey {key:#x} lacks local read access"));
        }
        let fits = |&offset: &u64| offset <= size && u64::from(len) <= size - offset;
        let Some(offset) = address.checked_sub(start).filter(fits) else {
            let hint = if start == 0 {
                "; its addresses are offsets from zero"
            } else {
                ""
            };
            return Err(format!(
                "{len} bytes at {address:#x} are outside lkey {key:#x}, \
                 which covers {size} bytes at {start:#x}{hint}"
            ));
        };
        let first = offset as usize + part.start;
        match target {
            Target::Region(region) => visit(&region.memory, first..first + part.len()),
            Target::Indirect(_) if access.depth == MAX_DEPTH => {
                return Err(format!(
                    "indirect keys are nested more than {MAX_DEPTH} deep"
                ));
            }
            Target::Indirect(indirect) => {
                let access = Access {
                    depth: access.depth + 1,
                    ..access
                };
                for piece in indirect.layout.pieces(first as u64, part.len() as u64) {
                    (self.walk(access, piece, 0..piece.len as usize, visit))
                        .map_err(|rule| format!("under indirect key {key:#x}, {rule}"))?;
                }
            }
        }
        Ok(())
    }
}
