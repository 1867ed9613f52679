//! The ports that this process has open.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};

use super::port::{Port, lock};
use crate::error::Result;
use crate::host::{self, Interface, Process};
use crate::queue::XdpMode;

/// A process, its thread's network namespace, and an index there. A forked child must not take its
/// parent's port for its own: it has neither the rings nor the memory that the kernel writes.
type Key = (Process, u64, u32);

static PORTS: Mutex<Vec<(Key, Weak<Port>)>> = Mutex::new(Vec::new());

fn key_of(port: &Interface) -> Key {
    let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
    (Process::here(), namespace, port.index)
}

fn find(ports: &[(Key, Weak<Port>)], key: Key) -> Option<Arc<Port>> {
    let mut known = ports.iter().filter(|(other, _)| *other == key);
    known.find_map(|(_, port)| port.upgrade())
}

/// The port that carries the interface's frames. If it is not open yet, `open` is given it.
pub(super) fn shared(
    interface: &Interface,
    open: impl FnOnce(Interface) -> Result<Port>,
) -> Result<Arc<Port>> {
    let mut ports = lock(&PORTS);
    let interface = host::interface(interface.port_name())?;
    let key = key_of(&interface);
    ports.retain(|(_, port)| port.strong_count() > 0);
    if let Some(port) = find(&ports, key) {
        return Ok(port);
    }
    let port = Arc::new(open(interface)?);
    ports.push((key, Arc::downgrade(&port)));
    Ok(port)
}

/// The mode in which this process uses XDP on the interface, if it does.
pub(crate) fn mode(interface: &Interface) -> Option<XdpMode> {
    let key = key_of(&host::interface(interface.port_name()).ok()?);
    let port = find(&lock(&PORTS), key)?;
    Some(port.mode())
}
