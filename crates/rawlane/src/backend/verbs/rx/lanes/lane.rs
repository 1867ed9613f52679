//! One lane: its parts on the card.

use std::sync::Arc;

use super::ring::ChunkRing;
use super::routes::Routes;
use crate::backend::verbs::completions::Completions;
use crate::backend::verbs::objects::InterleavedMkey;
use crate::backend::verbs::rx::subscription::Subscription;

/// In the order of teardown.
pub(super) struct Entry {
    pub subscription: Option<Arc<Subscription>>,
    pub ring: ChunkRing,
    pub mkey: Option<InterleavedMkey>,
    pub cq_use: CqUse,
}

/// Where a lane's completions go.
pub(super) enum CqUse {
    Own(Completions),
    /// To the receiver's [`SharedCq`], where they carry this name.
    Shared {
        name: u32,
    },
}

/// The completions of all a receiver's lanes.
pub(super) struct SharedCq {
    pub completions: Completions,
    pub routes: Routes,
}

impl CqUse {
    /// The lane's completions, and its name in them if they are shared.
    #[inline]
    pub(super) fn open<'a>(
        &'a mut self,
        shared: &'a mut Option<SharedCq>,
    ) -> (&'a mut Completions, Option<u32>) {
        match self {
            Self::Own(own) => (own, None),
            Self::Shared { name } => {
                let shared = shared.as_mut().expect("shared completions");
                (&mut shared.completions, Some(*name))
            }
        }
    }

    #[inline]
    pub(super) fn has_own_overrun(&self) -> bool {
        matches!(self, Self::Own(own) if own.has_overrun())
    }
}
