//! The files through which a worker speaks to trainit: its heartbeat, and its recorded exception.
//!
//! They may be on a mount that dies, so once a worker runs, a thread makes every call. They may
//! also be cleared away, by a job that tidies `/tmp` or by the system, and are then made again.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use log::warn;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::geteuid;

use crate::report::error_file;
use crate::sys::files::{self, unique_suffix};
use crate::sys::threads::{CallQueue, lock};
use crate::training::evidence::Exception;

const ERROR_FILE_BYTES: u64 = 4 << 20;
/// A later answer about the heartbeats counts at the next look.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(50);
/// For what is done once in an attempt.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// The time of a heartbeat file that no worker has touched.
const UNTOUCHED: SystemTime = SystemTime::UNIX_EPOCH;

/// A file that the workers were told of, and that every attempt must find.
#[derive(Clone)]
pub struct KeptFile {
    pub path: PathBuf,
    pub contents: Vec<u8>,
    pub mode: u32,
}

impl KeptFile {
    /// The file as it is now.
    pub fn of(path: &Path) -> io::Result<Self> {
        let mode = path.metadata()?.mode() & 0o777;
        Ok(Self { path: std::path::absolute(path)?, contents: fs::read(path)?, mode })
    }
}

pub struct Scratch {
    folder: Folder,
    places: Vec<PathBuf>,
    kept_files: Vec<KeptFile>,
    calls: CallQueue,
    heartbeats: Arc<Mutex<Vec<Heartbeat>>>,
    has_warned: bool,
}

#[derive(Clone, Copy)]
struct Heartbeat {
    modified: SystemTime,
    /// The file has changed since the supervisor last asked.
    is_fresh: bool,
}

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    workers: usize,
}

impl Scratch {
    /// In the first of `places` that takes it.
    pub fn create(places: &[PathBuf], workers: usize, kept_files: Vec<KeptFile>) -> Option<Self> {
        let heartbeat = Heartbeat { modified: UNTOUCHED, is_fresh: false };
        Some(Self {
            folder: Folder::create(places, workers)?,
            places: places.to_vec(),
            kept_files,
            calls: CallQueue::start(),
            heartbeats: Arc::new(Mutex::new(vec![heartbeat; workers])),
            has_warned: false,
        })
    }

    pub fn heartbeat_file(&self, worker: usize) -> PathBuf {
        self.folder.heartbeat_file(worker)
    }

    pub fn error_file(&self, worker: usize) -> PathBuf {
        self.folder.error_file(worker)
    }

    /// Before an attempt: brings back what was cleared away, and forgets what the last one left.
    pub fn reset(&mut self) {
        let folder = self.folder.clone();
        let places = self.places.clone();
        let kept_files = self.kept_files.clone();
        let heartbeats = Arc::clone(&self.heartbeats);
        let reset = move || {
            for file in kept_files.iter().filter(|file| !file.path.exists()) {
                let _ = files::replace(&file.path, &file.contents, file.mode);
            }
            let folder = match folder.restore() {
                Ok(()) => folder,
                Err(_) => Folder::create(&places, folder.workers)?,
            };
            for worker in 0..folder.workers {
                let _ = fs::remove_file(folder.error_file(worker));
                let modified = folder.heartbeat_time(worker).unwrap_or(UNTOUCHED);
                lock(&heartbeats)[worker] = Heartbeat { modified, is_fresh: false };
            }
            Some(folder)
        };
        match self.calls.call(CALL_TIMEOUT, reset).flatten() {
            Some(folder) => self.folder = folder,
            None if self.has_warned => {}
            None => {
                self.has_warned = true;
                warn!(
                    "cannot use {}, which holds the workers' heartbeat and error files; set TMPDIR \
                     to a local disk",
                    self.folder.path.display()
                );
            }
        }
    }

    /// The workers that have touched their files since the last call.
    pub fn fresh_heartbeats(&mut self) -> Vec<usize> {
        if self.calls.is_idle() {
            let folder = self.folder.clone();
            let heartbeats = Arc::clone(&self.heartbeats);
            self.calls.call(HEARTBEAT_TIMEOUT, move || folder.read_heartbeats(&heartbeats));
        }
        let mut fresh = Vec::new();
        for (worker, heartbeat) in lock(&self.heartbeats).iter_mut().enumerate() {
            if std::mem::take(&mut heartbeat.is_fresh) {
                fresh.push(worker);
            }
        }
        fresh
    }

    pub fn exception(&self, worker: usize) -> Option<Exception> {
        let path = self.error_file(worker);
        let bytes = self.calls.call(CALL_TIMEOUT, move || read_error_file(&path))?;
        error_file::parse(&bytes.ok()?)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = self.folder.path.clone();
        self.calls.call(CALL_TIMEOUT, move || drop(fs::remove_dir_all(path)));
    }
}

impl Folder {
    fn create(places: &[PathBuf], workers: usize) -> Option<Self> {
        let in_place = |place: &PathBuf| {
            let folder = Self { path: place.join(format!("trainit-{}", unique_suffix())), workers };
            folder.make_directory().ok()?;
            folder.make_heartbeat_files();
            Some(folder)
        };
        places.iter().find_map(in_place)
    }

    fn heartbeat_file(&self, worker: usize) -> PathBuf {
        self.path.join(format!("heartbeat-{worker}"))
    }

    fn error_file(&self, worker: usize) -> PathBuf {
        self.path.join(format!("error-{worker}.json"))
    }

    fn make_directory(&self) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&self.path)?;
        if geteuid().is_root() {
            // The workers may become another user.
            let _ = fs::set_permissions(&self.path, Permissions::from_mode(0o733));
        }
        Ok(())
    }

    /// They exist so that `os.utime` works too, and are old so that the earliest touch shows.
    fn make_heartbeat_files(&self) {
        for worker in 0..self.workers {
            if let Ok(file) = fs::File::create_new(self.heartbeat_file(worker)) {
                let _ = file.set_modified(UNTOUCHED);
                let _ = file.set_permissions(Permissions::from_mode(0o666));
            }
        }
    }

    /// Fails if something that is not trainit's has taken the folder's name.
    fn restore(&self) -> io::Result<()> {
        match self.path.symlink_metadata() {
            Ok(found) if found.is_dir() && found.uid() == geteuid().as_raw() => {}
            Ok(_) => return Err(ErrorKind::AlreadyExists.into()),
            Err(_) => {
                fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
                self.make_directory()?;
            }
        }
        self.make_heartbeat_files();
        Ok(())
    }

    fn heartbeat_time(&self, worker: usize) -> io::Result<SystemTime> {
        self.heartbeat_file(worker).symlink_metadata()?.modified()
    }

    fn read_heartbeats(&self, heartbeats: &Mutex<Vec<Heartbeat>>) {
        for worker in 0..self.workers {
            let Ok(modified) = self.heartbeat_time(worker) else {
                // Without its file, a healthy worker would be taken for hung.
                let _ = self.restore();
                continue;
            };
            let heartbeat = &mut lock(heartbeats)[worker];
            heartbeat.is_fresh |= modified != heartbeat.modified && modified != UNTOUCHED;
            heartbeat.modified = modified;
        }
    }
}

fn read_error_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(ERROR_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
