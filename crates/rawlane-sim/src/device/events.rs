//! Asynchronous events, and the count of them that destroying an object must report.

use std::sync::Arc;

use super::channel::Channel;

/// Numbered as in `enum ibv_event_type`.
#[derive(Clone, Copy)]
pub enum Event {
    CqError = 0,
    QpFatal = 1,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
    WqFatal = 19,
}

impl Event {
    /// `element` is the handle of an object, or the number of a port.
    pub fn post(self, channel: &Channel, element: u64) -> bool {
        channel.post([element, self as u64].map(u64::to_ne_bytes).as_flattened())
    }
}

/// Where one object's events go.
pub struct Reporter {
    channel: Arc<Channel>,
    user_handle: u64,
    posted: u32,
}

impl Reporter {
    pub fn new(channel: Arc<Channel>, user_handle: u64) -> Self {
        Self {
            channel,
            user_handle,
            posted: 0,
        }
    }

    pub fn report(&mut self, event: Event) {
        self.posted += u32::from(event.post(&self.channel, self.user_handle));
    }

    /// Takes back the unread events, and returns how many were read. libibverbs waits until just as
    /// many are acknowledged.
    pub fn close(self) -> u32 {
        match self.posted {
            0 => 0,
            posted => posted.saturating_sub(self.channel.revoke(self.user_handle)),
        }
    }
}
