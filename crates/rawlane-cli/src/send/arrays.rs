//! The files of a pattern's arrays, read as the payloads that they were dealt out from.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use rawlane::Pattern;
use rawlane_options::{Input, Limits};

use crate::files::of_arrays;
use crate::signals::Stop;
use crate::status::usage;

pub struct Arrays {
    pattern: Pattern,
    /// Each with room for its part of one read.
    files: Vec<(Input, Vec<u8>)>,
    turns: u64,
    turns_read: u64,
}

impl Arrays {
    /// `path` stands for all of the files.
    pub fn open(path: &Path, pattern: &Pattern, stop: &Stop) -> Result<Self> {
        let (paths, arrays) = (of_arrays(path, Some(pattern)), pattern.arrays());
        let not_regular = || {
            usage(format!(
                "--pattern has {arrays} arrays, and each needs a regular file; give a name such as \
                 rec.bin, which stands for rec.0.bin, rec.1.bin and so on"
            ))
        };
        let (mut files, mut lens) = (Vec::new(), Vec::new());
        for (array, own) in paths.iter().enumerate().filter(|_| paths.len() == arrays) {
            let input = Input::open(own, stop.handle(), Limits::default()).with_context(|| {
                format!("with --pattern, {path:?} stands for a file for each array, and that of array {array} is needed")
            })?;
            lens.push(input.reopen()?.ok_or_else(not_regular)?.1);
            files.push((input, Vec::new()));
        }
        if files.is_empty() {
            return Err(not_regular());
        }
        let turns = pattern.turns_in(lens.into_iter());
        Ok(Self {
            turns: turns.with_context(|| format!("cannot send the arrays of {path:?}"))?,
            pattern: pattern.clone(),
            files,
            turns_read: 0,
        })
    }

    pub fn names(&self) -> String {
        Vec::from_iter(self.files.iter().map(|(input, _)| input.name())).join(" and ")
    }

    /// Of all the payloads.
    pub fn len(&self) -> u64 {
        self.turns * self.pattern.len() as u64
    }

    /// Tells whether there is anything to read.
    pub fn rewind(&mut self) -> rawlane::Result<bool> {
        self.turns_read = 0;
        (self.files.iter_mut()).try_fold(true, |all, (input, _)| Ok(input.rewind()? && all))
    }
}

/// It gives whole turns, so it needs room for one.
impl Read for Arrays {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let turns = ((into.len() / self.pattern.len()) as u64).min(self.turns - self.turns_read);
        for ((input, bytes), row_len) in self.files.iter_mut().zip(self.pattern.row_lens()) {
            bytes.resize(turns as usize * row_len, 0);
            input.read_exact(bytes)?;
        }
        let arrays = Vec::from_iter(self.files.iter().map(|(_, bytes)| &bytes[..]));
        let len = turns as usize * self.pattern.len();
        (self.pattern.gather(&arrays, &mut into[..len])).map_err(io::Error::other)?;
        self.turns_read += turns;
        Ok(len)
    }
}
