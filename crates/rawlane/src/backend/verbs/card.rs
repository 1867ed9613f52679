//! An open verbs card.

use std::ops::Deref;
use std::sync::Arc;

use super::objects::Context;
use crate::queue::Link;

/// A link that is known to be a verbs card.
#[derive(Clone)]
pub(crate) struct Card {
    pub context: Arc<Context>,
    pub link: Link,
}

impl Deref for Card {
    type Target = Link;

    #[inline]
    fn deref(&self) -> &Link {
        &self.link
    }
}
