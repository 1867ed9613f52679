//! `--plot`: rate and loss over time, by source, as one SVG.

mod chart;
mod svg;
mod timeline;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rawlane::{Block, Gap, Report};

use self::timeline::Timeline;
use crate::files::{Reserved, Role, Roles};

/// It does nothing unless a plot was asked for.
pub struct Plot {
    file: Option<(PathBuf, Reserved)>,
    /// Shared by the threads that write blocks and gaps, not by the one that receives.
    timeline: Option<Arc<Mutex<Timeline>>>,
}

impl Plot {
    pub fn open(path: Option<&Path>, roles: &Roles) -> Result<Self> {
        let file = path
            .map(|path| roles.reserve(path, Role::Plot))
            .transpose()?;
        Ok(Self {
            file: path.map(Into::into).zip(file),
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

    pub fn finish(self, title: &str, report: &Report) -> Result<()> {
        let Some(((path, file), timeline)) = self.file.zip(self.timeline) else {
            return Ok(());
        };
        let picture = chart::draw(title, report, &mut lock(&timeline));
        (file.replace(picture.as_bytes()))
            .with_context(|| format!("cannot write the plot {path:?}"))
    }
}

fn lock(timeline: &Mutex<Timeline>) -> MutexGuard<'_, Timeline> {
    timeline.lock().unwrap_or_else(PoisonError::into_inner)
}
