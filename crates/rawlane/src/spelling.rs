//! How errors and warnings name an option.
//!
//! A message is written with the command's flag, as in `--backend socket`. [`spelled`] turns that
//! into what the caller would write. The command, the C library and the Python module each link
//! a copy of this crate and are its only caller, so one setting serves a whole copy.

use std::sync::atomic::{AtomicU8, Ordering};

/// The way in which a caller writes an option.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// `backend(Backend::Socket)`, for Rust. It is the default.
    Methods,
    /// `--backend socket`, for the command and for C.
    Flags,
    /// `backend="socket"`, for Python.
    Keywords,
}

static CHOSEN: AtomicU8 = AtomicU8::new(Spelling::Methods as u8);

/// The flags whose method has another name. One with brackets stands as it is.
const METHODS: &[(&str, &str)] = &[
    ("backup-dst", "Capture::backup_to"),
    ("backup-interface", "backup(_, interface)"),
    ("dst", "Capture::destination"),
    ("format", "Layout::preset"),
    ("match", "Layout::matching"),
    ("no-gro", "without_gro"),
    ("pace", "own_pace"),
    ("rq", "queue"),
    ("seq", "Layout::key"),
    ("seq-outer", "Layout::outer"),
    ("seq-step", "Layout::step"),
    ("speed", "own_pace(speed)"),
];

/// The flags that take no value.
const SWITCHES: &[&str] = &[
    "all",
    "busy-poll",
    "card-pacing",
    "card-timing",
    "fill-checksums",
    "force",
    "keep-headers",
    "no-direct-io",
    "no-gro",
    "resume",
    "sniff",
    "software-checksums",
    "split",
    "time-in-names",
    "timestamps",
    "unkeyed",
    "wide-completions",
];

/// The values that look like any other word, each with its flag and its enum, if Rust has one.
const CHOICES: &[(&str, Option<&str>, &str)] = &[
    ("backend", Some("Backend"), "auto mlx5 verbs xdp socket"),
    ("cores", None, "near"),
    ("encoding", None, "mono rgb"),
    ("fill", Some("Fill"), "zero skip"),
    (
        "format",
        Some("Format"),
        "rtp st2110-20 vita49 difi spead vdif vtp codif moldudp64 sls chdr gvsp ecpri avtp",
    ),
    ("key-setup", Some("KeySetup"), "umr devx"),
    ("match", None, "sender"),
    ("pace", None, "capture format none"),
    ("rq", Some("Queue"), "plain striding interleaved"),
    ("source", None, "sender sender-ip destination"),
];

impl Spelling {
    /// Has all later messages spelled in this way.
    pub fn choose(self) {
        CHOSEN.store(self as u8, Ordering::Relaxed);
    }

    /// `message` with its flags in this spelling. Text in backticks or double quotes is a command
    /// or a user's own, and stays.
    pub fn spell(self, message: String) -> String {
        if self == Self::Flags || !message.contains("--") {
            return message;
        }
        let (mut spelled, mut rest) = (String::new(), message.as_str());
        while let Some(first) = rest.chars().next() {
            let starts_word = spelled.is_empty() || spelled.ends_with([' ', '\n', '(', '\'']);
            if let Some(mention) = Mention::at(rest).filter(|_| starts_word) {
                spelled += &self.option(&mention);
                rest = mention.rest;
                // Several in a row are a list.
                if rest.strip_prefix(' ').and_then(Mention::at).is_some() {
                    spelled.push(',');
                }
                continue;
            }
            let len = match first {
                '"' | '`' => quoted_len(rest),
                _ => first.len_utf8(),
            };
            spelled += &rest[..len];
            rest = &rest[len..];
        }
        spelled
    }

    fn option(self, &Mention { flag, value, .. }: &Mention<'_>) -> String {
        let name = flag.replace('-', "_");
        let literal = value.map_or_else(String::new, |value| match value.parse::<u64>() {
            Ok(_) => value.into(),
            Err(_) => format!("\"{}\"", value.trim_matches(['\'', '"'])),
        });
        if self == Self::Keywords {
            let is_switch = SWITCHES.contains(&flag);
            return format!("{name}={}", if is_switch { "True" } else { &literal });
        }
        let renamed = METHODS.iter().find(|&&(other, _)| other == flag);
        let method = renamed.map_or(name.as_str(), |&(_, method)| method);
        match value.and_then(|value| Some((choice(flag, value)??, value))) {
            _ if method.ends_with(')') => method.into(),
            Some((kind, word)) => {
                let (first, others) = (word[..1].to_uppercase(), word[1..].replace('-', "_"));
                let others = others.replace("udp", "Udp");
                format!("{method}({kind}::{first}{others})")
            }
            None => format!("{method}({literal})"),
        }
    }
}

/// `message` in the spelling that was [chosen](Spelling::choose).
pub fn spelled(message: impl Into<String>) -> String {
    let all = [Spelling::Methods, Spelling::Flags, Spelling::Keywords];
    all[usize::from(CHOSEN.load(Ordering::Relaxed))].spell(message.into())
}

/// Likewise for each of `warnings`.
pub(crate) fn all_spelled(warnings: Vec<String>) -> Vec<String> {
    warnings.into_iter().map(spelled).collect()
}

/// A flag in a message, with the value that the message gives it.
struct Mention<'a> {
    flag: &'a str,
    value: Option<&'a str>,
    rest: &'a str,
}

impl<'a> Mention<'a> {
    fn at(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix("--")?;
        let end = text.find(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
        let (flag, rest) = text.split_at(end.unwrap_or(text.len()));
        if !flag.starts_with(char::is_alphabetic) {
            return None;
        }
        let next = rest.strip_prefix(' ').unwrap_or_default();
        let word = &next[..word_len(next)];
        let is_value = word.starts_with(['\'', '"', '<'])
            || word.contains(|letter: char| letter.is_ascii_digit() || letter.is_uppercase())
            || choice(flag, word).is_some();
        Some(match is_value && !SWITCHES.contains(&flag) {
            true => Self {
                flag,
                // The parser of options writes `--window <N>`.
                value: Some(word).filter(|word| !word.starts_with('<')),
                rest: &next[word.len()..],
            },
            false => Self {
                flag,
                value: None,
                rest,
            },
        })
    }
}

/// If `word` is one of the flag's [`CHOICES`]: their enum.
fn choice(flag: &str, word: &str) -> Option<Option<&'static str>> {
    let &(_, kind, words) = CHOICES.iter().find(|&&(other, ..)| other == flag)?;
    words.split(' ').any(|one| one == word).then_some(kind)
}

/// Without the punctuation after it.
fn word_len(text: &str) -> usize {
    match text.chars().next() {
        Some('\'' | '"') => quoted_len(text),
        Some('<') => text.find('>').map_or(0, |end| end + 1),
        Some('(' | '`') => 0,
        _ => {
            let word = text.split(char::is_whitespace).next().unwrap_or_default();
            word.trim_end_matches([',', ';', '.', ':', ')', '?']).len()
        }
    }
}

/// Of the quotation that `text` starts with, or of its lone mark.
fn quoted_len(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        if byte == bytes[0] {
            return at + 1;
        }
        at += 1 + usize::from(byte == b'\\');
    }
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_name_an_option_as_each_caller_writes_it() {
        for (flags, keywords, methods) in [
            (
                "use a smaller --payload-len, or --backend socket",
                "use a smaller payload_len=, or backend=\"socket\"",
                "use a smaller payload_len(), or backend(Backend::Socket)",
            ),
            (
                "--window is at most 8; give --seq-step 1.",
                "window= is at most 8; give seq_step=1.",
                "window() is at most 8; give Layout::step(1).",
            ),
            (
                "give --no-gro 2 times (or --format st2110-20)",
                "give no_gro=True 2 times (or format=\"st2110-20\")",
                "give without_gro() 2 times (or Layout::preset(Format::St2110_20))",
            ),
            (
                "--header-len 8 --match '0:u8&0x20=1', not '--speed <X>'",
                "header_len=8, match=\"0:u8&0x20=1\", not 'speed='",
                "header_len(8), Layout::matching(\"0:u8&0x20=1\"), not 'own_pace(speed)'",
            ),
            (
                r#"é "a\" --ring" `ip --json` x--y -- ` --ring"#,
                r#"é "a\" --ring" `ip --json` x--y -- ` ring="#,
                r#"é "a\" --ring" `ip --json` x--y -- ` ring()"#,
            ),
        ] {
            let all = [Spelling::Flags, Spelling::Keywords, Spelling::Methods];
            for (spelling, wanted) in all.into_iter().zip([flags, keywords, methods]) {
                assert_eq!(spelling.spell(flags.into()), wanted);
                assert_eq!(spelling.spell(wanted.into()), wanted);
            }
        }
    }
}
