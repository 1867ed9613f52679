//! What a block's packets say of themselves.

use super::Block;
use crate::place::Context;

impl Block {
    /// The names and values of the fields of a slot's header. `docs/formats.md` lists each preset's.
    /// A lost packet has none, and nor has a layout without a preset.
    pub fn fields(&self, slot: usize) -> Vec<(&'static str, u64)> {
        self.0.head(slot).map_or(Vec::new(), |head| head.fields())
    }

    /// One of those [`fields`](Self::fields).
    pub fn field(&self, slot: usize, name: &str) -> Option<u64> {
        let mut fields = self.fields(slot).into_iter();
        fields.find_map(|(own, value)| (own == name).then_some(value))
    }

    /// When a slot's first sample was taken, by the stream's own clock, in nanoseconds since 1970.
    /// VDIF, CODIF, DIFI and VITA 49 have such a clock.
    ///
    /// Until the stream's pace is known, a frame has the time of its second, and a lost one has none.
    pub fn stream_time(&self, slot: usize) -> Option<u64> {
        self.0.stream_time(slot)
    }

    /// What each source has said of this block's samples, in the order of their stream ids. It is
    /// empty until a context packet has come. A change begins a new [`segment`](Self::segment).
    pub fn context(&self) -> &[Context] {
        self.0.context.as_deref().unwrap_or_default()
    }
}
