//! `rawlane completions` and `rawlane man`: the help, for shells and for `man`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::status::usage;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane completions bash > ~/.local/share/bash-completion/completions/rawlane
  rawlane completions zsh > ~/.zfunc/_rawlane
  rawlane completions fish > ~/.config/fish/completions/rawlane.fish")]
pub struct CompletionsArgs {
    /// The shell that is to complete rawlane's commands and options
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rawlane man recv | man -l -
  rawlane man --dir ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The command whose page to print [default: rawlane's own page]
    command: Option<String>,

    /// Write every page into this directory instead: rawlane.1, rawlane-recv.1 and so on
    #[arg(long, conflicts_with = "command")]
    dir: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut rawlane: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut rawlane, "rawlane", &mut script);
    print(&script)
}

pub fn man(args: &ManArgs, rawlane: Command) -> Result<ExitCode> {
    let mut rawlane = rawlane.disable_help_subcommand(true);
    rawlane.build();
    if let Some(dir) = &args.dir {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;
        for command in rawlane.get_subcommands().chain([&rawlane]) {
            let (name, text) = page(command)?;
            let path = dir.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let command = match &args.command {
        Some(name) => (rawlane.find_subcommand(name)).ok_or_else(|| {
            usage(format!(
                "{name:?} is no command; `rawlane --help` lists them"
            ))
        })?,
        None => &rawlane,
    };
    print(&page(command)?.1)
}

/// The file's name and its contents.
fn page(command: &Command) -> Result<(String, Vec<u8>)> {
    let after = command.get_after_help().map(ToString::to_string);
    let examples = after
        .as_ref()
        .and_then(|all| all.strip_prefix("Examples:\n"));
    let command = examples.map_or(command.clone(), |_| command.clone().after_help(None));
    let man = Man::new(command).source(concat!("rawlane ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    man.render(&mut text)?;
    // Not filled or hyphenated, so that they can be copied.
    if let Some(examples) = examples {
        let escaped = examples
            .replace('\\', r"\e")
            .replace('-', r"\-")
            .replace('\'', r"\(aq");
        writeln!(text, ".SH EXAMPLES\n.nf\n{escaped}\n.fi")?;
    }
    Ok((man.get_filename(), text))
}

fn print(text: &[u8]) -> Result<ExitCode> {
    let mut output = io::stdout();
    match output.write_all(text).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write to standard output")?,
    }
    Ok(ExitCode::SUCCESS)
}
