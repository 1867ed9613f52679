//! Options as names and values, read by the command line's own parser.

#[cfg(test)]
mod messages;

use std::ffi::{OsStr, OsString};

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command};

use rawlane::{Error, Result};

use crate::{ReceiveArgs, SendArgs};

pub trait Keywords: clap::Args {
    /// The flags' names, as in `payload_len`.
    fn keywords() -> Vec<String> {
        let command = parser::<Self>();
        let flags = command.get_arguments().filter_map(Arg::get_long);
        flags.map(|flag| flag.replace('-', "_")).collect()
    }

    /// Refuses a name that is not among the [`keywords`](Self::keywords), and offers the nearest.
    fn check_keyword(name: &str) -> Result<()> {
        let known = Self::keywords();
        if known.contains(&flag(name).replace('-', "_")) {
            return Ok(());
        }
        let refusal = parser::<Self>().try_get_matches_from([format!("--{}", flag(name))]);
        let refusal = refusal.err();
        let nearest = (refusal.as_ref())
            .filter(|refusal| refusal.kind() == ErrorKind::UnknownArgument)
            .and_then(|refusal| refusal.get(ContextKind::SuggestedArg));
        let advice = match nearest {
            Some(near) => format!("did you mean {near}?"),
            None => format!("there are --{}", known.join(", --").replace('_', "-")),
        };
        Err(Error::invalid(format!("{name:?} is no option; {advice}")))
    }

    /// A name is spelled `payload_len`, `payload-len` or `--payload-len`, and may come again where
    /// its flag may. A flag without a value takes `true`, `1` or nothing, or else `false` or `0`.
    fn from_keywords(
        keywords: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<OsStr>)>,
    ) -> Result<Self> {
        Self::from_arguments([], keywords)
    }

    /// Likewise, with the values that have no name.
    fn from_arguments(
        arguments: impl IntoIterator<Item = OsString>,
        keywords: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<OsStr>)>,
    ) -> Result<Self> {
        let command = parser::<Self>();
        let mut words = Vec::new();
        for (name, value) in keywords {
            Self::check_keyword(name.as_ref())?;
            words.extend(word(&command, &flag(name.as_ref()), value.as_ref())?);
        }
        words.extend(["--".into()].into_iter().chain(arguments));
        let matches = command.try_get_matches_from(words);
        (matches.and_then(|matches| Self::from_arg_matches(&matches))).map_err(without_usage)
    }
}

impl Keywords for ReceiveArgs {}
impl Keywords for SendArgs {}

fn parser<A: clap::Args>() -> Command {
    A::augment_args(Command::new("rawlane"))
        .no_binary_name(true)
        .disable_help_flag(true)
        .args_override_self(true)
}

fn flag(name: &str) -> String {
    name.trim_start_matches('-').replace('_', "-")
}

/// One word, so that no value can pass for a flag.
fn word(command: &Command, flag: &str, value: &OsStr) -> Result<Option<OsString>> {
    let mut word = OsString::from(format!("--{flag}"));
    let is_switch = |arg: &Arg| arg.get_long() == Some(flag) && !arg.get_action().takes_values();
    if !command.get_arguments().any(is_switch) {
        word.extend(["=".as_ref(), value]);
        return Ok(Some(word));
    }
    match value.to_ascii_lowercase().to_str() {
        Some("true" | "1" | "") => Ok(Some(word)),
        Some("false" | "0") => Ok(None),
        _ => Err(Error::invalid(format!(
            "--{flag} is true or false, not {value:?}"
        ))),
    }
}

fn without_usage(refusal: clap::Error) -> Error {
    let mut text = refusal.to_string();
    // Only double quotes keep a user's value from being respelled.
    if let Some(value) = refusal.get(ContextKind::InvalidValue) {
        let value = value.to_string();
        text = text.replacen(&format!("value '{value}'"), &format!("value {value:?}"), 1);
    }
    let message = text.split("\n\nUsage:").next().unwrap_or_default();
    Error::invalid(message.trim_start_matches("error: ").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(keywords: &[(&str, &str)]) -> String {
        let parsed = ReceiveArgs::from_keywords(keywords.iter().copied());
        let error = parsed.and_then(|args| args.builder()).unwrap_err();
        assert_eq!(error.kind(), rawlane::ErrorKind::InvalidInput);
        error.to_string()
    }

    #[test]
    fn every_spelling_of_a_name_sets_the_option() {
        for name in ["idle_timeout", "idle-timeout", "--idle-timeout"] {
            let args = ReceiveArgs::from_keywords([(name, "1s"), (name, "250ms")]).unwrap();
            assert_eq!(args.stopping.idle_timeout.unwrap().as_millis(), 250);
        }
    }

    #[test]
    fn a_switch_is_true_or_false() {
        for (value, is_set) in [("True", true), ("1", true), ("", true), ("false", false)] {
            let args = ReceiveArgs::from_keywords([("seq", "0:u8"), ("keep_headers", value)]);
            assert_eq!(args.unwrap().layout.receiving_note().is_none(), is_set);
        }
        assert!(refusal(&[("no_gro", "maybe")]).contains("true or false"));
    }

    #[test]
    fn refusals_name_the_fix_and_not_the_command_line() {
        for (keywords, fix) in [
            (
                &[("payload_length", "8")][..],
                "did you mean payload_len()?",
            ),
            (&[("", "8")], "there are "),
            (&[("help", "")], "is no option"),
            (&[("seq", "2:u17")], "u16be"),
            (&[("seq", "--format")], "OFFSET:TYPE"),
            (&[("format", "mpeg")], "rtp"),
            (&[("key_setup", "devx")], "queue()"),
            (&[("window", "8")], "preset() or Layout::key()"),
        ] {
            let message = refusal(keywords);
            assert!(message.contains(fix), "{message}");
            assert!(!message.contains("Usage") && !message.contains("--help"));
        }
    }
}
