//! Setting a torn checkpoint aside.
//!
//! The only change is one `rename` within the entry's directory, to a name that nothing has. So a
//! kill at any point loses nothing, relative links keep their meaning, and of several nodes that
//! try at once, one succeeds and the others find the entry gone.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::checkpoints::{Checkpoints, Entry, Fingerprint};
use super::writers::CLOCK_SKEW;
use crate::base::error::describe;
use crate::base::text;
use crate::sys::files::unique_suffix;
use crate::training::saves::{CheckpointSurvey, SurveyedEntry, TornRuling};

/// A recent entry is torn only after so long without a change. Its writer may be on another host,
/// such as the pod that this one replaces.
const QUIET: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);
const SURVEYED_ENTRIES: usize = 16;
/// What Hugging Face's Trainer, torch.distributed.checkpoint and Orbax write last.
const USUAL_MARKERS: [&str; 3] = ["trainer_state.json", ".metadata", "commit_success.txt"];
const KEPT_NAME_CHARACTERS: usize = 50;

pub struct Surveyor {
    checkpoints: Checkpoints,
    marker: String,
    /// The newest entry of the last survey, if it lacked the marker.
    suspect: Option<Suspect>,
}

struct Suspect {
    entry: Entry,
    previous: Option<PathBuf>,
    /// `None` if it never stopped changing.
    fingerprint: Option<Fingerprint>,
}

impl Surveyor {
    /// Without a marker, nothing can be known to be torn.
    pub fn new(checkpoints: Checkpoints) -> Option<Self> {
        Some(Self { marker: checkpoints.marker.clone()?, checkpoints, suspect: None })
    }

    pub fn survey(&mut self) -> CheckpointSurvey {
        self.suspect = None;
        let found = self.checkpoints.in_order(self.checkpoints.matches());
        let recent = &found[found.len().saturating_sub(SURVEYED_ENTRIES)..];
        let Some(((newest, _), older)) = recent.split_last() else {
            return CheckpointSurvey::default();
        };
        let mut survey = CheckpointSurvey::default();
        for (entry, _) in older {
            let has_marker = self.checkpoints.marked_at(&entry.path).is_some();
            // Another node may have moved it, or a trainer deleted it, since it was listed.
            if has_marker || entry.path.exists() {
                survey.entries.push(SurveyedEntry { name: entry.name.clone(), has_marker });
            }
        }

        let previous = older.last().map(|(entry, _)| entry.path.clone());
        let mut suspect = Suspect { entry: newest.clone(), previous, fingerprint: None };
        suspect.fingerprint = self.wait_until_still(&suspect);
        let has_marker = self.is_whole(&newest.path, &suspect);
        survey.entries.push(SurveyedEntry { name: newest.name.clone(), has_marker });
        if !has_marker {
            survey.likely_marker = self.likely_marker(&newest.path);
            self.suspect = Some(suspect);
        }
        survey
    }

    /// Returns what to tell the user.
    pub fn set_aside(&mut self, ruling: &TornRuling) -> Option<String> {
        let suspect = self.suspect.take().filter(|it| ruling.torn.contains(&it.entry.name))?;
        let path = &suspect.entry.path;
        let fingerprint = Fingerprint::of(path)?;
        if self.is_whole(path, &suspect) {
            return None;
        }
        let lacks = format!("{} has no complete {}", path.display(), self.marker);
        if suspect.fingerprint != Some(fingerprint) {
            // Another node may have moved it during the look above.
            return path.exists().then(|| {
                format!("{lacks}, but something still writes to it, so it stays where it is")
            });
        }
        let Some(aside) = self.name_aside(path) else {
            return Some(format!(
                "{lacks}, but --checkpoints would match its new name too; give a narrower pattern"
            ));
        };
        match fs::rename(path, &aside) {
            Ok(()) => {}
            // Over NFS, a rename that succeeded can be reported as failed.
            Err(_) if aside.symlink_metadata().is_ok() => {}
            // Another node was faster.
            Err(_) if fs::read_dir(path).is_err() => return None,
            Err(error) => {
                return Some(format!(
                    "{lacks}, but cannot be set aside: {}; move it yourself if the job fails to \
                     load it",
                    describe(&error)
                ));
            }
        }
        if self.is_whole(&aside, &suspect) && !path.exists() && fs::rename(&aside, path).is_ok() {
            return Some(format!(
                "{} became whole just as it was moved to {}, and was moved back",
                path.display(),
                aside.display()
            ));
        }
        Some(format!("{lacks}, so its save was cut short; moved it to {}", aside.display()))
    }

    /// Whether the suspect, which is now at `path`, has its marker.
    fn is_whole(&self, path: &Path, suspect: &Suspect) -> bool {
        // Opening a directory makes an NFS client forget that a name in it was missing.
        let _ = fs::read_dir(path);
        let is_cut = |previous: &PathBuf| self.checkpoints.has_cut_marker(path, previous);
        match fs::metadata(path.join(&self.marker)) {
            Ok(_) => !suspect.previous.as_ref().is_some_and(is_cut),
            // An entry that can't be read is not known to be torn.
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }

    /// Gives `None` if the suspect becomes whole, goes away or keeps changing.
    fn wait_until_still(&self, suspect: &Suspect) -> Option<Fingerprint> {
        let path = &suspect.entry.path;
        let began = Instant::now();
        let mut changed = began;
        let mut earlier = None;
        while !self.is_whole(path, suspect) && began.elapsed() < LONGEST_WAIT {
            let fingerprint = Fingerprint::of(path)?;
            match earlier {
                None if fingerprint.age() > CLOCK_SKEW => return Some(fingerprint),
                Some(earlier) if earlier != fingerprint => changed = Instant::now(),
                _ if changed.elapsed() >= QUIET => return Some(fingerprint),
                _ => {}
            }
            earlier = Some(fingerprint);
            std::thread::sleep(POLL);
        }
        None
    }

    fn likely_marker(&self, entry: &Path) -> Option<String> {
        let files = fs::read_dir(entry).ok()?.flatten();
        let mut names: Vec<_> = files.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.retain(|name| *name != self.marker);
        let usual = names.iter().map(String::as_str).find(|name| USUAL_MARKERS.contains(name));
        let misspelt = text::near_miss(&self.marker, names.iter().map(String::as_str));
        usual.or(misspelt).map(str::to_owned)
    }

    /// `checkpoint-40` becomes `torn-0-checkpoint~40-UNIQUE`, hidden if the glob would match that.
    ///
    /// The tildes defeat searches for `checkpoint-`, `ckpt_` and `.ckpt`. The 0 is for Accelerate,
    /// which orders all of a directory by the first number in each name, and fails without one.
    fn name_aside(&self, entry: &Path) -> Option<PathBuf> {
        let name = entry.file_name()?.to_string_lossy();
        let name = name.replace(|c: char| !c.is_alphanumeric(), "~");
        let name: String = name.chars().take(KEPT_NAME_CHARACTERS).collect();
        let visible = format!("torn-0-{name}-{}", unique_suffix());
        let hidden = format!(".{visible}");
        let mut paths = [visible, hidden].into_iter().map(|name| entry.with_file_name(name));
        paths.find(|path| !self.checkpoints.would_match(path) && path.symlink_metadata().is_err())
    }
}
