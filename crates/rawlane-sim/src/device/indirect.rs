//! Indirect keys, and the two ways to configure one: in the command that makes it, or by a UMR.

use super::Fault;
use super::cqe::Syndrome;
use super::keys::Keys;
use super::layout::{ENTRY_LEN, Layout};
use crate::packet::{be16, be32, be64};

/// A key's context, which a command and a UMR lay out alike.
mod context {
    pub const LEN: usize = 64;
    pub const STATE: usize = 0;
    pub const ACCESS: usize = 2;
    pub const QP_AND_TAG: usize = 4;
    pub const TAG: usize = 7;
    pub const FLAGS_AND_PD: usize = 12;
    pub const START: usize = 16;
    pub const LENGTH: usize = 24;
    pub const CAPACITY: usize = 52;

    // In `STATE`.
    pub const FREE: u8 = 0x40;
    pub const MODE_HIGH: u8 = 0x1c;
    // In `ACCESS`.
    pub const UMR_ENABLED: u8 = 0x80;
    pub const LOCAL_WRITE: u8 = 0x08;
    pub const LOCAL_READ: u8 = 0x04;
    pub const MODE_LOW: u8 = 0x03;
    pub const MODE_KLM: u8 = 2;
    // In `FLAGS_AND_PD`: a key without bounds, and one with signatures.
    pub const UNSUPPORTED: u32 = 0xc000_0000;

    pub const NO_QP: u32 = 0xff_ffff;
    pub const PD_MASK: u32 = 0xff_ffff;
}
pub use context::LEN as CONTEXT_LEN;

/// A UMR descriptor.
mod umr {
    pub const KEY: usize = 12;
    pub const FLAGS: usize = 16;
    pub const LIST_ENTRIES: usize = 20;
    pub const LIST_OFFSET: usize = 22;
    pub const MASK: usize = 24;
    pub const CONTEXT: usize = 64;
    pub const LIST: usize = 128;

    // In `FLAGS`.
    pub const INLINE: u8 = 0x80;
    pub const MUST_BE_IN_USE: u8 = 0x40;
    pub const MUST_BE_FREE: u8 = 0x20;

    // In `MASK`: the fields of the context that it sets.
    pub const LENGTH: u64 = 1;
    pub const START: u64 = 1 << 6;
    pub const TAG: u64 = 1 << 13;
    pub const QP: u64 = 1 << 14;
    pub const LOCAL_READ: u64 = 1 << 17;
    pub const LOCAL_WRITE: u64 = 1 << 18;
    pub const REMOTE_ACCESS: u64 = 7 << 19;
    pub const FREE: u64 = 1 << 29;
    pub const KNOWN: u64 =
        LENGTH | START | TAG | QP | LOCAL_READ | LOCAL_WRITE | REMOTE_ACCESS | FREE;
}

/// Lists are padded to a multiple of this many entries.
const LIST_ALIGNMENT: usize = 4;
const MAX_CAPACITY: usize = 1 << 16;

pub struct Indirect {
    pub is_free: bool,
    pub readable: bool,
    pub writable: bool,
    pub start: u64,
    /// No more than the layout's, unless the key is free.
    pub len: u64,
    pub layout: Layout,
    /// How many entries its list may have.
    capacity: usize,
    takes_umrs: bool,
}

fn decode_list(list: &[u8], capacity: usize) -> Result<Layout, String> {
    let entries = list.len() / ENTRY_LEN;
    if !entries.is_multiple_of(LIST_ALIGNMENT) {
        return Err(format!(
            "its list of {entries} entries must be padded to a multiple of 4"
        ));
    }
    if entries > capacity {
        return Err(format!(
            "its list has {entries} entries with padding, and the key has room for {capacity}; \
             a repeat block's header is one of them"
        ));
    }
    Layout::decode(list)
}

fn check_len(is_free: bool, len: u64, layout: &Layout) -> Result<(), String> {
    if !is_free && len > layout.len() {
        return Err(format!(
            "the key's length is {len}, and its list covers {} bytes",
            layout.len()
        ));
    }
    Ok(())
}

fn check_unattached(fields: &[u8]) -> Result<(), String> {
    match be32(fields, context::QP_AND_TAG) >> u8::BITS {
        context::NO_QP => Ok(()),
        qp => Err(format!(
            "the key is tied to QP {qp:#x}; a key for any QP has 0xffffff there"
        )),
    }
}

impl Indirect {
    /// From a CREATE_MKEY command. Returns the key's PD and tag too.
    pub fn create(fields: &[u8], list: &[u8]) -> Result<(u32, u8, Self), String> {
        use context::*;
        let (state, access, flags_and_pd) =
            (fields[STATE], fields[ACCESS], be32(fields, FLAGS_AND_PD));
        if state & MODE_HIGH != 0
            || access & MODE_LOW != MODE_KLM
            || flags_and_pd & UNSUPPORTED != 0
        {
            return Err(
                "only bounded keys of access mode 2 (KLM), without signatures, are supported"
                    .into(),
            );
        }
        check_unattached(fields)?;
        let capacity = be32(fields, CAPACITY) as usize;
        if !capacity.is_multiple_of(LIST_ALIGNMENT) || capacity > MAX_CAPACITY {
            return Err(format!(
                "translations_octword_size is {capacity}, and must be a multiple of 4 up to {MAX_CAPACITY}"
            ));
        }
        let key = Self {
            is_free: state & FREE != 0,
            readable: access & LOCAL_READ != 0,
            writable: access & LOCAL_WRITE != 0,
            start: be64(fields, START),
            len: be64(fields, LENGTH),
            layout: decode_list(list, capacity)?,
            capacity,
            takes_umrs: access & UMR_ENABLED != 0,
        };
        check_len(key.is_free, key.len, &key.layout)?;
        Ok((flags_and_pd & PD_MASK, fields[TAG], key))
    }

    /// Changes nothing unless it succeeds.
    fn update(&mut self, tag: &mut u8, wqe: &[u8], list: &[u8]) -> Result<(), String> {
        let (flags, mask, fields) = (wqe[umr::FLAGS], be64(wqe, umr::MASK), &wqe[umr::CONTEXT..]);
        if !self.takes_umrs {
            return Err("the key was made without umr_en".into());
        }
        if flags & umr::MUST_BE_FREE != 0 && !self.is_free {
            return Err(
                "it asks for a free key, and this one is configured; invalidate it first".into(),
            );
        }
        if flags & umr::MUST_BE_IN_USE != 0 && self.is_free {
            return Err("it asks for a configured key, and this one is free".into());
        }
        if mask & umr::QP != 0 {
            check_unattached(fields)?;
        }
        let bit = |field, at: usize, bit, old| {
            if mask & field != 0 {
                fields[at] & bit != 0
            } else {
                old
            }
        };
        let word = |field, at, old| {
            if mask & field != 0 {
                be64(fields, at)
            } else {
                old
            }
        };
        let is_free = bit(umr::FREE, context::STATE, context::FREE, self.is_free);
        let len = word(umr::LENGTH, context::LENGTH, self.len);
        let layout = (!list.is_empty())
            .then(|| decode_list(list, self.capacity))
            .transpose()?;
        check_len(is_free, len, layout.as_ref().unwrap_or(&self.layout))?;

        (self.is_free, self.len) = (is_free, len);
        self.start = word(umr::START, context::START, self.start);
        self.readable = bit(
            umr::LOCAL_READ,
            context::ACCESS,
            context::LOCAL_READ,
            self.readable,
        );
        self.writable = bit(
            umr::LOCAL_WRITE,
            context::ACCESS,
            context::LOCAL_WRITE,
            self.writable,
        );
        if let Some(layout) = layout {
            self.layout = layout;
        }
        if mask & umr::TAG != 0 {
            *tag = fields[context::TAG];
        }
        Ok(())
    }
}

/// Carries out a UMR descriptor, which is also how a key is invalidated.
pub(super) fn run_umr(wqe: &[u8], keys: &mut Keys, pd: u32) -> Result<(), Fault> {
    let malformed = |rule: &str| Err(Fault::operation(format!("the UMR {rule}")));
    let Some(list) = wqe.get(umr::LIST..) else {
        return malformed("is too short for its control segment and key context");
    };
    if list.len() != usize::from(be16(wqe, umr::LIST_ENTRIES)) * ENTRY_LEN {
        return malformed("has a list size that disagrees with its own size");
    }
    if !list.is_empty() && (wqe[umr::FLAGS] & umr::INLINE == 0 || be16(wqe, umr::LIST_OFFSET) != 0)
    {
        return malformed(
            "has a list that is not inline or starts at an offset, which is not supported",
        );
    }
    if be64(wqe, umr::MASK) & !umr::KNOWN != 0 {
        return malformed("sets a field that is not supported");
    }
    let number = be32(wqe, umr::KEY);
    (keys
        .indirect_mut(pd, number)
        .and_then(|(tag, key)| key.update(tag, wqe, list)))
    .map_err(|rule| Fault {
        syndrome: Syndrome::Bind,
        rule: format!("UMR of key {number:#x}: {rule}"),
    })
}
