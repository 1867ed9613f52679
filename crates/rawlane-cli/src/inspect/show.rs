//! The findings, for people.

use indicatif::{HumanBytes, HumanCount};
use rawlane::Context;

use super::finding::{Check, Finding, Findings};
use super::items::Item;
use super::survey::MAX_SENDERS;
use crate::ledger::those_that_happened;
use crate::text::{self, counted, quantity};

const CONTEXTS_SHOWN: usize = 8;
const SENDERS_SHOWN: usize = 2;

pub fn text(findings: &Findings) -> String {
    let mut parts: Vec<_> = findings.streams.iter().map(stream).collect();
    if findings.other_packets > 0 {
        let packets = counted(findings.other_packets, "more packet");
        parts.push(format!(
            "{packets} to other destinations; --dst or --streams shows them\n"
        ));
    } else if parts.is_empty() && findings.error.is_none() {
        parts.push("no UDP streams\n".into());
    }
    parts.join("\n")
}

fn stream(finding: &Finding) -> String {
    let mut rows = vec![("from", senders(finding)), ("packets", sizes(finding))];
    rows.extend(rates(finding).map(|rates| ("rate", rates)));
    rows.push(("format", finding.description.clone()));
    rows.extend(finding.items.iter().map(|one| ("item", item(one))));
    let contexts = finding.context.iter().take(CONTEXTS_SHOWN);
    rows.extend(contexts.map(|one| ("context", context(one))));
    if finding.context_changes > 0 {
        let changes = counted(finding.context_changes as u64, "change");
        rows.push((
            "context",
            format!("{changes} after that; each begins a segment"),
        ));
    }
    rows.extend((finding.recipe.check.iter()).map(|check| ("trial", outcome(check))));
    if let Some(backup) = &finding.backup {
        rows.push((
            "backup",
            format!("{} carries the same packets", backup.destination),
        ));
        rows.push(("merged", outcome(&backup.check)));
    }
    if let Some(together) = &finding.together {
        rows.push((
            "range",
            format!("{} make one stream", together.destinations),
        ));
        rows.extend((together.recipe.check.iter()).map(|check| ("joined", outcome(check))));
    }
    rows.extend(finding.notes.iter().map(|note| ("note", note.clone())));
    let rows: String = rows
        .iter()
        .map(|(name, value)| format!("  {name:<8} {value}\n"))
        .collect();
    // Each command has a line of its own, so that it can be copied whole.
    let merged = finding
        .backup
        .iter()
        .map(|backup| format!("  # or, with both legs:\n  {}\n", backup.command));
    let joined = (finding.together.iter())
        .map(|all| format!("  # or, with the whole range:\n  {}\n", all.recipe.command));
    format!(
        "{}\n{rows}\n  {}\n{}{}",
        finding.destination,
        finding.recipe.command,
        merged.chain(joined).collect::<String>(),
        parts(finding)
    )
}

fn parts(finding: &Finding) -> String {
    let mut text = String::new();
    for (number, part) in (1..).zip(&finding.parts) {
        let packets = || format!("{} with no key", counted(part.packets as u64, "packet"));
        let result = part.recipe.check.as_ref().map_or_else(packets, outcome);
        text += &format!(
            "  # part {number} alone: {result}\n  {}\n",
            part.recipe.command
        );
    }
    if finding.other_parts > 0 {
        let parts = counted(finding.other_parts as u64, "more part");
        text += &format!("  # {parts}; --streams shows them\n");
    }
    text
}

fn context(context: &Context) -> String {
    let parts = [
        context
            .sample_rate
            .map(|rate| format!("{} MS/s", rate / 1e6)),
        context
            .frequency
            .map(|hertz| format!("at {} MHz", hertz / 1e6)),
        context
            .bandwidth
            .map(|hertz| format!("{} MHz wide", hertz / 1e6)),
        context.sample_format.clone(),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!("stream {}: {}", context.stream_id, parts.join(", "))
}

fn item(item: &Item) -> String {
    let values = match (item.values, item.first) {
        (None, _) => "data".into(),
        (Some(1), Some(value)) => format!("always {value}"),
        (Some(values), Some(first)) => format!("{values} values, first {first}"),
        (Some(_), None) => "immediate".into(),
    };
    let role = (item.role).map_or(String::new(), |role| format!("; it tells the {role}"));
    format!("{}: {values}{role}", item.field.trim_start_matches("item:"))
}

fn senders(finding: &Finding) -> String {
    let shown: Vec<_> = finding
        .senders
        .iter()
        .take(SENDERS_SHOWN)
        .map(ToString::to_string)
        .collect();
    match finding.sender_count {
        ..=SENDERS_SHOWN => shown.join(", "),
        MAX_SENDERS.. => format!(
            "{} or more senders: {}, ...",
            HumanCount(MAX_SENDERS as u64),
            shown.join(", ")
        ),
        count => format!(
            "{}: {}, ...",
            counted(count as u64, "sender"),
            shown.join(", ")
        ),
    }
}

fn sizes(finding: &Finding) -> String {
    let lens = match (finding.min_len, finding.max_len) {
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    };
    format!(
        "{} of {lens} bytes, {} in all",
        HumanCount(finding.packets),
        HumanBytes(finding.bytes)
    )
}

fn rates(finding: &Finding) -> Option<String> {
    let (bits, packets) = (
        quantity(finding.bits_per_second?, "b/s"),
        quantity(finding.packets_per_second?, "pps"),
    );
    Some(format!(
        "{bits}, {packets}, over {}",
        text::duration(finding.seconds?)
    ))
}

fn outcome(check: &Check) -> String {
    let sources = match check.sources {
        1 => String::new(),
        count => format!(" from {}", counted(count as u64, "source")),
    };
    let events =
        those_that_happened(&[(check.reordered, "reordered"), (check.restarts, "restarts")]);
    format!(
        "{} of {} placed{sources}{}; {} lost{events}",
        HumanCount(check.outcomes.placed),
        HumanCount(check.received),
        crate::ledger::not_placed(&check.outcomes),
        HumanCount(check.lost),
    )
}
