//! The folder that holds the observer, which goes on the workers' `PYTHONPATH`.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::sys::files::unique_suffix;

const SOURCE: &str = include_str!("sitecustomize.py");
const FILE_NAME: &str = "sitecustomize.py";
/// The observer knows its own folder on `sys.path` by this.
const PREFIX: &str = "trainit-observer-";

pub struct Folder {
    pub path: PathBuf,
}

impl Folder {
    /// In the first of `places` that takes it.
    pub fn create(places: &[PathBuf]) -> Option<Self> {
        // A colon would split the path in `PYTHONPATH`.
        let is_usable = |place: &&PathBuf| !place.as_os_str().as_encoded_bytes().contains(&b':');
        places.iter().filter(is_usable).find_map(|place| Self::create_in(place).ok())
    }

    fn create_in(place: &Path) -> io::Result<Self> {
        let path = place.join(format!("{PREFIX}{}", unique_suffix()));
        DirBuilder::new().mode(0o700).create(&path)?;
        let folder = Self { path };
        let file = folder.path.join(FILE_NAME);
        fs::write(&file, SOURCE)?;
        // The workers may become another user, whatever the umask.
        fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        fs::set_permissions(&folder.path, Permissions::from_mode(0o755))?;
        Ok(folder)
    }

    /// A cleaner of `/tmp` may have removed it, and another user may then have taken its name.
    pub fn is_intact(&self) -> bool {
        is_own(&self.path) && is_own(&self.path.join(FILE_NAME))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn is_own(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.uid() == geteuid().as_raw())
}
