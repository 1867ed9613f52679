//! What befalls one stream's queue, apart from its packets.

use std::cell::RefCell;

use super::Link;
use crate::error::{Error, Result};
use crate::host::LinkWatch;

/// Keeps what a [`Source`](super::Source) reports under the same names.
pub(crate) trait Monitor: Send {
    const IS_IN_KERNEL: bool;

    #[inline]
    fn note_packet(&mut self) {}

    /// The queue was stopped and has been restarted. It fails if the stream cannot go on.
    fn note_reset(&mut self, reset: Error) -> Result<()> {
        Err(reset)
    }

    /// The queue takes no more packets. This may wait for a card's firmware.
    fn note_stop(&mut self) {}

    fn host_drops(&self) -> Option<u64>;

    fn recent_host_drops(&self) -> Option<u64> {
        self.host_drops()
    }

    fn drop_counter(&self) -> Option<&str> {
        None
    }

    fn warnings(&self) -> Vec<String>;
}

/// For a stream that sockets or XDP bring.
pub(crate) struct KernelMonitor {
    link: Link,
    watch: RefCell<LinkWatch>,
}

impl KernelMonitor {
    pub(crate) fn new(link: &Link) -> Result<Self> {
        Ok(Self {
            watch: LinkWatch::new(&link.interface)?.into(),
            link: link.clone(),
        })
    }
}

impl Monitor for KernelMonitor {
    const IS_IN_KERNEL: bool = true;

    fn host_drops(&self) -> Option<u64> {
        self.link.drops.total()
    }

    fn warnings(&self) -> Vec<String> {
        let mut watch = self.watch.borrow_mut();
        watch.read_news();
        let has_been_down = watch.falls() > 0 || !watch.is_up();
        Vec::from_iter(has_been_down.then(|| self.link.link_warning()))
    }
}
