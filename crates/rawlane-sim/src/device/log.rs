//! Where the device says what a program did wrong.

use std::fmt::Display;
use std::sync::mpsc::Sender;

use crate::sys::{self, Errno};

#[derive(Clone, Default)]
pub struct Log {
    /// Takes the lines in place of standard error.
    pub capture: Option<Sender<String>>,
}

impl Log {
    pub fn say(&self, message: impl Display) {
        match &self.capture {
            Some(lines) => drop(lines.send(message.to_string())),
            None => sys::say(message),
        }
    }

    /// Says why a command fails.
    pub fn refuse<T>(&self, errno: Errno, message: impl Display) -> Result<T, Errno> {
        self.say(message);
        Err(errno)
    }
}
