//! Numbered files. For `rec.bin` they are `rec-000000.bin`, `rec-000001.bin` and so on, or with
//! their times `rec-000000-20260131T235900Z.bin`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::civil::DateTime;

use crate::text::timestamp;

const DIGITS: usize = 6;
const TIME: &str = "%Y%m%dT%H%M%SZ";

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

    /// `time` is in nanoseconds since 1970.
    pub fn path(&self, number: u64, time: Option<u64>) -> PathBuf {
        let mut name = self.prefix.clone();
        name.push(format!("{number:0DIGITS$}"));
        if let Some(time) = time {
            name.push(format!("-{}", timestamp(time).strftime(TIME)));
        }
        name.push(&self.suffix);
        self.directory.join(name)
    }

    /// The first number from this one on whose plain name no file has, and that name.
    pub fn first_free(&self, from: u64) -> (u64, PathBuf) {
        let mut all = (from..).map(|number| (number, self.path(number, None)));
        (all.find(|(_, path)| !path.exists())).expect("the names never end")
    }

    /// The files that bear its names already, with their numbers.
    pub fn existing(&self) -> io::Result<BTreeSet<(u64, PathBuf)>> {
        let mut files = BTreeSet::new();
        for entry in fs::read_dir(Path::new(".").join(&self.directory))? {
            let name = entry?.file_name();
            files.extend((self.number(&name)).map(|number| (number, self.directory.join(name))));
        }
        // A longer number is ours only if the count has come that far.
        for (long, path) in files.split_off(&(10_u64.pow(DIGITS as u32), PathBuf::new())) {
            if files.last().is_some_and(|&(last, _)| long - last <= 1) {
                files.insert((long, path));
            }
        }
        Ok(files)
    }

    fn number(&self, name: &OsStr) -> Option<u64> {
        let rest = name.as_bytes().strip_prefix(self.prefix.as_bytes())?;
        let middle = str::from_utf8(rest.strip_suffix(self.suffix.as_bytes())?).ok()?;
        let digits = match middle.split_once('-') {
            Some((digits, time)) => DateTime::strptime(TIME, time).ok().and(Some(digits))?,
            None => middle,
        };
        let number = digits.parse().ok()?;
        (format!("{number:0DIGITS$}") == digits).then_some(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_in_order_and_only_they_are_recognised() {
        let series = Series::new("a/rec.v1.bin".as_ref());
        assert_eq!(series.path(12, None), Path::new("a/rec.v1-000012.bin"));
        assert_eq!(
            Series::new("rec".as_ref()).path(0, None),
            Path::new("rec-000000")
        );
        let timed = series.path(12, Some(1_700_000_000_900_000_000));
        assert_eq!(timed, Path::new("a/rec.v1-000012-20231114T221320Z.bin"));
        for ours in ["rec.v1-000012.bin".as_ref(), timed.file_name().unwrap()] {
            assert_eq!(series.number(ours), Some(12));
        }
        for other in [
            "rec.v1-12.bin",
            "rec.v1-+00012.bin",
            "rec.v1.bin",
            "rec.v1-000012-old.bin",
        ] {
            assert_eq!(series.number(other.as_ref()), None, "{other}");
        }
    }
}
