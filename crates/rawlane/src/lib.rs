//! Zero-copy sequenced UDP streams on verbs Raw Packet queue pairs.

mod backend;
mod endpoint;
mod error;
mod host;
mod wire;

pub use backend::capture::Capture;
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
