//! How much memory this process may pin for a device.

use rustix::process::{Resource, getrlimit};

use crate::host::{Capability, Privileges};

/// How many bytes this process may lock, or `None` for any number.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// How many more bytes a card may pin, or `None` for any number. The kernel counts whole pages, and
/// a queue's own rings as well as its regions.
pub(crate) fn lockable_bytes() -> Option<u64> {
    let limit = locked_memory_limit()?;
    let is_exempt = Privileges::find().has_on_host(Capability::IpcLock);
    (!is_exempt).then(|| limit.saturating_sub(Privileges::pinned_bytes()))
}
