//! `rawlane doctor`: what will work on this host, and the command that fixes what will not.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rawlane::{Finding, Severity};
use serde_json::json;

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing and sends nothing. The exit status is 1 if it finds a problem."
)]
pub struct Args {
    /// The interface to examine [default: all that could carry a stream]
    interface: Option<String>,

    /// Write the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let findings = rawlane::diagnose(args.interface.as_deref())?;
    let count = |severity| {
        let all = findings.iter();
        all.filter(|finding| finding.severity == severity).count()
    };
    let (problems, warnings) = (count(Severity::Problem), count(Severity::Warning));
    let text = if args.json {
        let report = json!({"problems": problems, "warnings": warnings, "findings": findings});
        serde_json::to_string_pretty(&report)?
    } else {
        let counts = [plural(problems, "problem"), plural(warnings, "warning")];
        format!("{}{}.", table(&findings), counts.join(", "))
    };
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")?;
    Ok(ExitCode::from(u8::from(problems > 0)))
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn table(findings: &[Finding]) -> String {
    let mut table = String::new();
    for section in findings.chunk_by(|one, next| one.interface == next.interface) {
        table += section[0].interface.as_deref().unwrap_or("This host");
        for finding in section {
            let severity = match finding.severity {
                Severity::Ok => "ok",
                Severity::Warning => "warning",
                Severity::Problem => "PROBLEM",
                _ => "note",
            };
            table += &format!("\n  {severity:9}{:16}{}", finding.topic, finding.message);
            table.extend((finding.fix.iter()).map(|fix| format!("\n{:27}$ {fix}", "")));
        }
        table += "\n\n";
    }
    table
}
