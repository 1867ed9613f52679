//! Checks that every message in the library and in this crate names options only by their flags,
//! and only such as exist for each caller.

use std::fs;
use std::path::Path;

use clap::Arg;
use rawlane::Spelling;

use super::parser;
use crate::{
    DatagramReceiveArgs, DatagramSendArgs, FilterArgs, FrameReceiveArgs, FrameSendArgs,
    ReceiveArgs, SendArgs,
};

/// How the names of Rust's types for options end.
const OPTION_TYPES: &[&str] = &[
    "Backend", "Builder", "Capture", "Content", "Fill", "Format", "KeySetup", "Layout", "Queue",
];
/// How other programs' commands start, and a line of SDP, and a message that only Rust can get.
const EXEMPT: &[&str] = &["sudo ", "taskset ", "fmtp:", "a key function"];

fn options() -> Vec<Arg> {
    let parsers = [
        parser::<ReceiveArgs>(),
        parser::<SendArgs>(),
        parser::<DatagramReceiveArgs>(),
        parser::<DatagramSendArgs>(),
        parser::<FrameReceiveArgs>(),
        parser::<FrameSendArgs>(),
        parser::<FilterArgs>(),
    ];
    let all = parsers.iter().flat_map(|parser| parser.get_arguments());
    all.cloned().collect()
}

/// The source files below `folder`, without their tests.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|one| one.unwrap().path()) {
        if path.file_stem().unwrap() == "tests" || path.ends_with("keywords/messages.rs") {
            continue;
        } else if path.is_dir() {
            all.extend(sources(&path));
        } else if path.extension().is_some_and(|kind| kind == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            all.push((path.display().to_string(), code.into()));
        }
    }
    all
}

/// The string that `code` starts with, without what it has in braces or backticks, and its length.
fn literal(code: &str) -> (String, usize) {
    let (mut text, mut closer) = (String::new(), None);
    let mut letters = code.char_indices().skip(1);
    loop {
        match letters.next().unwrap() {
            (end, '"') => return (text, end + 1),
            (_, '\\') => text.extend(letters.next().map(|_| ' ')),
            (_, letter) if closer.is_some() => closer = closer.filter(|&other| other != letter),
            (_, '{') => (closer, text) = (Some('}'), text + "0"),
            (_, '`') => closer = Some('`'),
            (_, letter) => text.push(letter),
        }
    }
}

fn literals(code: &str) -> Vec<String> {
    let (mut all, mut rest) = (Vec::new(), code);
    while let Some(at) = rest.find(['"', '/', '\'']) {
        rest = &rest[at..];
        let skipped = match rest.as_bytes() {
            [b'/', b'/', ..] => rest.find('\n').unwrap(),
            [b'\'', b'"', b'\'', ..] => 3,
            [b'"', ..] => {
                let (text, len) = literal(rest);
                all.push(text);
                len
            }
            _ => 1,
        };
        rest = &rest[skipped..];
    }
    all
}

/// What is wrong with a message. `library` is its source, if Rust's callers can get the message.
fn faults(message: &str, options: &[Arg], library: Option<&str>) -> Vec<String> {
    let find = |flag: &str| options.iter().find(|arg| arg.get_long() == Some(flag));
    let is_apart = |letter: char| letter.is_whitespace() || ",;.'".contains(letter);
    let words = Vec::from_iter(message.split(is_apart).filter(|word| !word.is_empty()));
    let mut faults = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let word = word.trim_start_matches('(');
        let Some(flag) = word
            .strip_prefix("--")
            .filter(|flag| flag.starts_with(char::is_alphabetic))
        else {
            let name = word.split(['=', '(']).next().unwrap();
            let is_marked = name.contains('_') || name != word;
            let is_by_hand = (is_marked && find(&name.replace('_', "-")).is_some())
                || name
                    .split_once("::")
                    .is_some_and(|(kind, _)| OPTION_TYPES.iter().any(|end| kind.ends_with(end)));
            if is_by_hand && words.len() > 2 {
                faults.push(format!("{word} is one caller's spelling; write the flag"));
            }
            continue;
        };
        let flag = flag.trim_end_matches(|letter: char| !letter.is_ascii_lowercase());
        let Some(option) = find(flag) else {
            faults.push(format!("there is no --{flag}"));
            continue;
        };
        let keyword = Spelling::Keywords.spell(format!("--{flag}"));
        if keyword.ends_with("True") == option.get_action().takes_values() {
            faults.push(format!("SWITCHES in spelling.rs is wrong about --{flag}"));
        }
        let values = option.get_possible_values();
        let value =
            (words.get(at + 1)).filter(|&&next| values.iter().any(|one| one.matches(next, false)));
        if let Some(value) = value
            && !(Spelling::Keywords.spell(format!("--{flag} {value}"))).ends_with('"')
        {
            faults.push(format!("CHOICES in spelling.rs lacks --{flag} {value}"));
        }
        let call = Spelling::Methods.spell(format!("--{flag}"));
        let method = call.split('(').next().unwrap().rsplit(':').next().unwrap();
        if library.is_some_and(|code| !code.contains(&format!("pub fn {method}("))) {
            faults.push(format!(
                "Rust has no {call}; add --{flag} to METHODS in spelling.rs"
            ));
        }
    }
    faults
}

#[test]
fn each_option_that_is_named_exists_for_every_caller() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let [library, own] = ["../rawlane/src", "src"].map(|folder| sources(&here.join(folder)));
    let code = String::from_iter(library.iter().map(|(_, code)| code.as_str()));
    let (options, mut found, mut mentions) = (options(), Vec::new(), 0);
    for (files, library) in [(&library, Some(code.as_str())), (&own, None)] {
        for (name, code) in files {
            for message in literals(code) {
                if EXEMPT.iter().any(|start| message.starts_with(start)) {
                    continue;
                }
                mentions += message.matches("--").count();
                let faults = faults(&message, &options, library).into_iter();
                found.extend(faults.map(|fault| format!("{name}: {fault}")));
            }
        }
    }
    assert!(mentions > 200 && found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_wrong_way_is_noticed() {
    let count = |code: &str| {
        let library = Some("pub fn window(");
        faults(&literals(code)[0], &options(), library).len()
    };
    for code in [
        r#""raise the --windows""#,
        r#""give a smaller payload_len""#,
        r#""raise the window=""#,
        r#""raise the window()""#,
        r#""open it with Backend::Xdp""#,
        r#""no method has --ring""#,
    ] {
        assert_eq!(count(code), 1, "{code}");
    }
    let fine = "'\"' // \"--a\n\"the window of {payload_len}: `ip --json`, or --window\"";
    assert_eq!(count(fine), 0);
}
