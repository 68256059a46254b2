//! Following `--checkpoints` while the workers run: which entry changes, and which become whole.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::checkpoints::{Checkpoints, Entry, Fingerprint};
use super::open_files::FileId;
use super::writers::{STALL, Writers};
use crate::training::saves::{Save, SaveStage};

pub struct CheckpointProgress {
    checkpoints: Checkpoints,
    /// When each whole entry was written. Only the newest is looked at again, to spare a file
    /// server, and because a script may save under one name every time.
    whole: HashMap<PathBuf, SystemTime>,
    newest_whole: Option<PathBuf>,
    new_whole_count: u64,
    unfinished: Option<Unfinished>,
    last_look: Instant,
    between_looks: Duration,
}

/// The latest entry that is not whole.
struct Unfinished {
    path: PathBuf,
    fingerprint: Fingerprint,
    /// How long it had not changed, at the last look.
    quiet: Duration,
}

impl CheckpointProgress {
    pub fn new(checkpoints: Checkpoints) -> Self {
        let mut progress = Self {
            whole: HashMap::new(),
            newest_whole: None,
            new_whole_count: 0,
            unfinished: None,
            last_look: Instant::now(),
            between_looks: Duration::ZERO,
            checkpoints,
        };
        for (entry, metadata) in progress.checkpoints.in_order(progress.checkpoints.matches()) {
            if let Some(written) = progress.written_at(&entry, &metadata) {
                progress.note_whole(entry.path, written);
            }
        }
        progress.new_whole_count = 0;
        progress
    }

    pub fn newest_whole(&self) -> Option<String> {
        self.newest_whole.as_ref().map(|path| path.display().to_string())
    }

    pub fn new_whole_count(&self) -> u64 {
        self.new_whole_count
    }

    /// A new entry became whole after the look before, whatever the file server's clock says.
    pub fn newest_whole_age(&self) -> Duration {
        let written = self.newest_whole.as_ref().and_then(|path| self.whole.get(path));
        written.and_then(|time| time.elapsed().ok()).unwrap_or_default().min(self.between_looks)
    }

    /// Returns the save that is under way in an entry, if one is.
    pub fn look(&mut self, now: Instant, writers: &Writers) -> Option<Save> {
        let entries = self.entries_that_may_have_changed();
        let latest = entries.iter().filter(|(entry, metadata)| {
            metadata.is_dir() && !self.is_known_whole(entry, metadata) && !self.is_marked(entry)
        });
        let latest = latest.max_by_key(|(_, metadata)| metadata.modified().ok());
        let stage = self.follow(latest.map(|(entry, _)| entry.path.clone()), now);
        let stage = if writers.are_gone() { None } else { stage };
        let save = stage.zip(latest).map(|(stage, (entry, _))| (stage, entry.path.clone()));

        for (entry, metadata) in entries {
            let is_changing = save.as_ref().is_some_and(|(_, path)| *path == entry.path);
            if !is_changing
                && !writers.has_open(FileId::of(&metadata))
                && let Some(written) = self.written_at(&entry, &metadata)
            {
                self.note_whole(entry.path, written);
            }
        }
        self.between_looks = now - self.last_look;
        self.last_look = now;
        save.map(|(stage, path)| Save { stage, path: Some(path.display().to_string()) })
    }

    fn entries_that_may_have_changed(&mut self) -> Vec<(Entry, Metadata)> {
        let mut entries = self.checkpoints.matches();
        let mut earlier = std::mem::take(&mut self.whole);
        self.whole.extend(entries.iter().filter_map(|entry| earlier.remove_entry(&entry.path)));
        if self.newest_whole.as_ref().is_some_and(|path| !self.whole.contains_key(path)) {
            let newest = self.whole.iter().max_by_key(|(_, written)| **written);
            self.newest_whole = newest.map(|(path, _)| path.clone());
        }
        entries.retain(|entry| {
            !self.whole.contains_key(&entry.path) || self.newest_whole.as_ref() == Some(&entry.path)
        });
        let mut entries = self.checkpoints.in_order(entries);
        // A link such as `latest` may point at an entry that was left out above.
        entries.retain(|(entry, metadata)| {
            let written = self.written_at(entry, metadata);
            let is_alias = || self.whole.values().any(|known| Some(*known) == written);
            !entry.path.is_symlink() || !is_alias()
        });
        entries
    }

    /// Without a marker to go by, every entry that has stopped changing is whole.
    fn written_at(&self, entry: &Entry, metadata: &Metadata) -> Option<SystemTime> {
        match self.checkpoints.marker {
            Some(_) => self.checkpoints.marked_at(&entry.path),
            None => metadata.modified().ok(),
        }
    }

    fn is_marked(&self, entry: &Entry) -> bool {
        self.checkpoints.marked_at(&entry.path).is_some()
    }

    fn is_known_whole(&self, entry: &Entry, metadata: &Metadata) -> bool {
        let known = self.whole.get(&entry.path).copied();
        known.is_some() && known == self.written_at(entry, metadata)
    }

    fn note_whole(&mut self, path: PathBuf, written: SystemTime) {
        if self.whole.insert(path.clone(), written) != Some(written) {
            self.new_whole_count += 1;
            self.newest_whole = Some(path);
        }
    }

    /// How far the save into `entry` is, or `None` if the entry has stopped changing.
    fn follow(&mut self, entry: Option<PathBuf>, now: Instant) -> Option<SaveStage> {
        let earlier = self.unfinished.take();
        let path = entry?;
        let fingerprint = Fingerprint::of(&path)?;
        let (stage, quiet) = match earlier.filter(|earlier| earlier.path == path) {
            Some(earlier) if earlier.fingerprint == fingerprint => {
                (SaveStage::Unfinished, earlier.quiet + (now - self.last_look))
            }
            // It changed after the last look, whatever the file server's clock says.
            Some(_) => (SaveStage::Growing, fingerprint.age().min(now - self.last_look)),
            None => (SaveStage::Growing, fingerprint.age()),
        };
        self.unfinished = Some(Unfinished { path, fingerprint, quiet });
        (quiet < STALL).then_some(stage)
    }
}
