//! Follows each guide as its reader would, and compares what the commands print with the page.
//!
//! A guide's `console` blocks are one session. In the output that they show, `…` stands for any
//! text, over any number of lines.

use std::fs;

use super::common::*;
use super::{blocks_of, root};

/// Where a guide enters the simulation. Here all its commands run in one, for its private network.
const ENTER_SIM: &str = "rawlane sim --lossless -- bash";

/// Each command, and the output that is shown for it.
fn steps(page: &str) -> Vec<(String, String)> {
    let mut steps: Vec<(String, String)> = Vec::new();
    for line in blocks_of(page, "console").concat().lines() {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command.into(), String::new())),
            None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
        }
    }
    steps
}

fn is_shown_by(printed: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else {
        return printed == shown;
    };
    printed.strip_prefix(start).is_some_and(|printed| {
        (0..=printed.len()).any(|at| printed.get(at..).is_some_and(|end| is_shown_by(end, rest)))
    })
}

fn follow(page: &str) {
    let steps = steps(&fs::read_to_string(root().join(page)).unwrap());
    assert!(steps.iter().any(|(_, shown)| !shown.is_empty()));
    let scratch = Scratch::new();
    let (mut variables, mut status, mut background) = (String::new(), 0, None);
    for (nth, (command, shown)) in steps.iter().enumerate() {
        let (name, value) = command.split_once('=').unwrap_or((command, ""));
        let printed = if command == ENTER_SIM {
            variables.clear();
            String::new()
        } else if !name.contains(' ') && value.starts_with('"') {
            variables += &format!("{command}; ");
            String::new()
        } else if command == "echo $?" {
            format!("{status}\n")
        } else if let Some(receiver) = command.strip_suffix(" &") {
            // A sender that a busy host holds up within a row must not look like loss.
            let line = format!("{variables} exec {receiver} --flush-after 2s");
            let mut running = scratch.start_shell(&line);
            running.wait_for_line("listening");
            let printed = running.stderr().to_owned();
            background = Some((running, printed.len()));
            printed
        } else if command == "wait" {
            let (running, seen) = background.take().unwrap();
            running.finish().exits(0).stderr[seen..].into()
        } else {
            let finished = scratch.shell(&format!("exec 1>&2; {variables}{command}"));
            status = finished.status.code().unwrap();
            let is_shown = steps.get(nth + 1).is_some_and(|next| next.0 == "echo $?");
            assert!(status == 0 || is_shown, "{command}\n{}", finished.stderr);
            finished.stderr
        };
        // On a busy host, a live command may also say that it fell behind.
        let shown = match command == "wait" || background.is_some() {
            true => format!("…{}", shown.replace('\n', "…")),
            false => shown.clone(),
        };
        assert!(
            is_shown_by(&printed, &shown),
            "$ {command}\n{printed}\nbut {page} shows:\n{shown}"
        );
    }
}

macro_rules! guides {
    ($($test:ident: $page:literal,)*) => {
        $(#[test]
        fn $test() {
            in_sim("--lossless", || follow(concat!("docs/guides/", $page, ".md")));
        })*

        #[test]
        fn none_is_left_out() {
            let pages = fs::read_dir(root().join("docs/guides")).unwrap();
            assert_eq!(pages.count(), [$($page),*].len());
        }
    };
}

guides! {
    a_correlators_input: "correlator",
    a_vlbi_recording: "vlbi",
    a_radio: "radio",
    a_detector: "detector",
    a_studio: "studio",
    a_market_feed: "market-feed",
    a_replay: "replay",
    moving_from_verbs: "verbs",
}

#[test]
fn the_readme() {
    in_sim("--lossless", || follow("README.md"));
}

#[test]
fn other_output_is_noticed() {
    assert!(is_shown_by("a\nb\nlost 5, 1 µs\n", "a\n…\nlost 5, …\n"));
    assert!(!is_shown_by("a\nb\nlost 6, 1 µs\n", "a\n…\nlost 5, …\n"));
    assert!(!is_shown_by("lost 0\na warning\n", "lost 0\n"));
}
