//! The files through which a worker speaks to trainit: its heartbeat, and its recorded exception.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use crate::report::error_file;
use crate::sys::files::unique_suffix;
use crate::training::evidence::Exception;

const ERROR_FILE_BYTES: u64 = 4 << 20;

pub struct Scratch {
    directory: PathBuf,
    /// When each heartbeat file was last seen to have changed.
    touched: Vec<Option<SystemTime>>,
}

impl Scratch {
    /// In the first of `places` that takes it.
    pub fn create(places: &[PathBuf], workers: usize) -> Option<Self> {
        let make = |place: &PathBuf| {
            let directory = place.join(format!("trainit-{}", unique_suffix()));
            DirBuilder::new().mode(0o700).create(&directory).ok().map(|()| directory)
        };
        let scratch =
            Self { directory: places.iter().find_map(make)?, touched: vec![None; workers] };
        for worker in 0..workers {
            // So that `os.utime` works too, and even the earliest touch changes the time.
            if let Ok(file) = fs::File::create_new(scratch.heartbeat_file(worker)) {
                let _ = file.set_modified(SystemTime::UNIX_EPOCH);
                let _ = file.set_permissions(Permissions::from_mode(0o666));
            }
        }
        if nix::unistd::geteuid().is_root() {
            // The workers may become another user.
            let _ = fs::set_permissions(&scratch.directory, Permissions::from_mode(0o733));
        }
        Some(scratch)
    }

    pub fn heartbeat_file(&self, worker: usize) -> PathBuf {
        self.directory.join(format!("heartbeat-{worker}"))
    }

    pub fn error_file(&self, worker: usize) -> PathBuf {
        self.directory.join(format!("error-{worker}.json"))
    }

    /// Forgets what the last attempt left.
    pub fn reset(&mut self, worker: usize) {
        let _ = fs::remove_file(self.error_file(worker));
        self.touched[worker] = modified(&self.heartbeat_file(worker));
    }

    pub fn fresh_heartbeats(&mut self) -> Vec<usize> {
        let mut fresh = Vec::new();
        for worker in 0..self.touched.len() {
            let time = modified(&self.heartbeat_file(worker));
            if std::mem::replace(&mut self.touched[worker], time) != time && time.is_some() {
                fresh.push(worker);
            }
        }
        fresh
    }

    pub fn exception(&self, worker: usize) -> Option<Exception> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(self.error_file(worker));
        let mut bytes = Vec::new();
        file.ok()?.take(ERROR_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        error_file::parse(&bytes)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().ok()?.modified().ok()
}
