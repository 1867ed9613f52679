//! The drops of all of a device's sockets, those that have been closed included.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Something that counts the packets that it had no room for.
pub(crate) trait Gauge: Send + Sync + 'static {
    /// `None` if that cannot be known.
    fn read(&self) -> Option<u64>;
}

struct Gauges {
    open: Vec<Arc<dyn Gauge>>,
    closed: Option<u64>,
}

/// Clones share the count.
#[derive(Clone)]
pub(crate) struct Drops(Arc<Mutex<Gauges>>);

impl Drops {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Gauges {
            open: Vec::new(),
            closed: Some(0),
        })))
    }

    fn gauges(&self) -> MutexGuard<'_, Gauges> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn meter<G: Gauge>(&self, gauge: G) -> Metered<G> {
        let gauge = Arc::new(gauge);
        self.gauges().open.push(gauge.clone());
        Metered {
            gauge,
            drops: self.clone(),
        }
    }

    pub(crate) fn total(&self) -> Option<u64> {
        let gauges = self.gauges();
        let open = gauges.open.iter().map(|gauge| gauge.read());
        open.chain([gauges.closed]).sum()
    }
}

/// A gauge that counts towards a total.
pub(crate) struct Metered<G: Gauge> {
    gauge: Arc<G>,
    drops: Drops,
}

impl<G: Gauge> Deref for Metered<G> {
    type Target = G;

    #[inline]
    fn deref(&self) -> &G {
        &self.gauge
    }
}

impl<G: Gauge> Drop for Metered<G> {
    fn drop(&mut self) {
        let mut gauges = self.drops.gauges();
        gauges.closed = [gauges.closed, self.gauge.read()].into_iter().sum();
        let ours = Arc::as_ptr(&self.gauge);
        (gauges.open).retain(|other| !std::ptr::addr_eq(Arc::as_ptr(other), ours));
    }
}
