//! Zero-copy sequenced UDP streams on verbs Raw Packet queue pairs.

mod error;

pub use error::{Error, ErrorKind, Result};
