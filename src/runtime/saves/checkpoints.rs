//! The entries of `--checkpoints`: finding them, their order, and whether each has its marker.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use glob::{MatchOptions, Pattern};

use super::open_files::FileId;

/// As in a shell, a wildcard matches neither a slash nor a leading dot.
const SHELL_RULES: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};
/// No more of an entry's files are looked at, to spare a file server.
const FILES_PER_ENTRY: usize = 20_000;

#[derive(Debug, Clone)]
pub struct Checkpoints {
    glob: PathBuf,
    pub marker: Option<String>,
}

/// A path that the glob matches.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    /// Its path from the first wildcard on.
    pub name: String,
}

impl Checkpoints {
    pub fn new(glob: &Path, marker: Option<String>) -> Self {
        let glob = glob.components().filter(|part| *part != Component::CurDir).collect();
        Self { glob, marker }
    }

    /// The leading directories that exist as they are written, so that `run[1]/step-*` needs no
    /// escaping, and the pattern for the rest.
    fn split(&self) -> (&Path, String) {
        let mut parents = self.glob.ancestors().skip(1);
        let base = parents.find(|parent| parent.is_dir()).unwrap_or(Path::new(""));
        let rest = self.glob.strip_prefix(base).unwrap_or(&self.glob);
        (base, rest.to_string_lossy().into_owned())
    }

    /// In no useful order, and without a look at any of them.
    pub fn matches(&self) -> Vec<Entry> {
        let (base, rest) = self.split();
        let Ok(pattern) = Pattern::new(&rest) else { return Vec::new() };
        let whole = Path::new(&Pattern::escape(&base.to_string_lossy())).join(&rest);
        // The crate's own rule for leading dots panics on a name that is not UTF-8.
        let paths = glob::glob(&whole.to_string_lossy()).into_iter().flatten().flatten();
        let entries = paths.filter_map(|path| {
            let name = path.strip_prefix(base).ok()?.to_str()?.to_owned();
            pattern.matches_with(&name, SHELL_RULES).then_some(Entry { path, name })
        });
        entries.collect()
    }

    pub fn would_match(&self, path: &Path) -> bool {
        let (base, rest) = self.split();
        let name = path.strip_prefix(base).unwrap_or(path);
        Pattern::new(&rest).is_ok_and(|pattern| pattern.matches_path_with(name, SHELL_RULES))
    }

    /// The checkpoints among `entries`, oldest first.
    ///
    /// Names that differ only in their numbers go by those, as trainers order them, and others by
    /// time. A link to another entry, such as `latest`, is left out. So is a plain file where a
    /// marker is expected.
    pub fn in_order(&self, entries: Vec<Entry>) -> Vec<(Entry, Metadata)> {
        let with_metadata = |entry: Entry| {
            let metadata = fs::metadata(&entry.path).ok()?;
            (metadata.is_dir() || self.marker.is_none()).then_some((entry, metadata))
        };
        let (links, mut found): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .filter_map(with_metadata)
            .partition(|(entry, _)| entry.path.is_symlink());
        for (link, target) in links {
            if !found.iter().any(|(_, other)| FileId::of(other) == FileId::of(&target)) {
                found.push((link, target));
            }
        }
        let words = |entry: &Entry| entry.name.replace(|c: char| c.is_ascii_digit(), "");
        let are_numbered = found.windows(2).all(|pair| words(&pair[0].0) == words(&pair[1].0));
        found.sort_by_cached_key(|(entry, metadata)| {
            let time = if are_numbered { None } else { metadata.modified().ok() };
            (time, numbers(&entry.name))
        });
        found
    }

    /// When the entry's marker was written, if it has one.
    pub fn marked_at(&self, entry: &Path) -> Option<SystemTime> {
        fs::metadata(entry.join(self.marker.as_ref()?)).ok()?.modified().ok()
    }

    /// Whether `entry`'s marker is JSON that stops short, though that of the one before is complete.
    /// Hugging Face's Trainer creates its marker and only then fills it.
    pub fn has_cut_marker(&self, entry: &Path, previous: &Path) -> bool {
        let Some(marker) = self.marker.as_ref().filter(|name| name.ends_with(".json")) else {
            return false;
        };
        ends_like_json(&previous.join(marker)) == Some(true)
            && ends_like_json(&entry.join(marker)) == Some(false)
    }
}

fn numbers(name: &str) -> Vec<u128> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

fn ends_like_json(path: &Path) -> Option<bool> {
    let size = fs::metadata(path).ok().filter(Metadata::is_file)?.len();
    let mut tail = [0; 64];
    let start = size.saturating_sub(tail.len() as u64);
    let length = File::open(path).ok()?.read_at(&mut tail, start).ok()?;
    Some(matches!(tail[..length].trim_ascii_end().last(), Some(b'}' | b']')))
}

/// A summary of everything in an entry, which any write changes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fingerprint {
    files: usize,
    bytes: u64,
    modified: SystemTime,
}

impl Fingerprint {
    /// Follows `entry` if it is a link, but no link inside it.
    pub fn of(entry: &Path) -> Option<Self> {
        let top = fs::metadata(entry).ok()?;
        let mut sum = Self { files: 0, bytes: top.len(), modified: top.modified().ok()? };
        let mut directories = vec![entry.to_owned()];
        while let Some(directory) = directories.pop() {
            let files = fs::read_dir(directory).into_iter().flatten().flatten();
            for file in files.take(FILES_PER_ENTRY - sum.files) {
                let Ok(metadata) = file.metadata() else { continue };
                sum.files += 1;
                sum.bytes = sum.bytes.wrapping_add(metadata.len());
                sum.modified = sum.modified.max(metadata.modified().ok()?);
                if metadata.is_dir() {
                    directories.push(file.path());
                }
            }
        }
        Some(sum)
    }

    /// The time since the last write, if the file server's clock is right.
    pub fn age(&self) -> Duration {
        self.modified.elapsed().unwrap_or_default()
    }
}
