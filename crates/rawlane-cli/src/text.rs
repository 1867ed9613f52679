//! Text for people: quantities, and names that stay text wherever they are shown.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Whether a character only shows itself: it moves no cursor, and turns no text round.
fn is_plain(character: char) -> bool {
    // After another character, an accent counts as printable too.
    let pair = format!("a{character}");
    matches!(character, '"' | '\'' | '\\') || pair.escape_debug().count() == 2
}

/// `text` with all that is not plain spelled out, as `\u{1b}` is.
pub fn printable(text: &str) -> String {
    let spell = |character: char| match is_plain(character) {
        true => character.to_string(),
        false => character.escape_default().to_string(),
    };
    text.chars().map(spell).collect()
}

/// An error and its causes. The library's messages already include theirs.
pub fn described(error: &anyhow::Error) -> String {
    let ours = error.chain().position(|link| link.is::<rawlane::Error>());
    let links = error.chain().take(ours.map_or(usize::MAX, |at| at + 1));
    links
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// One word of a shell's command line, in plain characters.
pub fn quoted(word: &OsStr) -> String {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+,-./:@_".contains(byte);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.as_bytes().iter().all(is_bare) => text.into(),
        Some(text) if text.chars().all(is_plain) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            let spell = |byte: &u8| match is_bare(byte) {
                true => char::from(*byte).to_string(),
                false => format!("\\{byte:03o}"),
            };
            format!(
                "$'{}'",
                word.as_bytes().iter().map(spell).collect::<String>()
            )
        }
    }
}

/// To three figures, with a decimal prefix: `12.3 Mb/s`.
pub fn quantity(value: f64, unit: &str) -> String {
    const PREFIXES: [&str; 5] = ["", "k", "M", "G", "T"];
    let fits = |power: &i32| value < 999.5 * 1000_f64.powi(*power);
    let power = (0..4).find(fits).unwrap_or(4);
    let text = format!(
        "{} {}{unit}",
        figures(value / 1000_f64.powi(power)),
        PREFIXES[power as usize]
    );
    text.trim_end().into()
}

pub fn duration(seconds: f64) -> String {
    let (unit, name) = time_unit(seconds);
    format!("{} {name}", figures(seconds / unit))
}

/// From nanoseconds since 1970.
pub fn timestamp(nanoseconds: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(nanoseconds.into()).expect("64 bits end in the year 2554")
}

/// The unit that suits a time, in seconds, and its name.
pub fn time_unit(seconds: f64) -> (f64, &'static str) {
    match seconds {
        ..1e-6 => (1e-9, "ns"),
        ..1e-3 => (1e-6, "µs"),
        ..1.0 => (1e-3, "ms"),
        ..300.0 => (1.0, "s"),
        ..18_000.0 => (60.0, "min"),
        ..432_000.0 => (3600.0, "h"),
        _ => (86_400.0, "d"),
    }
}

/// About three figures, without zeros at the end.
pub fn figures(value: f64) -> String {
    let text = match value {
        99.95.. => return format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    };
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// `1 packet`, `2,000 packets`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", indicatif::HumanCount(count))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_each_word_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let alphabet = b"a 1'\"\\$`&|;<>*?~!#[]{}=\n\x1b\xc3\xa9\xff";
        let mut word = |len| {
            (0..len)
                .map(|_| *rng.choice(alphabet).unwrap())
                .collect::<Vec<u8>>()
        };
        let words: Vec<_> = (0..500).map(|index| word(index % 6)).collect();
        let quoted: Vec<_> = words
            .iter()
            .map(|word| quoted(OsStr::from_bytes(word)))
            .collect();
        let script = format!("printf '%s\\0' {}", quoted.join(" "));
        assert!(script.chars().all(is_plain));
        let output = Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn what_a_terminal_would_obey_is_spelled_out() {
        assert_eq!(
            printable("e\u{301} 'x'\x1b[2J\u{202e}\u{9b}\n"),
            "e\u{301} 'x'\\u{1b}[2J\\u{202e}\\u{9b}\\n"
        );
    }

    #[test]
    fn quantities() {
        assert_eq!(quantity(0.0, "b/s"), "0 b/s");
        assert_eq!(quantity(999.6, ""), "1 k");
        assert_eq!(quantity(12_345_678.0, "b/s"), "12.3 Mb/s");
        assert_eq!(quantity(1e11, "b/s"), "100 Gb/s");
        assert_eq!(duration(0.025), "25 ms");
        assert_eq!(duration(5400.0), "90 min");
    }
}
