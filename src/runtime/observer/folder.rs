//! The folder that holds the observer, which goes on the workers' `PYTHONPATH`.
//!
//! It may be on a mount that dies, so a thread makes every call.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use log::warn;
use nix::unistd::geteuid;

use crate::sys::files::unique_suffix;
use crate::sys::threads::CallQueue;

const SOURCE: &str = include_str!("sitecustomize.py");
const FILE_NAME: &str = "sitecustomize.py";
/// The observer knows its own folder on `sys.path` by this.
const PREFIX: &str = "trainit-observer-";
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Folder {
    places: Vec<PathBuf>,
    /// `None` until the observer is first needed, and while no place takes it.
    path: Option<PathBuf>,
    calls: CallQueue,
    has_warned: bool,
}

impl Folder {
    /// It goes into the first of `places` that takes it.
    pub fn new(places: &[PathBuf]) -> Self {
        // A colon would split the path in `PYTHONPATH`.
        let is_usable = |place: &&PathBuf| !place.as_os_str().as_encoded_bytes().contains(&b':');
        let places = places.iter().filter(is_usable).cloned().collect();
        Self { places, path: None, calls: CallQueue::start(), has_warned: false }
    }

    pub fn is_installed(&self) -> bool {
        self.path.is_some()
    }

    /// Makes the folder, unless it is still there. On a dead mount it would block every Python.
    pub fn install(&mut self) -> Option<&Path> {
        let known = self.path.take();
        let places = self.places.clone();
        let install = move || match known {
            Some(path) if is_intact(&path) => Some(path),
            _ => places.iter().find_map(|place| create_in(place).ok()),
        };
        self.path = self.calls.call(CALL_TIMEOUT, install).flatten();
        if self.path.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            warn!("the workers get no observer, since no directory is writable; set TMPDIR");
        }
        self.path.as_deref()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Some(path) = self.path.take() {
            self.calls.call(CALL_TIMEOUT, move || drop(fs::remove_dir_all(path)));
        }
    }
}

fn create_in(place: &Path) -> io::Result<PathBuf> {
    let path = place.join(format!("{PREFIX}{}", unique_suffix()));
    DirBuilder::new().mode(0o700).create(&path)?;
    if let Err(error) = fill(&path) {
        let _ = fs::remove_dir_all(&path);
        return Err(error);
    }
    Ok(path)
}

fn fill(folder: &Path) -> io::Result<()> {
    let file = folder.join(FILE_NAME);
    fs::write(&file, SOURCE)?;
    // The workers may become another user, whatever the umask.
    fs::set_permissions(&file, Permissions::from_mode(0o644))?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

/// A cleaner of `/tmp` may have removed it, and another user may then have taken its name.
fn is_intact(folder: &Path) -> bool {
    is_own(folder) && is_own(&folder.join(FILE_NAME))
}

fn is_own(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.uid() == geteuid().as_raw())
}
