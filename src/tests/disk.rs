//! A temporary directory of files, all written long ago unless a test says otherwise.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

pub struct Disk(TempDir);

impl Disk {
    pub fn with(files: &[&str]) -> Self {
        let disk = Self(TempDir::new().unwrap());
        for file in files {
            disk.write(file, "{}");
        }
        disk
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        for path in path.ancestors().take_while(|path| *path != self.0.path()) {
            set_time(path, 1_000_000);
        }
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned());
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

pub fn unix_time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

pub fn set_time(path: &Path, seconds: u64) {
    File::open(path).unwrap().set_modified(unix_time(seconds)).unwrap();
}
