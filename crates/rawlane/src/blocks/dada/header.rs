//! The text that tells a ring's readers of each transfer.

use crate::error::{Error, Result};

/// For our own lines, and those that readers add.
const MARGIN: usize = 384;

/// The user's lines.
#[derive(Debug, Clone, Default)]
pub(super) struct Header(Vec<String>);

/// What a transfer's header says of the stream.
pub(super) struct Facts {
    /// When the count began, in nanoseconds since 1970, and whether it is the stream's first.
    pub start_time: u64,
    pub is_first_count: bool,
    /// The bytes since then, those of gaps included.
    pub offset: u64,
    pub first_key: u64,
    /// Where rows have one size.
    pub row_len: Option<u64>,
}

fn name(line: &str) -> &str {
    line.split_whitespace().next().unwrap_or_default()
}

/// Whether PSRDADA's readers would find the line's name and value.
fn is_readable(line: &str) -> bool {
    let is_name = |letter: char| letter.is_ascii_graphic() && letter != '=';
    let has_equals = (line.split_whitespace().nth(1)).is_some_and(|word| word.starts_with('='));
    !line.contains(|letter: char| letter.is_control() && letter != '\t')
        && (line.starts_with('#') || name(line).chars().all(is_name) && !has_equals)
}

impl Header {
    /// The text may be a recording's header, which is padded with zeros.
    pub(super) fn add(&mut self, text: &str) {
        let text = text.split('\0').next().unwrap_or_default();
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        for line in lines.map(str::trim).filter(|line| !line.is_empty()) {
            let is_same = |old: &&mut String| !line.starts_with('#') && name(old) == name(line);
            match self.0.iter_mut().find(is_same) {
                Some(old) => *old = line.into(),
                None => self.0.push(line.into()),
            }
        }
    }

    fn value(&self, wanted: &str) -> Option<&str> {
        let line = self.0.iter().find(|line| name(line) == wanted)?;
        line.split('#').next()?.split_whitespace().nth(1)
    }

    pub(super) fn has_start(&self) -> bool {
        self.value("UTC_START").is_some()
    }

    fn number(&self, name: &str) -> Result<Option<u64>> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                Error::invalid(format!(
                    "the header's {name} is {text:?}; give a whole number, or leave it out"
                ))
            })
        };
        self.value(name).map(parse).transpose()
    }

    /// Refuses what cannot go into a header buffer of this size.
    pub(super) fn check(&self, buffer_len: usize) -> Result<()> {
        if let Some(line) = self.0.iter().find(|line| !is_readable(line)) {
            let start: String = line.chars().take(40).collect();
            return Err(Error::invalid(format!(
                "the header has the line {start:?}; give ASCII text with lines such as `NBIT 8`"
            )));
        }
        self.number("OBS_OFFSET")?;
        let needed = MARGIN + self.0.iter().map(|line| line.len() + 1).sum::<usize>();
        let size = self.number("HDR_SIZE")?.unwrap_or(needed as u64);
        Err(Error::invalid(if size < needed as u64 {
            format!("the header needs {needed} bytes; raise its HDR_SIZE, or leave that out")
        } else if size > buffer_len as u64 {
            format!(
                "the header needs {size} bytes, and the ring has {buffer_len} for it; make the ring \
                 with `dada_db -a {}`",
                size.div_ceil(4096).saturating_mul(4096)
            )
        } else {
            return Ok(());
        }))
    }

    /// A whole header buffer.
    pub(super) fn of(&self, facts: &Facts, buffer_len: usize) -> Vec<u8> {
        let time = jiff::Timestamp::from_nanosecond(facts.start_time.into()).unwrap_or_default();
        let start = format!("UTC_START {}", time.strftime("%Y-%m-%d-%H:%M:%S"));
        let mut all = Self::default();
        all.add(&format!("HDR_VERSION 1.0\nHDR_SIZE {buffer_len}\n{start}"));
        (facts.row_len.iter()).for_each(|len| all.add(&format!("RESOLUTION {len}")));
        // A template's line that has no value asks for ours.
        for line in &self.0 {
            if self.value(name(line)).is_some() || all.value(name(line)).is_none() {
                all.add(line);
            }
        }
        let mut offset = facts.offset;
        match facts.is_first_count {
            true => {
                offset =
                    offset.saturating_add(self.number("OBS_OFFSET").ok().flatten().unwrap_or(0))
            }
            false => all.add(&start),
        }
        all.add(&format!(
            "OBS_OFFSET {offset}\nFIRST_KEY {}",
            facts.first_key
        ));
        let mut bytes = (all.0.join("\n") + "\n").into_bytes();
        bytes.resize(buffer_len, 0);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(header: &Header, is_first_count: bool) -> String {
        let facts = Facts {
            start_time: 1_700_000_000_900_000_000,
            is_first_count,
            offset: 64,
            first_key: 7,
            row_len: Some(32),
        };
        let bytes = header.of(&facts, 4096);
        assert_eq!(bytes.len(), 4096);
        let text = String::from_utf8(bytes).unwrap();
        text.trim_end_matches('\0').replace('\n', "|")
    }

    #[test]
    fn lines_that_a_reader_would_not_understand_are_refused() {
        let check = |bytes: &[u8]| {
            let mut header = Header::default();
            header.add(&String::from_utf8_lossy(bytes));
            header.check(4096).map_err(|error| error.to_string())
        };
        assert_eq!(check(b"#=\xe9\nNBIT\t8 # n=8\nOBSERVER Jos\xe9"), Ok(()));
        for bytes in [&b"\xff\xfeN\0B\0"[..], b"A \x02", b"NBIT=8", b"NBIT = 8"] {
            assert!(check(bytes).unwrap_err().contains("such as `NBIT 8`"));
        }
    }

    #[test]
    fn the_users_lines_replace_ours_but_for_what_a_new_count_makes_wrong() {
        let mut header = Header::default();
        assert_eq!(
            text(&header, true),
            "HDR_VERSION 1.0|HDR_SIZE 4096|UTC_START 2023-11-14-22:13:20|RESOLUTION 32|\
             OBS_OFFSET 64|FIRST_KEY 7|"
        );
        header.add("\u{feff}# a\r\n\r\n# a\n NBIT\t4\nHDR_SIZE # left open\nRESOLUTION 1\0NPOL 2");
        header.add("NBIT 8\nUTC_START 2020-01-01-00:00:00\nOBS_OFFSET 100 # bytes");
        assert_eq!(
            text(&header, true),
            "HDR_VERSION 1.0|HDR_SIZE 4096|UTC_START 2020-01-01-00:00:00|RESOLUTION 1|# a|# a|\
             NBIT 8|OBS_OFFSET 164|FIRST_KEY 7|"
        );
        let later = text(&header, false);
        assert!(later.contains("|UTC_START 2023-11-14") && later.contains("|OBS_OFFSET 64|"));
    }
}
