//! `--plot`: rate and loss over time, by source, as one SVG.

mod chart;
mod svg;
mod timeline;

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use rawlane::{Block, Gap, Report};

pub use self::svg::is_plot;
use self::timeline::Timeline;
use crate::files::{Reserved, Role, Roles, SideFile};
use crate::threads::lock;

/// Disk space that is kept for the plot, as the output may take all the rest.
const ROOM: u64 = 64 << 10;

/// It does nothing unless a plot was asked for.
#[derive(Clone)]
pub struct Plot {
    file: SideFile,
    /// Shared by the threads that write blocks and gaps, not by the one that receives.
    timeline: Option<Arc<Mutex<Timeline>>>,
}

impl Plot {
    pub fn open(path: Option<&Path>, roles: &Roles) -> Result<Self> {
        Ok(Self {
            file: roles.side_file(path, Role::Plot)?,
            timeline: path.map(|_| Arc::default()),
        })
    }

    pub fn watch_blocks(&self) -> impl FnMut(&Block) + Send + 'static {
        let timeline = self.timeline.clone();
        move |block| {
            let Some((timeline, times)) = timeline.as_deref().zip(block.timestamps()) else {
                return;
            };
            let mut timeline = lock(timeline);
            for (slot, &time) in times.iter().enumerate() {
                if let Some(payload) = block.packet(slot) {
                    timeline.add_packet(block.source(slot), time, payload.len());
                }
            }
        }
    }

    pub fn watch_gaps(&self) -> impl FnMut(&Gap) + Send + 'static {
        let timeline = self.timeline.clone();
        move |gap| {
            if let Some(timeline) = &timeline {
                lock(timeline).add_gap(gap.source, [gap.start_time, gap.end_time], gap.len);
            }
        }
    }

    /// The recording begins, so an earlier plot gives way.
    pub fn claim(&self) -> Result<()> {
        let clear = |file: &mut Reserved| {
            file.clear().with_context(|| failure(file))?;
            file.set_aside(ROOM);
            Ok(())
        };
        self.file.with(clear).unwrap_or(Ok(()))
    }

    /// Leaves no file unless the plot has been drawn.
    pub fn close(&self) {
        self.file.close_after(|_| ());
    }

    pub fn draw(&self, title: &str, report: &Report) -> Result<()> {
        let Some(timeline) = &self.timeline else {
            return Ok(());
        };
        let picture = chart::draw(title, report, &mut lock(timeline));
        let write = |file: &mut Reserved| {
            let written = file.replace(picture.as_bytes(), true);
            written.with_context(|| failure(file))
        };
        self.file.close_after(write).unwrap_or(Ok(()))
    }
}

fn failure(file: &Reserved) -> String {
    format!("cannot write the plot {:?}", file.path())
}
