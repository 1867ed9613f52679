//! Discarding large files without waiting. A file system may take seconds to free one, which a live
//! stream does not have, but it does so only when the last descriptor is closed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};

use crate::threads::spawn;

const LARGE: u64 = 16 << 20;
/// With less free space than this, the new recording needs the old one's at once.
const ROOM: u64 = 1 << 30;
/// Each takes a descriptor.
const MOST_WAITING: usize = 256;

/// Whether the file is better closed [later](close_later) than freed now.
pub(super) fn is_worth_deferring(file: &File) -> bool {
    let is_large = (file.metadata()).is_ok_and(|file| file.len() >= LARGE && file.nlink() == 1);
    let has_room = |disk: rustix::fs::StatVfs| disk.f_bavail.saturating_mul(disk.f_frsize) >= ROOM;
    is_large && rustix::fs::fstatvfs(file).is_ok_and(has_room)
}

pub(super) fn close_later(file: File) {
    static CLOSER: LazyLock<SyncSender<File>> = LazyLock::new(|| {
        let (closer, files) = mpsc::sync_channel(MOST_WAITING);
        drop(spawn("discard", move || files.iter().for_each(drop)));
        closer
    });
    // Without the thread, it is closed here.
    let _ = CLOSER.send(file);
}

/// Removes a file, unless another command has it.
pub fn remove(path: &Path) -> io::Result<()> {
    let is_regular = path.is_file();
    if is_regular {
        super::check_unlocked(path)?;
    }
    let file = is_regular.then(|| File::open(path).ok()).flatten();
    fs::remove_file(path)?;
    if let Some(file) = file.filter(is_worth_deferring) {
        close_later(file);
    }
    Ok(())
}
