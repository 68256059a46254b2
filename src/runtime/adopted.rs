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

/// A second reading end.
struct Adopted {
    name: PathBuf,
    end: OwnedFd,
    reader: Pid,
    /// Nobody else reads it, for now or for good.
    is_abandoned: bool,
}

impl AdoptedPipes {
    pub fn adopt(&mut self, reader: Pid, is_held: bool, table: &ProcessTable) {
        let below = table.get(reader).map(|top| table.subtree(top)).unwrap_or_default();
        let written: HashSet<_> =
            below.iter().skip(1).flat_map(|it| &it.outputs).map(PathBuf::from).collect();
        // A named pipe may get its next reader at any time, so only the others are taken.
        let reopen = move |reader| {
            let pipes = Descriptor::all_of(reader)
                .filter(|it| it.is_pipe() && written.contains(&it.target) && it.is_read_only());
            let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
            pipes
                .filter_map(|it| Some((open(&it.link, flags, Mode::empty()).ok()?, it.target)))
                .collect::<Vec<_>>()
        };
        let found =
            each_within(TIMEOUT, vec![reader], move |pid| procfs::as_owner_of(pid, || reopen(pid)));
        let found = found.into_iter().flatten().flatten();
        let found: Vec<_> =
            found.map(|(end, name)| Adopted { name, end, reader, is_abandoned: is_held }).collect();
        self.0.retain(|known| known.reader != reader);
        self.0.extend(found);
    }

    /// Notes whose reader is gone, and lets go of those that a live reader has closed on purpose.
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

    pub fn discard_input(&mut self) {
        self.0.retain(|pipe| {
            !pipe.is_abandoned
                || matches!(
                    read(&pipe.end, &mut vec![0; READ_BYTES]),
                    Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR)
                )
        });
    }
}
