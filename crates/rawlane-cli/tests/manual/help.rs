//! Each command's `--help` agrees with its pages.

use std::collections::BTreeSet;
use std::fs;

use super::common::*;
use super::root;

const PAGES: [(&str, &[&str]); 6] = [
    ("recv", &["commands", "formats"]),
    ("send", &["commands", "formats"]),
    ("inspect", &["inspect"]),
    ("doctor", &["doctor"]),
    ("selftest", &["selftest"]),
    ("sim", &["software-nic"]),
];

fn help(command: &str) -> String {
    let finished = Scratch::new().shell(&format!("rawlane {command} --help"));
    String::from_utf8(finished.exits(0).stdout).unwrap()
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|one: char| !one.is_alphanumeric() && one != '-')
        .collect()
}

#[test]
fn every_flag_is_on_its_page() {
    for (command, pages) in PAGES {
        let read = |page| fs::read_to_string(root().join(format!("docs/{page}.md"))).unwrap();
        let (help, pages) = (help(command), pages.iter().map(read).collect::<String>());
        // These two go by their short forms.
        let named = &words(&pages) | &words("--help --output");
        let is_missing = |word: &&str| word.starts_with("--") && !named.contains(word);
        let missing: Vec<_> = words(&help).into_iter().filter(is_missing).collect();
        assert!(missing.is_empty(), "{command}: {missing:?}");
    }
}

#[test]
fn it_has_none_of_the_codes_own_words() {
    let private = words("ledger hole holes lend lent land lands landed survey placer");
    for command in PAGES.map(|(command, _)| command).into_iter().chain([""]) {
        let help = help(command);
        let found = &words(&help) & &private;
        assert!(found.is_empty(), "{command}: {found:?}");
    }
}
