//! How much memory this process may pin for a device.

use rustix::process::{Resource, getrlimit};

/// How many bytes this process may lock, or `None` for any number.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}
