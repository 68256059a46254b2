//! Finding programs, and writing files so that nobody sees half of one and no symlink is followed.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::string::FromUtf8Error;
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access};

/// An ending for file names that differs between processes, even between the PID 1s of containers
/// that share a volume.
pub fn unique_suffix() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("{}-{:x}", std::process::id(), now.as_nanos() as u64 & 0xff_ffff_ffff)
}

/// A file that is removed when this is dropped.
pub struct Temporary(pub PathBuf);

impl Temporary {
    /// Fails if `path` exists, even as a symlink.
    pub fn create(path: &Path, contents: &[u8], mode: u32) -> io::Result<(Self, File)> {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
        let temporary = Self(path.to_owned());
        file.write_all(contents)?;
        Ok((temporary, file))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Whether renaming a file to `path` would replace something like `/dev/stdout`.
pub fn is_special(path: &Path) -> bool {
    let directory = path.parent().unwrap_or(path);
    let is_device_name =
        ["/dev", "/dev/fd"].map(Path::new).contains(&directory) || path.starts_with("/proc");
    is_device_name
        || fs::symlink_metadata(path).is_ok_and(|found| !found.is_file() && !found.is_symlink())
}

/// Replaces whatever is at `path` in one step, and makes its directory if need be.
///
/// A file that can't be replaced, because it is a mount point or its directory is read-only, is
/// overwritten instead, and keeps its mode.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    if is_special(path) {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let draft = match create_draft(path, contents, mode) {
        Ok(draft) => draft,
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
            return open_emptied(path).map_err(|_| error)?.write_all(contents);
        }
        Err(error) => return Err(error),
    };
    match fs::rename(&draft.0, path) {
        // A rename that is only forbidden may concern a file that another user planted in /tmp.
        Err(error) if error.kind() == ResourceBusy => open_emptied(path)?.write_all(contents),
        result => result,
    }
}

/// Writes `contents` to a new file beside `path`.
fn create_draft(path: &Path, contents: &[u8], mode: u32) -> io::Result<Temporary> {
    let draft = path.with_file_name(format!(".trainit-{}", unique_suffix()));
    let create = || Temporary::create(&draft, contents, mode).map(|(temporary, _)| temporary);
    match (create(), path.parent()) {
        (Err(error), Some(directory)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(directory)?;
            create()
        }
        (result, _) => result,
    }
}

fn open_emptied(path: &Path) -> io::Result<File> {
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    OpenOptions::new().write(true).truncate(true).custom_flags(flags).open(path)
}

/// A file that the kernel makes up. Its size reads as 0, so `fs::read` would need many calls.
pub fn read_generated(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    // The check for UTF-8 is much quicker than the repair.
    let repaired = |error: FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
    Some(String::from_utf8(bytes).unwrap_or_else(repaired))
}

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The first match that can run, or else the first match at all, so that its fault can be named.
pub fn find_program(name: &OsStr, path: Option<&OsStr>) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let directories = std::env::split_paths(path.unwrap_or(OsStr::new(DEFAULT_PATH)));
    let mut matches = directories
        .map(|directory| Path::new(".").join(directory).join(name))
        .filter(|file| file.is_file());
    let can_run = |file: &PathBuf| access(file, AccessFlags::X_OK).is_ok();
    let first = matches.next()?;
    if can_run(&first) {
        return Some(first);
    }
    Some(matches.find(can_run).unwrap_or(first))
}

/// This binary's absolute path, with or without `/proc`.
pub fn own_path() -> io::Result<PathBuf> {
    std::env::current_exe().or_else(|error| {
        let name = std::env::args_os().next().unwrap_or_default();
        let found = find_program(&name, std::env::var_os("PATH").as_deref());
        std::path::absolute(found.ok_or(error)?)
    })
}
