//! What receivers and senders of datagrams and frames share.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use rawlane::{Device, Endpoint, Result};

use crate::errors::exception;
use crate::waiting::Home;

/// The fields of Python's `Device`.
#[derive(Clone, IntoPyObject)]
pub struct Facts {
    interface: String,
    mac: Vec<u8>,
    addresses: Vec<String>,
    mtu: usize,
    backend: &'static str,
    backend_reason: Option<String>,
}

impl Facts {
    pub fn of(device: &Device) -> Self {
        Self {
            interface: device.interface().into(),
            mac: device.mac().into(),
            addresses: device.addresses().iter().map(ToString::to_string).collect(),
            mtu: device.mtu(),
            backend: device.backend().name(),
            backend_reason: device.backend_reason().map(Into::into),
        }
    }
}

/// With or without its `udp://`.
pub fn endpoint(text: &str) -> PyResult<Endpoint> {
    let scheme = if text.contains("://") { "" } else { "udp://" };
    format!("{scheme}{text}").parse().map_err(exception)
}

/// A queue, which is used only without the GIL, and only in the process that made it.
pub struct Guarded<T>(Mutex<Option<T>>, pub Home);

impl<T: Send> Guarded<T> {
    pub fn new(queue: T) -> Self {
        Self(Mutex::new(Some(queue)), Home::here())
    }

    /// For a caller that has checked the process, and let go of the GIL.
    pub fn locked<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        act(queue.as_mut().expect("only a drop takes it"))
    }

    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.1.check()?;
        py.detach(|| self.locked(act)).map_err(exception)
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // A forked child must not tear down its parent's queue.
        if !self.1.is_here() {
            let queue = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
            std::mem::forget(queue.take());
        }
    }
}

/// Does the same to a level of either kind.
macro_rules! either {
    ($level:expr, $one:ident => $act:expr) => {
        match $level {
            Level::Datagrams($one) => $act,
            Level::Frames($one) => $act,
        }
    };
}

pub(crate) use either;
