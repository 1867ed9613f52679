//! The block memory that a stream's queues may write.
//!
//! Registering takes long enough to lose packets. So the first memory is registered before the stream
//! starts, and any that its shape calls for later by a thread, while the packets are copied.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::backend::verbs::objects::{Context, Registrations};
use crate::error::Result;
use crate::host;
use crate::memory::{Exclusive, Region, Table};

const THREAD: (&str, &str) = ("rawlane-memory", "register memory");

struct Attempt {
    regions: Vec<Arc<Region>>,
    outcome: Arc<OnceLock<Result<Registrations>>>,
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct BlockMemory {
    latest: Arc<Mutex<Attempt>>,
    context: Arc<Context>,
}

impl BlockMemory {
    pub(crate) fn register(context: &Arc<Context>, memory: &Exclusive) -> Result<Self> {
        let first = Attempt {
            outcome: Arc::new(Ok(Registrations::new(context, memory.regions())?).into()),
            regions: memory.regions().cloned().collect(),
        };
        Ok(Self {
            latest: Arc::new(Mutex::new(first)),
            context: Arc::clone(context),
        })
    }

    fn latest(&self) -> MutexGuard<'_, Attempt> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while the table's memory is being registered, and `Some(None)` if that has failed.
    pub(super) fn of(&self, table: &Arc<Table>) -> Option<Option<Registrations>> {
        let mut latest = self.latest();
        if !(latest.regions.iter().map(Arc::as_ptr)).eq(table.regions().iter().map(Arc::as_ptr)) {
            let next = Attempt {
                regions: table.regions().into(),
                outcome: Arc::default(),
            };
            let (outcome, context) = (Arc::clone(&next.outcome), Arc::clone(&self.context));
            let (old, table) = (std::mem::replace(&mut *latest, next), Arc::clone(table));
            let register = move || {
                drop(old);
                _ = outcome.set(Registrations::new(&context, table.regions()));
            };
            if let Err(error) = host::spawn(THREAD, register) {
                _ = latest.outcome.set(Err(error));
            }
        }
        Some(latest.outcome.get()?.as_ref().ok().cloned())
    }

    /// Deregistering waits for the firmware too.
    pub(super) fn release(old: Registrations) {
        if !old.is_shared() {
            _ = host::spawn(THREAD, move || drop(old));
        }
    }

    pub(super) fn warning(&self) -> Option<String> {
        let latest = self.latest();
        let error = latest.outcome.get()?.as_ref().err()?;
        Some(format!(
            "payloads are copied, as the stream needs new memory: {error}"
        ))
    }
}
