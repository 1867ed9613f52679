//! Words for the commands that messages suggest.

/// As a shell takes it for one word.
pub(crate) fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-+:,@=".contains(letter);
    match word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

pub(crate) fn this_program() -> String {
    std::env::current_exe().map_or("PROGRAM".into(), |path| quoted(&path.to_string_lossy()))
}
