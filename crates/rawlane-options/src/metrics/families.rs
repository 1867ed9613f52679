//! Which metrics there are. `docs/service.md` lists them.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use rawlane::Report;

/// What has reached the command's output.
#[derive(Clone, Copy)]
pub struct OutputCounts {
    pub bytes: u64,
    pub files: u64,
}

/// The counters at one moment.
#[derive(Clone, Debug, Default)]
pub struct Families(Vec<Family>);

#[derive(Clone, Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    label: Option<&'static str>,
    /// By the label's value. Later ones are only ever added at the end.
    counts: Vec<(String, u64)>,
}

impl Families {
    pub fn of(report: &Report, output: Option<OutputCounts>) -> Self {
        let outcomes = &report.outcomes;
        let outcomes = [
            ("placed", outcomes.placed),
            ("duplicate", outcomes.duplicate),
            ("late", outcomes.late),
            ("stray", outcomes.stray),
            ("malformed", outcomes.malformed),
            ("foreign", outcomes.foreign),
            ("control", outcomes.control),
            ("overrun", outcomes.overrun),
        ];
        let (sources, legs) = (report.sources.iter(), report.legs.iter());
        let placed = sources.clone().map(|one| (&*one.id, one.placed));
        let lost = sources.map(|one| (&*one.id, one.lost));
        let carried = legs.clone().map(|one| (&*one.name, one.received));
        let lacked = legs.map(|one| (&*one.name, one.lost));
        let segments = report.segments.len() as u64;
        let (bytes, files) = output.map(|output| (output.bytes, output.files)).unzip();
        Self(vec![
            Family::by("outcome", "packets", "Packets received.", outcomes),
            Family::one("lost", "Keys that are absent.", report.lost),
            Family::one(
                "incomplete_frames",
                "Frames or heaps that lack a packet.",
                report.incomplete_frames,
            ),
            Family::one(
                "unplaced",
                "Packets with data that is in no block.",
                report.unplaced,
            ),
            Family::one(
                "host_drops",
                "Packets that this host dropped.",
                report.host_drops,
            ),
            Family::one(
                "reordered",
                "Packets placed out of order.",
                report.reordered,
            ),
            Family::one("copied", "Payloads that had to be copied.", report.copied),
            Family::one(
                "restarts",
                "New counts that the sender began.",
                report.restarts,
            ),
            Family::one("segments", "Segments begun.", segments),
            Family::one(
                "payload_bytes",
                "Bytes of placed payloads.",
                report.payload_bytes,
            ),
            Family::one(
                "unconsumed",
                "Packets that no consumer finished.",
                report.unconsumed,
            ),
            Family::one("written_bytes", "Bytes that reached the output.", bytes),
            Family::one("files", "Files begun.", files),
            Family::by(
                "source",
                "source_packets",
                "A source's placed packets.",
                placed,
            ),
            Family::by("source", "source_lost", "A source's absent keys.", lost),
            Family::by(
                "leg",
                "leg_packets",
                "Datagrams that a leg carried.",
                carried,
            ),
            Family::by("leg", "leg_lost", "Keys that a leg lacked.", lacked),
        ])
    }

    /// The ledger may take a count back a little, which Prometheus would read as a new process.
    pub(super) fn no_lower_than(mut self, earlier: &Self) -> Self {
        for (family, earlier) in self.0.iter_mut().zip(&earlier.0) {
            for ((_, count), (_, earlier)) in family.counts.iter_mut().zip(&earlier.counts) {
                *count = (*count).max(*earlier);
            }
        }
        self
    }

    pub(super) fn page(&self) -> String {
        let (mut registry, mut page) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self.clone()));
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

impl Family {
    /// A count that is not known has no line.
    fn one(name: &'static str, help: &'static str, count: impl Into<Option<u64>>) -> Self {
        let counts = Vec::from_iter(count.into().map(|count| (String::new(), count)));
        Self {
            name,
            help,
            label: None,
            counts,
        }
    }

    fn by<'a>(
        label: &'static str,
        name: &'static str,
        help: &'static str,
        counts: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> Self {
        // The encoder escapes only what would end the line or the value.
        let plain =
            |(value, count): (&str, u64)| (value.replace(char::is_control, "\u{fffd}"), count);
        Self {
            name,
            help,
            label: Some(label),
            counts: counts.into_iter().map(plain).collect(),
        }
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for family in self.0.iter().filter(|family| !family.counts.is_empty()) {
            let name = format!("rawlane_{}", family.name);
            let mut metric =
                encoder.encode_descriptor(&name, family.help, None, MetricType::Counter)?;
            let Some(label) = family.label else {
                ConstCounter::new(family.counts[0].1).encode(metric)?;
                continue;
            };
            for (value, count) in &family.counts {
                let labels = [(label, value.as_str())];
                ConstCounter::new(*count).encode(metric.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rawlane::LegReport;

    use super::*;

    fn with_leg(name: &str, lost: u64) -> Families {
        let (mut report, mut leg) = (Report::default(), LegReport::default());
        (leg.name, leg.lost) = (name.into(), lost);
        report.legs.push(leg);
        Families::of(&report, None)
    }

    #[test]
    fn a_name_stays_within_its_label() {
        let page = with_leg("a\"} 9\nrawlane_lost_total 7\\\x1b[2J", 3).page();
        let line =
            "rawlane_leg_lost_total{leg=\"a\\\"} 9\u{fffd}rawlane_lost_total 7\\\\\u{fffd}[2J\"} 3";
        assert!(page.lines().any(|one| one == line), "{page}");
        assert!(page.contains("\nrawlane_lost_total 0\n") && !page.contains("host_drops"));
    }

    #[test]
    fn a_counter_never_falls() {
        let page = with_leg("a", 2).no_lower_than(&with_leg("a", 3)).page();
        assert!(page.contains("rawlane_leg_lost_total{leg=\"a\"} 3\n"));
    }
}
