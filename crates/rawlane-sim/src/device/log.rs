//! Where the device says what a program did wrong, and what it does itself.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use crate::sys::{self, Errno};
use crate::wire::{Tally, Wire};

#[derive(Clone)]
pub struct Log {
    wire: Arc<Wire>,
    /// Takes the lines in place of standard error.
    capture: Option<Sender<String>>,
}

impl Log {
    pub fn new(wire: Arc<Wire>, capture: Option<Sender<String>>) -> Self {
        Self { wire, capture }
    }

    fn write(&self, kind: &str, message: impl Display) {
        match &self.capture {
            Some(lines) => drop(lines.send(format!("{kind}: {message}"))),
            None => sys::say_as(kind, message),
        }
    }

    /// Reports a broken rule.
    pub fn say(&self, message: impl Display) {
        self.count(Tally::BrokenRules, 1);
        self.write("", message);
    }

    /// Reports what a right program may meet too, but a wrong one would not expect.
    pub fn note(&self, message: impl Display) {
        self.write(" note", message);
    }

    pub fn is_tracing(&self) -> bool {
        self.wire.config.trace
    }

    pub fn trace(&self, message: impl Display) {
        if self.is_tracing() {
            self.write(" trace", message);
        }
    }

    pub fn count(&self, tally: Tally, count: usize) {
        self.wire.count(tally, count);
    }

    /// Says what the card lacks. That breaks no rule: asking is how a program finds out.
    pub fn decline<T>(&self, errno: Errno, message: impl Display) -> Result<T, Errno> {
        self.note(message);
        Err(errno)
    }

    /// Says why a command fails.
    pub fn refuse<T>(&self, errno: Errno, message: impl Display) -> Result<T, Errno> {
        self.say(message);
        Err(errno)
    }
}
