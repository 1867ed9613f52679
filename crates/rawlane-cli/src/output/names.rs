//! What a recording's files are called, and what becomes of older files with such names.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::file::Options;
use super::sigmf::remove_meta;
use crate::files::{self, Reserved, Role, Roles, Series};
use crate::status::usage;

pub struct Names {
    series: Series,
    /// Whether the first file has a number too.
    pub is_series: bool,
    pub has_times: bool,
    /// The present file's.
    number: u64,
    /// Files of an earlier series, which give way when the recording comes to their numbers.
    older: BTreeSet<(u64, PathBuf)>,
}

/// A run that no packet came to has left an empty file.
fn is_unused(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() == 0)
}

/// The number at which a recording would go on after the files of this name.
pub fn resumed_number(path: &Path) -> u64 {
    let last = (Series::new(path).existing().ok()).and_then(|mut all| all.pop_last());
    let last = last.or_else(|| path.exists().then(|| (0, path.into())));
    last.map_or(0, |(last, path)| last + u64::from(!is_unused(&path)))
}

impl Names {
    /// Also gives the first file. No older one is touched yet.
    pub fn reserve(path: &Path, options: &Options, roles: &Roles) -> Result<(Self, Reserved)> {
        let (series, is_series, has_times) =
            (Series::new(path), options.is_series, options.names_times);
        let mut first = if is_series {
            series.path(0, None)
        } else {
            path.into()
        };
        let resumes = roles.resumes() && !files::is_stream(path);
        let older = if is_series || resumes {
            series.existing()
        } else {
            Ok(BTreeSet::new())
        };
        let failure = || format!("cannot create {}", files::output_name(&first));
        let mut older = older.with_context(failure)?;
        if resumes && first.exists() {
            older.insert((0, first.clone()));
        }
        for (_, other) in older.iter().filter(|(_, other)| other.is_file()) {
            roles.check(other, Role::Output)?;
            files::check_unlocked(other).map_err(|cause| Role::Output.refusal(other, cause))?;
        }
        let mut number = 0;
        if resumes && let Some((last, path)) = std::mem::take(&mut older).pop_last() {
            (number, first) = match is_unused(&path) {
                true => (last, path),
                false => series.first_free(last + 1),
            };
        }
        if number < options.least_number {
            (number, first) = series.first_free(options.least_number);
        }
        older.remove(&(0, first.clone()));
        let file = roles.reserve(&first, Role::Output)?;
        if let Some((_, other)) = older.first().filter(|_| !roles.is_forced()) {
            return Err(usage(format!(
                "{other:?} exists; add --resume to go on after it, give --output another name, or \
                 add --force to replace it should the recording come to its number"
            )));
        }
        Ok((
            Self {
                series,
                is_series,
                has_times,
                number,
                older,
            },
            file,
        ))
    }

    /// The present file's name, once it is known to have this time.
    pub fn present(&self, time: Option<u64>) -> PathBuf {
        self.series
            .path(self.number, time.filter(|_| self.has_times))
    }

    /// Frees the next file's name, and gives it.
    pub fn next(&mut self, time: Option<u64>) -> Result<PathBuf> {
        self.remove_older(self.number + 1)?;
        // Any other file is nobody's to replace.
        (self.number, _) = self.series.first_free(self.number + 1);
        Ok(self.present(time))
    }

    /// Whether an earlier series begins with a file that has a time in its name.
    pub fn has_older_first(&self) -> bool {
        self.older.first().is_some_and(|&(number, _)| number == 0)
    }

    /// Removes older files, as long as their numbers follow each other.
    pub fn remove_older_series(&mut self) -> Result<()> {
        self.remove_older(0)?;
        let mut number = 1;
        while self.remove_older(number)? {
            number += 1;
        }
        Ok(())
    }

    /// `false` if none has this number.
    fn remove_older(&mut self, number: u64) -> Result<bool> {
        let own = self
            .older
            .range((number, PathBuf::new())..(number + 1, PathBuf::new()));
        let own: Vec<_> = own.cloned().collect();
        for older @ (_, path) in &own {
            match remove_meta(path).and_then(|()| files::remove(path)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("cannot remove {path:?}"))?,
            }
            self.older.remove(older);
        }
        Ok(!own.is_empty())
    }

    /// Names the older files that were left alone, as a wildcard would take them for ours.
    pub fn warning(&self) -> Option<String> {
        let (_, first) = self.older.first()?;
        let more = match self.older.len() - 1 {
            0 => "is".into(),
            more => format!("and {more} more with such names are"),
        };
        Some(format!("{first:?} {more} not part of this recording"))
    }
}
