//! Where each segment of the stream lies in the output's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rawlane::{Segment, SegmentCause};

/// As many as the report lists.
const MAX_STARTS: usize = 1 << 18;
/// The names of so many later files are kept for a while, for what is written beside them.
const RECENT_FILES: usize = 1 << 12;

/// Where a segment begins, or goes on in a new file.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub segment: u64,
    pub key: u64,
    pub time: Option<u64>,
    pub stream_time: Option<u64>,
    pub file: usize,
    pub offset: u64,
    pub follows_miss: bool,
    /// After its last key, where it may end before the receiver's segment does.
    pub end_key: Option<u64>,
    /// The bytes of a payload and of a frame in the file, where its samples are converted or its
    /// arrays are joined again.
    pub stored_lens: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub struct Places {
    starts: Vec<Start>,
    /// The first start that found no room.
    unlisted: Option<Start>,
    /// By index. Empty for a pipe.
    files: BTreeMap<usize, PathBuf>,
}

impl Places {
    pub fn note(&mut self, start: Start) {
        if self.starts.len() < MAX_STARTS {
            self.starts.push(start);
        } else {
            self.unlisted.get_or_insert(start);
        }
    }

    /// What was noted last has the keys before this one.
    pub fn reach(&mut self, key: u64) {
        let has_room = self.unlisted.is_none();
        if let Some(last) = self.starts.last_mut().filter(|_| has_room) {
            last.end_key = Some(key);
        }
    }

    /// The file with this index among the recording's has been made, or renamed.
    pub fn name(&mut self, index: usize, path: PathBuf) {
        self.files.insert(index, path);
        if index >= MAX_STARTS + RECENT_FILES {
            self.files.remove(&(index - RECENT_FILES));
        }
    }

    pub fn has_begun(&self, index: usize) -> bool {
        self.files.range(index..).next().is_some()
    }

    pub fn warning(&self) -> Option<String> {
        self.unlisted
            .map(|_| format!("the report lists only the first {MAX_STARTS} segments and files"))
    }

    pub fn path(&self, index: usize) -> Option<&Path> {
        self.files.get(&index).map(PathBuf::as_path)
    }

    /// Every array's output has noted the same starts, as far as it has come.
    pub fn locate_array(&self, array: usize, segments: &mut [Segment]) {
        for (segment, start) in segments.iter_mut().zip(&self.starts) {
            if let Some(own) = segment.arrays.get_mut(array) {
                own.file = (self.path(start.file)).map(|path| path.to_string_lossy().into());
                own.offset = Some(start.offset);
            }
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
                .or(self.unlisted.as_ref())
                .filter(|next| next.segment == start.segment);
            let end_key = start.end_key.or(next.map(|next| next.key));
            let end = end_key.map_or(whole.keys, |key| key.wrapping_sub(whole.first_key));
            (segment.first_key, segment.keys) = (start.key, end.saturating_sub(before));
            (segment.skipped)
                .retain(|(key, _)| key.wrapping_sub(start.key) < end.saturating_sub(before));
            for first in &mut segment.first_keys {
                *first = start.key.max(*first);
            }
            if segment.first_keys.iter().all(|&first| first == start.key) {
                segment.first_keys.clear();
            }
            if before > 0 {
                (segment.cause, segment.start_time) = (SegmentCause::Rotation, start.time);
            }
            if index == 0 {
                segment.cause = SegmentCause::Start;
            } else if start.follows_miss {
                segment.cause = SegmentCause::Missed;
            }
            segment.file = self
                .files
                .get(&start.file)
                .map(|path| path.to_string_lossy().into());
            if let Some((payload_len, frame_len)) = start.stored_lens {
                segment.payload_len = segment.payload_len.and(Some(payload_len));
                segment.frame_len = segment.frame_len.and(Some(frame_len));
                segment.arrays.clear();
            }
            segment.stream_time = start.stream_time;
            segment.offset = Some(start.offset);
            located.push(segment);
        }
        located
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_past_the_list_s_end_keep_their_names_and_add_no_keys_to_the_last_listed() {
        let (mut places, files) = (Places::default(), MAX_STARTS + 2 * RECENT_FILES);
        for file in 0..files {
            places.name(file, "a".into());
            places.note(Start {
                key: 10 * file as u64,
                file,
                ..Start::default()
            });
        }
        let mut whole = Segment::default();
        whole.keys = 10 * files as u64;
        assert_eq!(places.locate(&[whole]).last().unwrap().keys, 10);
        assert!(places.path(files - 1).is_some() && places.warning().is_some());
        assert_eq!(places.files.len(), MAX_STARTS + RECENT_FILES);
    }
}
