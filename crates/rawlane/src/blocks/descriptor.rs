//! The one descriptor on which an event loop waits for a block receiver.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use crate::error::Result;
use crate::host::{Alarm, Descriptors, Poller};

pub(super) struct Descriptor {
    poller: Poller,
    alarm: Alarm,
    is_alarm_set: bool,
    watched: Vec<RawFd>,
}

impl Descriptor {
    pub(super) fn new() -> Result<Self> {
        let (poller, alarm) = (Poller::new()?, Alarm::new()?);
        poller.watch_reading(&alarm, 0)?;
        Ok(Self {
            poller,
            alarm,
            is_alarm_set: false,
            watched: Vec::with_capacity(8),
        })
    }

    /// Has it become readable with any of these, or else after `timeout`.
    pub(super) fn watch(&mut self, descriptors: &Descriptors<'_>, timeout: Duration) -> Result<()> {
        for descriptor in descriptors {
            if !self.watched.contains(&descriptor.as_raw_fd()) {
                self.poller.watch_also(descriptor)?;
            }
        }
        // One that is closed leaves the poller by itself, and its number may come again.
        self.watched.clear();
        (self.watched).extend(descriptors.iter().map(AsRawFd::as_raw_fd));
        let timeout = Some(timeout).filter(|&timeout| timeout != Duration::MAX);
        if std::mem::replace(&mut self.is_alarm_set, timeout.is_some()) || timeout.is_some() {
            self.alarm.set(timeout)?;
        }
        Ok(())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
