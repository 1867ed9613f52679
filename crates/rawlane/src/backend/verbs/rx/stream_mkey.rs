//! The interleaved mkey that all of a stream's queues write through.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::backend::verbs::objects::{Context, InterleavedMkey, Registrations};
use crate::error::Result;
use crate::memory::Table;
use crate::queue::KeySetup;

/// An mkey that stays as it is for as long as a queue holds this.
pub(super) struct Pointed {
    pub lkey: u32,
    table: Weak<Table>,
    mkey: Mutex<InterleavedMkey>,
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct StreamMkey {
    latest: Arc<Mutex<Arc<Pointed>>>,
    context: Arc<Context>,
    setup: KeySetup,
}

impl Pointed {
    fn nowhere(context: &Arc<Context>, setup: KeySetup) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            lkey: 0,
            table: Weak::new(),
            mkey: Mutex::new(InterleavedMkey::new(context, setup)?),
        }))
    }
}

impl StreamMkey {
    /// `None` on the verbs back end, which scatters instead.
    pub(crate) fn new(context: &Arc<Context>, setup: KeySetup) -> Result<Option<Self>> {
        if context.mlx5.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            latest: Arc::new(Mutex::new(Pointed::nowhere(context, setup)?)),
            context: Arc::clone(context),
            setup,
        }))
    }

    /// Only the first queue to ask for a table waits for the card.
    pub(super) fn point_at(
        &self,
        table: &Arc<Table>,
        memory: &Registrations,
    ) -> Result<Arc<Pointed>> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.table.as_ptr() != Arc::as_ptr(table) {
            // Other queues may still have descriptors for the table before.
            if Arc::strong_count(&latest) > 1 {
                *latest = Pointed::nowhere(&self.context, self.setup)?;
            }
            let own = Arc::get_mut(&mut latest).expect("no queue holds it");
            let mkey = own.mkey.get_mut().unwrap_or_else(PoisonError::into_inner);
            own.table = Weak::new();
            (own.lkey, own.table) = (mkey.configure(table, memory)?, Arc::downgrade(table));
        }
        Ok(Arc::clone(&latest))
    }
}
