//! Stream formats: how to read a datagram, predict the next ones, and write them. It does no I/O.
//!
//! A [`Layout`] is what the user states. It may start from a preset, which is one file in
//! `presets/`. `docs/formats.md` describes them for users.

mod boundaries;
mod content;
mod counter;
mod dialect;
mod field;
mod head;
mod layout;
mod looping;
mod outline;
mod preset;
mod presets;
mod reading;
mod signal;
mod spacing;
mod template;
mod time;
mod writer;

pub(crate) use boundaries::Boundaries;
pub use content::{Content, Encoding};
pub use field::Field;
pub(crate) use head::Head;
pub(crate) use layout::{Ends, Items, SourceId, WantedEnds};
pub use layout::{Layout, SourceField, SourceList};
pub use looping::Looper;
pub(crate) use preset::{Fraction, HeapData, Keying, Mark, Preset, Stamper};
pub(crate) use presets::immediate_items;
pub use presets::{Format, Sample};
pub(crate) use reading::{Counters, Prefix, Reading, Reject, Role};
pub(crate) use signal::{Said, Signal};
pub(crate) use spacing::{Showing, Spacing, Step};
pub(crate) use template::{Advance, FrameSteps, NextHeader, Template};
pub(crate) use time::{Clock, Part, Time};
pub(crate) use writer::{Control, Place, Settings, Slots, Stretch, Writer};
