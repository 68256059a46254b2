//! Pipes through which a wrapper reads a trainer, as in `x=$(python train.py)`. If the stop ends
//! that wrapper, the trainer's next line would break the pipe, and end it before it has saved.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, read};

use super::procfs::{self, Descriptor};
use crate::process_tree::table::ProcessTable;
use crate::sys::threads::each_within;

/// As much as a pipe holds.
const READ_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct AdoptedPipes(Vec<Adopted>);

/// trainit's own reading end of a pipe that `reader` reads too.
struct Adopted {
    name: PathBuf,
    end: OwnedFd,
    reader: Pid,
    /// Nobody else reads the pipe, for now or for good.
    is_abandoned: bool,
}

impl AdoptedPipes {
    /// Opens the pipes through which `reader` reads its descendants. A held reader reads nothing.
    pub fn adopt(&mut self, reader: Pid, is_held: bool, table: &ProcessTable) {
        let written = written_below(reader, table);
        let reopen = move |pid| procfs::as_owner_of(pid, || reopen_pipes(pid, &written));
        let opened = each_within(TIMEOUT, vec![reader], reopen).pop().flatten().unwrap_or_default();
        self.0.retain(|known| known.reader != reader);
        for (name, end) in opened {
            self.0.push(Adopted { name, end, reader, is_abandoned: is_held });
        }
    }

    /// Notes the pipes whose reader is gone, and lets go of those that a live reader has closed on
    /// purpose.
    pub fn update(&mut self, table: &ProcessTable) {
        self.0.retain_mut(|pipe| {
            let reads = |pid| procfs::reads_from(pid, &pipe.name);
            if table.get(pipe.reader).is_none() {
                pipe.is_abandoned = !table.alive().any(|other| reads(other.pid));
                return true;
            }
            // A process that is dying has no descriptors at all, nor has one that trainit can't see.
            reads(pipe.reader) || Descriptor::all_of(pipe.reader).next().is_none()
        });
    }

    pub fn readable(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().filter(|pipe| pipe.is_abandoned).map(|pipe| pipe.end.as_fd())
    }

    /// Empties the abandoned pipes, and lets go of those that have ended.
    pub fn discard_input(&mut self) {
        self.0.retain(|pipe| {
            if !pipe.is_abandoned {
                return true;
            }
            let result = read(&pipe.end, &mut vec![0; READ_BYTES]);
            matches!(result, Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR))
        });
    }
}

/// The pipes and files that the descendants of `top` write.
fn written_below(top: Pid, table: &ProcessTable) -> HashSet<PathBuf> {
    let Some(top) = table.get(top) else { return HashSet::new() };
    let descendants = table.subtree(top).into_iter().skip(1);
    descendants.flat_map(|process| &process.outputs).map(PathBuf::from).collect()
}

/// A new end of each pipe among `written` that `reader` reads. A named pipe is left out, since it
/// may get its next reader at any time.
fn reopen_pipes(reader: Pid, written: &HashSet<PathBuf>) -> Vec<(PathBuf, OwnedFd)> {
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let mut opened = Vec::new();
    for descriptor in Descriptor::all_of(reader) {
        if descriptor.is_pipe()
            && written.contains(&descriptor.target)
            && descriptor.is_read_only()
            && let Ok(end) = open(&descriptor.link, flags, Mode::empty())
        {
            opened.push((descriptor.target, end));
        }
    }
    opened
}
