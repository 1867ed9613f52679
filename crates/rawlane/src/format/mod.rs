//! Stream formats: how to read a datagram, and how to predict the next ones. It does no I/O.
//!
//! A [`Layout`] is what the user states. It may start from a preset, which is one file in
//! `presets/`. `docs/formats.md` describes them for users.

mod boundaries;
mod dialect;
mod field;
mod layout;
mod outline;
mod preset;
mod presets;
mod reading;
mod spacing;
mod template;

pub(crate) use boundaries::Boundaries;
pub use field::Field;
pub(crate) use layout::{Items, KeyWriter, SourceId};
pub use layout::{Layout, SourceField, SourceList};
pub(crate) use preset::{Fraction, HeapData, Keying, Preset, Stamper};
pub(crate) use presets::immediate_items;
pub use presets::{Format, Sample};
pub(crate) use reading::{Counters, Prefix, Reading, Reject, Role};
pub(crate) use spacing::Spacing;
pub(crate) use template::{Advance, FrameSteps, Template};
