//! Where each segment of the stream lies in the output's files.

use std::path::PathBuf;

use rawlane::{Segment, SegmentCause};

/// As many as the report lists.
const MAX_STARTS: usize = 1 << 18;

/// Where a segment begins, or goes on in a new file.
#[derive(Clone, Copy)]
pub struct Start {
    pub segment: u64,
    pub key: u64,
    pub time: Option<u64>,
    pub file: usize,
    pub offset: u64,
}

#[derive(Default)]
pub struct Places {
    starts: Vec<Start>,
    /// Empty for a pipe.
    pub files: Vec<PathBuf>,
}

impl Places {
    pub fn note(&mut self, start: Start) {
        if self.starts.len() < MAX_STARTS {
            self.starts.push(start);
        }
    }

    /// The receiver's segments with their places, and cut in two where a file ends.
    pub fn locate(&self, segments: &[Segment]) -> Vec<Segment> {
        let mut located: Vec<Segment> = Vec::new();
        for (index, start) in self.starts.iter().enumerate() {
            let Some(whole) = segments.get(start.segment as usize) else {
                break;
            };
            let mut segment = whole.clone();
            let before = start.key.wrapping_sub(whole.first_key);
            let next = self
                .starts
                .get(index + 1)
                .filter(|next| next.segment == start.segment);
            let end = next.map_or(whole.keys, |next| next.key.wrapping_sub(whole.first_key));
            (segment.first_key, segment.keys) = (start.key, end.saturating_sub(before));
            (segment.skipped)
                .retain(|(key, _)| key.wrapping_sub(start.key) < end.saturating_sub(before));
            if before > 0 {
                (segment.cause, segment.start_time) = (SegmentCause::Rotation, start.time);
            }
            segment.file = self
                .files
                .get(start.file)
                .map(|path| path.to_string_lossy().into());
            segment.offset = Some(start.offset);
            located.push(segment);
        }
        located
    }
}
