//! Opening a capture. It is done here, above the back end, because a capture that has no layout
//! yet needs the formats to split what GSO or GRO has joined.

use std::io::Read;
use std::path::Path;

use crate::backend::capture::Capture;
use crate::error::Result;
use crate::format::Boundaries;

impl Capture {
    /// Opens a capture file and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::of_file(path.as_ref(), Box::new(Boundaries::by_any_layout()))
    }

    /// Reads a capture from a pipe or any other reader, starting with its header.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Result<Self> {
        Self::of_reader(Box::new(reader), Box::new(Boundaries::by_any_layout()))
    }
}
