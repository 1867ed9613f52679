//! Rotation: when a recording goes on in a new file, and what the files are called.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

const DIGITS: usize = 6;
/// Packets that are put in order step back in time a little. A clock that is set steps further.
const CLOCK_STEP: u64 = 1_000_000_000;

/// Decides where each file ends.
#[derive(Clone, Copy)]
pub struct Rotation {
    size: Option<u64>,
    /// In nanoseconds.
    period: Option<u64>,
    period_start: Option<u64>,
}

impl Rotation {
    pub fn new(size: Option<u64>, period: Option<Duration>) -> Self {
        Self {
            size,
            period: period.map(|period| period.as_nanos() as u64),
            period_start: None,
        }
    }

    pub fn is_on(&self) -> bool {
        self.size.is_some() || self.period.is_some()
    }

    /// Whether data of this time, which would bring the file to `len` bytes, belongs in the next.
    pub fn is_due(&mut self, len: u64, time: Option<u64>) -> bool {
        let is_full = self.size.is_some_and(|size| len > size);
        let Some((period, time)) = self.period.zip(time) else {
            return is_full;
        };
        let start = self.period_start.get_or_insert(time);
        let next_start = match time.checked_sub(*start) {
            Some(elapsed) => time - elapsed % period,
            None if *start - time > period.max(CLOCK_STEP) => time,
            None => *start,
        };
        std::mem::replace(start, next_start) != next_start || is_full
    }
}

/// For `rec.bin`: `rec-000000.bin`, `rec-000001.bin` and so on.
pub struct Series {
    directory: PathBuf,
    prefix: OsString,
    suffix: OsString,
}

impl Series {
    pub fn new(path: &Path) -> Self {
        let (mut prefix, mut suffix) = (
            path.file_stem().unwrap_or_default().to_owned(),
            OsString::new(),
        );
        prefix.push("-");
        suffix.extend(
            path.extension()
                .into_iter()
                .flat_map(|end| [".".as_ref(), end]),
        );
        Self {
            directory: path.with_file_name(""),
            prefix,
            suffix,
        }
    }

    pub fn path(&self, index: u64) -> PathBuf {
        let mut name = self.prefix.clone();
        name.push(format!("{index:0DIGITS$}"));
        name.push(&self.suffix);
        self.directory.join(name)
    }

    /// The numbers of the files that bear its names already.
    pub fn existing(&self) -> io::Result<BTreeSet<u64>> {
        let mut indexes = BTreeSet::new();
        for entry in fs::read_dir(Path::new(".").join(&self.directory))? {
            indexes.extend(self.index(&entry?.file_name()));
        }
        // A longer number is ours only if the count has come that far.
        for long in indexes.split_off(&10_u64.pow(DIGITS as u32)) {
            if indexes.contains(&(long - 1)) {
                indexes.insert(long);
            }
        }
        Ok(indexes)
    }

    fn index(&self, name: &OsStr) -> Option<u64> {
        let rest = name.as_bytes().strip_prefix(self.prefix.as_bytes())?;
        let digits = str::from_utf8(rest.strip_suffix(self.suffix.as_bytes())?).ok()?;
        let index = digits.parse().ok()?;
        (self.path(index).file_name() == Some(name)).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_in_order_and_only_they_are_recognised() {
        let series = Series::new("a/rec.v1.bin".as_ref());
        assert_eq!(series.path(12), Path::new("a/rec.v1-000012.bin"));
        assert_eq!(Series::new("rec".as_ref()).path(0), Path::new("rec-000000"));
        assert_eq!(series.index("rec.v1-000012.bin".as_ref()), Some(12));
        for other in ["rec.v1-12.bin", "rec.v1-+00012.bin", "rec.v1.bin"] {
            assert_eq!(series.index(other.as_ref()), None, "{other}");
        }
    }

    #[test]
    fn periods_keep_their_phase_and_follow_a_clock_that_is_set_back() {
        let mut rotation = Rotation::new(None, Some(Duration::from_secs(10)));
        let seconds = [103, 112, 113, 112, 122, 145, 152, 153, 50, 59, 60];
        let due = |second: &u64| rotation.is_due(1, Some(second * 1_000_000_000));
        assert_eq!(
            seconds.into_iter().filter(due).collect::<Vec<_>>(),
            [113, 145, 153, 50, 60]
        );
    }
}
