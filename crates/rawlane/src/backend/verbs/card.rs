//! An open verbs card.

use std::ops::Deref;
use std::sync::Arc;

use super::objects::Context;
use crate::device::Device;

/// A device that is known to be a verbs card.
#[derive(Clone)]
pub(crate) struct Card {
    pub context: Arc<Context>,
    pub device: Device,
}

impl Deref for Card {
    type Target = Device;

    #[inline]
    fn deref(&self) -> &Device {
        &self.device
    }
}
