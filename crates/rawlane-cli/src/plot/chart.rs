//! The picture: the rate, the loss, and a strip for each source, over one axis of time.

use indicatif::{HumanBytes, HumanCount};
use rawlane::Report;

use super::svg::Svg;
use super::timeline::{Cell, Timeline};
use crate::ledger;
use crate::text::{self, counted, quantity};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 160.0;
const RIGHT: f64 = 910.0;
const MAX_COLUMNS: usize = 250;
const MIN_COLUMNS: usize = 20;
/// With fewer packets to a cell, a steady stream would look uneven.
const PACKETS_PER_CELL: u64 = 16;
const LINE: f64 = 14.0;
const GRID: &str = "#e3e3e3";
const AXIS: &str = "#888888";
const RED: &str = "#d32f2f";
const BLUE: &str = "#3d85c6";
/// Pale, so that loss stands out among them.
const BLUES: [&str; 5] = ["#e6f0f9", "#d0e3f4", "#b9d6ef", "#a2c8e9", "#8ab9e2"];
/// For less than 1%, less than half, and more of a cell's packets.
const REDS: [&str; 3] = ["#ff9d3c", "#e53935", "#8e0000"];

struct Column<'a> {
    /// In whole pixels.
    x: (f64, f64),
    seconds: f64,
    cells: &'a [Cell],
}

struct Chart<'a> {
    svg: Svg,
    /// Where the next part starts.
    y: f64,
    seconds: f64,
    columns: Vec<Column<'a>>,
}

pub fn draw(title: &str, report: &Report, timeline: &mut Timeline) -> String {
    let rows = report
        .sources
        .len()
        .div_ceil(timeline.sources_per_row)
        .max(1);
    let most = report.outcomes.placed / PACKETS_PER_CELL / rows as u64;
    timeline.limit_columns((most as usize).clamp(MIN_COLUMNS, MAX_COLUMNS));
    let mut chart = Chart::new(timeline, report);
    chart.line("title", &shortened(title, 90), 24.0);
    chart.summary(report, timeline);
    if timeline.span.is_some_and(|(first, last)| first < last) {
        let total = |column: &Column| column.cells.iter().fold(Cell::default(), Cell::plus);
        let rate = |column: &Column| 8.0 * total(column).bytes / column.seconds;
        chart.bars("Payload rate", "b/s", BLUE, 140.0, rate);
        let heading = format!(
            "Lost in each {}",
            text::duration(timeline.column_len as f64 / 1e9)
        );
        chart.bars(&heading, "", RED, 90.0, |column| total(column).lost);
        if report.sources.len() > 1 {
            chart.strips(report, rows, timeline.sources_per_row);
        }
    } else {
        chart.line(
            "",
            "There is nothing to draw: it takes packets at two different times.",
            30.0,
        );
    }
    chart.svg.finish(WIDTH, chart.y + 16.0)
}

impl<'a> Chart<'a> {
    fn new(timeline: &'a Timeline, report: &Report) -> Self {
        let (first, last) = timeline.span.unwrap_or_default();
        // The last packet stands for as much time as any other.
        let span = (last - first) as f64 * (1.0 + 1.0 / report.outcomes.placed.max(2) as f64);
        let x = |time: f64| (LEFT + (RIGHT - LEFT) * time / span.max(1.0)).round();
        let len = timeline.column_len as f64;
        let column = |(start, cells): (i128, &'a [Cell])| {
            let (start, end) = ((start as f64).max(0.0), (start as f64 + len).min(span));
            Column {
                x: (
                    x(start).min(RIGHT - 1.0),
                    x(end).max(x(start).min(RIGHT - 1.0) + 1.0),
                ),
                // A sliver at either end holds too little to give a rate.
                seconds: (end - start).max(len / 2.0) / 1e9,
                cells,
            }
        };
        Self {
            svg: Svg::default(),
            y: 8.0,
            seconds: span / 1e9,
            columns: timeline.columns().map(column).collect(),
        }
    }

    fn line(&mut self, class: &str, text: &str, height: f64) {
        self.y += height;
        self.svg.text(20.0, self.y, class, text);
    }

    fn summary(&mut self, report: &Report, timeline: &Timeline) {
        let (placed, bytes) = (
            counted(report.outcomes.placed, "packet"),
            HumanBytes(report.payload_bytes),
        );
        let mut parts = vec![
            format!("{placed} placed ({bytes})"),
            format!("{} lost", HumanCount(report.lost)),
        ];
        let troubles = [
            (report.outcomes.overrun, "overrun"),
            (report.host_drops.unwrap_or(0), "dropped on this host"),
            (report.truncated, "cut by the snap length"),
            (report.restarts, "restarts"),
        ];
        let happened = troubles.into_iter().filter(|&(count, _)| count > 0);
        parts.extend(happened.map(|(count, what)| format!("{} {what}", HumanCount(count))));
        parts.extend(
            timeline
                .span
                .map(|(first, _)| format!("from {}", utc(first))),
        );
        self.line("", &parts.join(", "), 20.0);
        for leg in &report.legs {
            let (name, received, lost) = (
                shortened(&leg.name, 80),
                HumanCount(leg.received),
                HumanCount(leg.lost),
            );
            self.line(
                "",
                &format!("leg {name}: {received} received, {lost} lost"),
                16.0,
            );
        }
    }

    fn heading(&mut self, text: &str) {
        self.y += 30.0;
        self.svg.text(LEFT, self.y, "heading", text);
        self.y += 10.0;
    }

    fn bars(
        &mut self,
        heading: &str,
        unit: &str,
        fill: &str,
        height: f64,
        value: impl Fn(&Column) -> f64,
    ) {
        self.heading(heading);
        let bottom = self.y + height;
        let highest = self.columns.iter().map(&value).fold(0.0, f64::max);
        let step = round_step(highest / 4.0).max(1.0);
        let steps = (highest / step - 1e-9).ceil().max(1.0);
        for tick in 0..=steps as u32 {
            let y = (bottom - height * f64::from(tick) / steps).round();
            self.svg.rect((LEFT, RIGHT), (y, y + 1.0), GRID);
            self.svg.text(
                LEFT - 8.0,
                y + 4.0,
                "end",
                &quantity(f64::from(tick) * step, unit),
            );
        }
        for column in self.columns.iter().filter(|column| value(column) > 0.0) {
            // One lost packet beside an outage must still show.
            let bar = (height * value(column) / (steps * step)).round().max(2.0);
            self.svg.rect(column.x, (bottom - bar, bottom), fill);
        }
        if highest == 0.0 {
            self.svg.text(
                (LEFT + RIGHT) / 2.0,
                bottom - height / 2.0 + 4.0,
                "middle",
                "none",
            );
        }
        self.y = bottom;
        self.time_axis();
    }

    fn time_axis(&mut self) {
        let (unit, name) = text::time_unit(self.seconds);
        let span = self.seconds / unit;
        let step = round_step(span / 10.0);
        self.svg.rect((LEFT, RIGHT), (self.y, self.y + 1.0), AXIS);
        for tick in 0..=(span / step) as u32 {
            let time = f64::from(tick) * step;
            let x = (LEFT + (RIGHT - LEFT) * time / span).round();
            self.svg.rect((x, x + 1.0), (self.y, self.y + 5.0), AXIS);
            self.svg.text(
                x,
                self.y + 18.0,
                "middle",
                &format!("{} {name}", text::figures(time)),
            );
        }
        self.y += 18.0;
    }

    fn strips(&mut self, report: &Report, rows: usize, per_row: usize) {
        let sharing = if per_row > 1 {
            format!(", {per_row} to a row")
        } else {
            String::new()
        };
        self.heading(&format!(
            "{}{sharing}",
            counted(report.sources.len() as u64, "source")
        ));
        let rates = self
            .columns
            .iter()
            .flat_map(|column| column.cells.iter().map(|cell| cell.bytes / column.seconds));
        let highest = rates.fold(f64::MIN_POSITIVE, f64::max);
        self.legend(8.0 * highest);

        let height = (512.0 / rows as f64).floor().clamp(2.0, 18.0);
        let spacing = if height >= 6.0 { 1.0 } else { 0.0 };
        let labelled_every = ((LINE / height).ceil() as usize).next_power_of_two();
        for (row, sources) in report.sources.chunks(per_row).enumerate() {
            let top = self.y + height * row as f64;
            let fill = |column: &Column| {
                let cell = column.cells.get(row)?;
                let share = cell.lost / (cell.lost + cell.packets);
                let level = (cell.bytes / column.seconds / highest * BLUES.len() as f64) as usize;
                match cell.lost > 0.0 {
                    true => Some(REDS[usize::from(share >= 0.01) + usize::from(share >= 0.5)]),
                    false => (cell.packets > 0.0).then(|| BLUES[level.min(BLUES.len() - 1)]),
                }
            };
            for run in self.columns.chunk_by(|a, b| fill(a) == fill(b)) {
                if let Some(fill) = fill(&run[0]) {
                    self.svg.rect(
                        (run[0].x.0, run[run.len() - 1].x.1),
                        (top, top + height - spacing),
                        fill,
                    );
                }
            }
            let baseline = top + height / 2.0 + 4.0;
            if row % labelled_every == 0 {
                self.svg.text(
                    LEFT - 8.0,
                    baseline,
                    "small end",
                    &shortened(&sources[0].id, 23),
                );
            }
            let lost = sources
                .iter()
                .fold(0, |sum: u64, source| sum.saturating_add(source.lost));
            if lost > 0 && labelled_every == 1 {
                self.svg.text(
                    RIGHT + 8.0,
                    baseline,
                    "small loss",
                    &format!("{} lost", quantity(lost as f64, "")),
                );
            } else if lost > 0 {
                self.svg.rect(
                    (RIGHT + 4.0, RIGHT + 14.0),
                    (top, top + height - spacing),
                    RED,
                );
            }
        }
        self.y += height * rows as f64 + 2.0;
        self.time_axis();
        self.worst_sources(report);
    }

    fn legend(&mut self, highest_rate: f64) {
        let y = self.y - 10.0;
        let rate = format!("rate, up to {}", quantity(highest_rate, "b/s"));
        let entries: [(f64, &[&str], &str); 4] = [
            (420.0, &BLUES, &rate),
            (630.0, &REDS[..1], "under 1% lost"),
            (735.0, &REDS[1..2], "under half"),
            (825.0, &REDS[2..], "half or more"),
        ];
        for (mut x, fills, label) in entries {
            for fill in fills {
                self.svg.rect((x, x + 10.0), (y - 9.0, y + 1.0), fill);
                x += 10.0;
            }
            self.svg.text(x + 4.0, y, "small", label);
        }
    }

    fn worst_sources(&mut self, report: &Report) {
        let lossy = ledger::lossy_sources(report);
        let worst = lossy.iter().take(3);
        let worst: Vec<_> = worst
            .map(|source| {
                format!(
                    "{} ({})",
                    shortened(&source.id, 23),
                    HumanCount(source.lost)
                )
            })
            .collect();
        if !worst.is_empty() {
            let count = counted(lossy.len() as u64, "source");
            self.y += 24.0;
            self.svg.text(
                LEFT,
                self.y,
                "",
                &format!("Loss on {count}, most on {}", worst.join(", ")),
            );
        }
    }
}

/// The least of 1, 2 or 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10_f64.powf(rough.max(1e-9).log10().floor());
    power
        * [1.0, 2.0, 5.0]
            .into_iter()
            .find(|factor| factor * power >= rough)
            .unwrap_or(10.0)
}

/// Names differ at their ends, so it is the start that goes.
fn shortened(name: &str, most: usize) -> String {
    let name = text::printable(name);
    match name.chars().count().checked_sub(most) {
        None | Some(0) => name,
        Some(excess) => "…".chars().chain(name.chars().skip(excess + 1)).collect(),
    }
}

fn utc(nanoseconds: u64) -> String {
    let seconds = nanoseconds / 1_000_000_000;
    let is_leap = |year: u64| {
        year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))
    };
    let (mut year, mut month, mut day) = (1970, 1, seconds / 86_400);
    loop {
        let days = match month {
            2 => 28 + u64::from(is_leap(year)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day < days {
            break;
        }
        (year, month, day) = (year + month / 12, month % 12 + 1, day - days);
    }
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!(
        "{year}-{month:02}-{:02} {hour:02}:{minute:02}:{second:02} UTC",
        day + 1
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates() {
        assert_eq!(utc(0), "1970-01-01 00:00:00 UTC");
        assert_eq!(utc(1_709_251_199_999_999_999), "2024-02-29 23:59:59 UTC");
        assert_eq!(utc(u64::MAX), "2554-07-21 23:34:33 UTC");
    }
}
