//! NCCL's flight recorder, which dumps a rank's last collectives when its pipe is written to.

use std::fs::{self, DirEntry, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::O_NONBLOCK;

use crate::sys::threads::each_within;

/// The pipes may be on a dead mount.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Each rank's pipe is `stem`, its rank and `.pipe`. Returns whether any rank was listening.
pub fn trigger(stem: &Path) -> bool {
    each_within(TIMEOUT, vec![stem.to_owned()], write_to_all) == [Some(true)]
}

fn write_to_all(stem: PathBuf) -> bool {
    let stem = stem.to_string_lossy();
    let name_start = stem.rfind('/').map_or(0, |slash| slash + 1);
    let (directory, prefix) = stem.split_at(name_start);
    let Ok(entries) = fs::read_dir(directory) else { return false };
    let mut was_heard = false;
    for entry in entries.flatten() {
        if is_ranks_pipe(&entry, prefix) && ask_for_dump(&entry.path()).is_ok() {
            was_heard = true;
        }
    }
    was_heard
}

fn is_ranks_pipe(entry: &DirEntry, prefix: &str) -> bool {
    let name = entry.file_name();
    let rank = name.to_str().and_then(|name| name.strip_prefix(prefix)?.strip_suffix(".pipe"));
    rank.is_some_and(|rank| rank.parse::<usize>().is_ok())
        && entry.file_type().is_ok_and(|kind| kind.is_fifo())
}

/// Fails at once if nobody reads the pipe.
fn ask_for_dump(pipe: &Path) -> io::Result<()> {
    OpenOptions::new().write(true).custom_flags(O_NONBLOCK).open(pipe)?.write_all(b"1\n")
}
