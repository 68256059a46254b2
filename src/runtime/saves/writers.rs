//! Which of the workers' processes write files at a checkpoint's pace.
//!
//! There are two witnesses. Open files show growth on any filesystem, but miss a file that was
//! opened and closed between two looks. The kernel's counters miss nothing on a disk, but name no
//! file.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::open_files::{FileId, OpenFile, WriteCounters, is_flushing, waits_for_a_device};
use crate::base::process::Pid;
use crate::process_tree::table::{Process, ProcessId};
use crate::runtime::procfs;
use crate::training::saves::{Save, SaveStage};

/// A process saves once it is `BURST_BYTES` ahead of this pace, which no log keeps up.
const TRICKLE_BYTES_PER_SECOND: f64 = (128 << 10) as f64;
const BURST_BYTES: u64 = 128 << 10;
/// A routine look skips the descriptors of a process that has written less since the last.
const BUSY_BYTES: u64 = 32 << 10;
/// How long a save may pause between two files.
const GAP: Duration = Duration::from_secs(2);
/// How long a save may pause with its file open, unless it waits for storage.
pub const STALL: Duration = Duration::from_secs(5);
/// How far a file server's clock may be from this host's.
pub const CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    BusyProcesses,
    AllProcesses,
}

pub struct Writers {
    daemons: Vec<Pid>,
    ignored: Ignored,
    last_look: Instant,
    processes: HashMap<ProcessId, Writer>,
}

/// The files that are no save at any pace.
struct Ignored {
    directories: Vec<PathBuf>,
    /// trainit's stdout and stderr, which the workers may share.
    own_output: Vec<FileId>,
}

#[derive(Default)]
struct Writer {
    parent: Option<Pid>,
    counters: WriteCounters,
    files: Vec<OpenFile>,
    /// How far it has written ahead of a trickle.
    surplus_bytes: u64,
    burst: Option<Burst>,
}

/// A process's latest writing at a checkpoint's pace.
struct Burst {
    time: Instant,
    file: Option<(FileId, PathBuf)>,
    stage: SaveStage,
}

struct Look<'a> {
    now: Instant,
    depth: Depth,
    trickle_bytes: u64,
    ignored: &'a Ignored,
}

impl Writers {
    pub fn new(daemons: Vec<Pid>, ignored_directories: &[PathBuf]) -> Self {
        let outputs = ["/proc/self/fd/1", "/proc/self/fd/2"].map(fs::metadata);
        let resolved = ignored_directories.iter().filter_map(|directory| {
            fs::canonicalize(directory).or_else(|_| std::path::absolute(directory)).ok()
        });
        let ignored = Ignored {
            directories: resolved.collect(),
            own_output: outputs.iter().flatten().map(FileId::of).collect(),
        };
        Self { daemons, ignored, last_look: Instant::now(), processes: HashMap::new() }
    }

    pub fn look(&mut self, now: Instant, depth: Depth) {
        let mut elapsed = now - self.last_look;
        if depth == Depth::AllProcesses {
            // Averaged over a long time, a save that has just begun would pass for a trickle.
            elapsed = elapsed.min(Duration::from_secs(1));
        }
        self.last_look = now;
        let trickle_bytes = (elapsed.as_secs_f64() * TRICKLE_BYTES_PER_SECOND) as u64;

        let processes = self.attempts_processes();
        self.forget_all_but(&processes);
        let look = Look { now, depth, trickle_bytes, ignored: &self.ignored };
        for process in processes {
            let writer = self.processes.entry(process.id()).or_default();
            writer.parent = process.parent;
            if process.is_alive() {
                procfs::as_owner_of(process.pid, || writer.look(process.pid, &look));
            } else {
                writer.files.clear();
                writer.burst = None;
            }
        }
    }

    pub fn save(&self) -> Option<Save> {
        let bursts = self.processes.values().filter_map(|writer| writer.burst.as_ref());
        let burst = bursts.max_by_key(|burst| (burst.stage, burst.file.is_some()))?;
        let path = burst.file.as_ref().map(|(_, path)| path.display().to_string());
        Some(Save { stage: burst.stage, path })
    }

    /// A checkpoint has become whole, so a process that has closed its file has finished.
    pub fn expect_no_more_files(&mut self) {
        for writer in self.processes.values_mut() {
            writer.burst.take_if(|burst| !burst.is_among(&writer.files));
        }
    }

    pub fn has_open(&self, id: FileId) -> bool {
        self.processes.values().flat_map(|writer| &writer.files).any(|file| file.id == id)
    }

    /// Whether every process of the attempt is known to be gone.
    pub fn are_gone(&self) -> bool {
        self.processes.is_empty() && procfs::is_available()
    }

    /// Orphans count, since a rank may die while a process of its own writes its checkpoint.
    fn attempts_processes(&self) -> Vec<Process> {
        if !procfs::is_available() {
            return Vec::new();
        }
        let mut foreign: HashSet<Pid> = self.daemons.iter().copied().collect();
        let mut processes = procfs::descendants();
        processes.retain(|process| {
            if process.parent.is_some_and(|parent| foreign.contains(&parent)) {
                foreign.insert(process.pid);
            }
            !foreign.contains(&process.pid)
        });
        processes
    }

    /// The kernel adds a reaped child's counters to its parent's, where they must not count again.
    fn forget_all_but(&mut self, processes: &[Process]) {
        let ids: HashMap<Pid, ProcessId> = processes.iter().map(|it| (it.pid, it.id())).collect();
        let present: HashSet<ProcessId> = ids.values().copied().collect();
        let gone: Vec<_> = self.processes.extract_if(|id, _| !present.contains(id)).collect();
        for (_, child) in gone {
            let parent = child.parent.and_then(|pid| self.processes.get_mut(ids.get(&pid)?));
            if let Some(parent) = parent {
                parent.counters = parent.counters.plus(child.counters);
            }
        }
    }
}

impl Ignored {
    fn includes(&self, file: &OpenFile) -> bool {
        if file.is_nameless() || self.own_output.contains(&file.id) {
            return true;
        }
        // People keep their checkpoints and their logs in one directory.
        let is_among_logs = self.directories.iter().any(|top| file.path.starts_with(top));
        file.is_named_like_a_log() || is_among_logs && !file.is_named_like_a_checkpoint()
    }
}

impl Writer {
    fn look(&mut self, pid: Pid, look: &Look) {
        let counters = WriteCounters::of(pid);
        let counted = counters.map(|counters| counters.since(self.counters));
        self.counters = counters.unwrap_or_default();
        let most_bytes = counted.map_or(u64::MAX, |new| new.written.max(new.dirtied));
        if most_bytes < BUSY_BYTES && self.burst.is_none() && look.depth == Depth::BusyProcesses {
            self.surplus_bytes = 0;
            return;
        }

        let files = OpenFile::all_of(pid);
        let (logs, others): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| look.ignored.includes(file));
        let growth = |files: &[&OpenFile]| files.iter().map(|file| self.growth(file)).sum::<u64>();
        let to_open_files = growth(&others).min(most_bytes);
        let to_disks = counted.map_or(0, |new| new.written.min(new.dirtied));
        let bytes = to_open_files.max(to_disks.saturating_sub(growth(&logs)));
        let fastest = others.iter().max_by_key(|file| self.growth(file));
        let fastest = fastest.filter(|file| self.growth(file) >= BUSY_BYTES);
        let named =
            others.iter().find(|file| file.is_named_like_a_checkpoint() && self.has_changed(file));

        self.surplus_bytes = (self.surplus_bytes + bytes).saturating_sub(look.trickle_bytes);
        if self.surplus_bytes >= BURST_BYTES || named.is_some() {
            self.surplus_bytes = 0;
            let file = fastest.or(named).map(|file| (file.id, file.path.clone()));
            let file = file.or_else(|| self.burst.take()?.file);
            self.burst = Some(Burst { time: look.now, file, stage: SaveStage::Growing });
        } else {
            self.burst = self.burst.take().and_then(|burst| burst.paused(pid, look.now, &files));
        }
        self.files = files;
    }

    fn earlier(&self, file: &OpenFile) -> Option<&OpenFile> {
        self.files.iter().find(|earlier| earlier.id == file.id)
    }

    /// Also true of a file that was just opened: a save empties it before it has anything to write.
    fn has_changed(&self, file: &OpenFile) -> bool {
        match self.earlier(file) {
            Some(earlier) => (file.size, file.modified) != (earlier.size, earlier.modified),
            None => file.modified.elapsed().unwrap_or_default() < STALL,
        }
    }

    /// The most that can have been written to `file` since it was last seen.
    fn growth(&self, file: &OpenFile) -> u64 {
        match self.earlier(file) {
            Some(earlier) if file.size > earlier.size => file.size - earlier.size,
            Some(earlier) if file.modified == earlier.modified => 0,
            None if file.modified.elapsed().is_ok_and(|age| age > CLOCK_SKEW) => 0,
            // It is new, or is being overwritten in place.
            _ => file.size,
        }
    }
}

impl Burst {
    fn is_among(&self, files: &[OpenFile]) -> bool {
        self.file.as_ref().is_some_and(|(id, _)| files.iter().any(|file| file.id == *id))
    }

    /// What remains of a burst when nothing more was written, or `None` if the save is over.
    fn paused(self, pid: Pid, now: Instant, files: &[OpenFile]) -> Option<Self> {
        let quiet = now - self.time;
        let is_open = self.is_among(files);
        if is_flushing(pid) || (is_open && waits_for_a_device(pid)) {
            return Some(Self { time: now, stage: SaveStage::Unfinished, ..self });
        }
        if is_open && quiet < STALL {
            return Some(Self { stage: SaveStage::Unfinished, ..self });
        }
        (quiet < GAP).then_some(Self { stage: SaveStage::BetweenFiles, ..self })
    }
}
