//! Bytes and loss by time and source, in a grid that gets coarser instead of growing.

use std::collections::BTreeMap;

const MAX_COLUMNS: i128 = 1000;
/// More sources than this share rows.
const MAX_ROWS: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub packets: f64,
    pub bytes: f64,
    pub lost: f64,
}

impl Cell {
    pub fn plus(self, other: &Self) -> Self {
        Self {
            packets: self.packets + other.packets,
            bytes: self.bytes + other.bytes,
            lost: self.lost + other.lost,
        }
    }
}

/// Times are nanoseconds.
pub struct Timeline {
    /// The earliest and the latest time.
    pub span: Option<(u64, u64)>,
    /// Where column 0 starts.
    origin: u64,
    pub column_len: i128,
    pub sources_per_row: usize,
    columns: BTreeMap<i128, Vec<Cell>>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            span: None,
            origin: 0,
            column_len: 1,
            sources_per_row: 1,
            columns: BTreeMap::new(),
        }
    }
}

impl Timeline {
    pub fn add_packet(&mut self, source: usize, time: u64, len: usize) {
        self.cover(source, time);
        let cell = self.cell(self.column_of(time), source);
        cell.packets += 1.0;
        cell.bytes += len as f64;
    }

    /// The loss is spread over the time between the packets on either side.
    pub fn add_gap(&mut self, source: usize, times: [u64; 2], len: u64) {
        times.into_iter().for_each(|time| self.cover(source, time));
        let [a, b] = times.map(|time| self.column_of(time));
        // With fewer packets than columns, each stands where it would have come.
        let parts = (a.abs_diff(b) + 1).min(len.into()) as i128;
        for part in 0..parts {
            let column = a.min(b) + ((a - b).abs() + 1) * (2 * part + 1) / (2 * parts);
            self.cell(column, source).lost += len as f64 / parts as f64;
        }
    }

    /// Makes the columns wider until there are at most `most`.
    pub fn limit_columns(&mut self, most: usize) {
        let Some((first, last)) = self.span else {
            return;
        };
        while self.column_of(last) - self.column_of(first) >= most.max(2) as i128 {
            // Widths that read well: 1, 2, 10, 20, 100 and so on, or 5 and 50 for the last step.
            let factor = match self.column_len / 10_i128.pow(self.column_len.ilog10()) {
                1 if (self.column_of(last) - self.column_of(first)) / 2 >= most as i128
                    && most < MAX_COLUMNS as usize =>
                {
                    5
                }
                2 => 5,
                _ => 2,
            };
            self.coarsen(factor, 1);
        }
    }

    /// Each column's start, from the earliest time, and its cells by row. Empty ones are included.
    pub fn columns(&self) -> impl Iterator<Item = (i128, &[Cell])> {
        let (first, last) = self.span.unwrap_or_default();
        let shift = i128::from(self.origin) - i128::from(first);
        (self.column_of(first)..=self.column_of(last)).map(move |column| {
            let cells = self.columns.get(&column).map_or(&[][..], Vec::as_slice);
            (column * self.column_len + shift, cells)
        })
    }

    fn cover(&mut self, source: usize, time: u64) {
        if self.span.is_none() {
            self.origin = time;
        }
        let (first, last) = self.span.unwrap_or((time, time));
        self.span = Some((first.min(time), last.max(time)));
        if i128::from(last.max(time) - first.min(time)) >= self.column_len * MAX_COLUMNS {
            self.limit_columns(MAX_COLUMNS as usize);
        }
        while source >= MAX_ROWS * self.sources_per_row {
            self.coarsen(1, 2);
        }
    }

    fn column_of(&self, time: u64) -> i128 {
        (i128::from(time) - i128::from(self.origin)).div_euclid(self.column_len)
    }

    fn cell(&mut self, column: i128, source: usize) -> &mut Cell {
        let (cells, row) = (
            self.columns.entry(column).or_default(),
            source / self.sources_per_row,
        );
        cells.resize(cells.len().max(row + 1), Cell::default());
        &mut cells[row]
    }

    fn coarsen(&mut self, columns: i128, rows: usize) {
        let sources_per_row = self.sources_per_row;
        self.column_len *= columns;
        self.sources_per_row *= rows;
        for (column, cells) in std::mem::take(&mut self.columns) {
            for (row, old) in cells.iter().enumerate() {
                let cell = self.cell(column.div_euclid(columns), row * sources_per_row);
                *cell = cell.plus(old);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_stays_small_and_keeps_every_count() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut timeline = Timeline::default();
        for step in 0..20_000_u64 {
            let (source, time) = (rng.usize(..5000), (1 << 62) + step.pow(4) - rng.u64(..1000));
            timeline.add_packet(source, time, 10);
            timeline.add_gap(source, [time, time - step], 3);
        }
        timeline.add_gap(0, [0, u64::MAX], 40_000);
        assert!(timeline.columns.len() <= 1001 && timeline.sources_per_row == 32);
        timeline.limit_columns(100);
        assert!((20..=100).contains(&timeline.columns().count()));
        let sum = timeline
            .columns()
            .flat_map(|(_, cells)| cells)
            .fold(Cell::default(), Cell::plus);
        assert_eq!(
            (sum.packets, sum.bytes, sum.lost.round()),
            (20_000.0, 200_000.0, 100_000.0)
        );
    }
}
