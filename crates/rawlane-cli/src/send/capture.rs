//! The capture that is written in place of sending.

use std::io::{self, Write};

use crate::files::Reserved;

/// An older file keeps its contents until there is something to put in their place.
pub struct Claiming(pub Reserved);

impl Write for Claiming {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.claim()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
