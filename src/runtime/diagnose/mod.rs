//! Why a command won't start. The kernel says "no such file" for half of the reasons.

mod elf;

use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use crate::base::error::{CANNOT_RUN, Error, NOT_FOUND, OWN_FAILURE};
use crate::base::text;
use crate::sys::threads::each_within;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// The workers may have failed because the mount with their program has died.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const CRLF_CURE: &str = "convert it to Unix line endings (dos2unix)";
const PYTHON_CURE: &str = "write python before it, or run trainit-torchrun, which takes a script";
/// An interpreter may be a script itself. A chain of them is followed this far.
const MOST_INTERPRETERS: usize = 3;

/// What is wrong with a program, and what to do about it.
struct Fault {
    problem: String,
    cure: String,
}

impl Fault {
    fn new(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { problem: problem.into(), cure: cure.into() }
    }
}

pub fn not_in_path(name: &OsStr) -> Error {
    let shown = name.to_string_lossy();
    let cure = if shown.ends_with('\r') {
        "it ends in a carriage return, so convert the file that it came from to Unix line endings"
    } else if shown.contains(' ') {
        "give each word as an argument of its own, or run it with sh -c"
    } else if shown.ends_with(".py") {
        PYTHON_CURE
    } else if Path::new(name).is_file() {
        "write ./ before a file in this directory"
    } else {
        "install it, or give its full path"
    };
    Error::new(format!("{} was not found in PATH", text::quoted(&shown)), cure)
        .with_status(NOT_FOUND)
}

pub fn failed_start(name: &str, file: &Path, errno: Errno) -> Error {
    let (fault, status) = match errno {
        Errno::ENOENT | Errno::ENOTDIR if !file.exists() => {
            let cure = if name.contains(' ') {
                "give each word as an argument of its own"
            } else {
                "check the path"
            };
            (Fault::new("it was not found", cure), NOT_FOUND)
        }
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE => {
            let cure = "raise the limit on processes, files or memory";
            (Fault::new(errno.desc().to_lowercase(), cure), OWN_FAILURE)
        }
        Errno::E2BIG => {
            let problem = "its arguments and variables are too large";
            (Fault::new(problem, "shorten them, or pass fewer"), CANNOT_RUN)
        }
        _ => match file_fault(file, errno, 0) {
            Some(fault) => (fault, CANNOT_RUN),
            None => (Fault::new(errno.desc().to_lowercase(), "check the file"), CANNOT_RUN),
        },
    };
    let problem = format!("cannot run {}: {}", text::quoted(name), fault.problem);
    Error::new(problem, fault.cure).with_status(status)
}

/// `depth` is the number of `#!` lines that led to `file`.
fn file_fault(file: &Path, errno: Errno, depth: usize) -> Option<Fault> {
    let metadata = file.metadata().ok()?;
    if metadata.is_dir() {
        return Some(Fault::new("it is a directory", "name a program"));
    }
    if !metadata.is_file() {
        return Some(Fault::new("it is not an ordinary file", "name a program"));
    }
    if errno == Errno::EACCES && access(file, AccessFlags::X_OK).is_err() {
        return Some(permission_fault(file, &metadata));
    }
    let head = head(file);
    if head.starts_with(BOM) {
        let problem = "it starts with a byte-order mark (BOM), which hides its #! line";
        return Some(Fault::new(problem, "save it as UTF-8 without one"));
    }
    if head.starts_with(elf::MAGIC) {
        return binary_fault(file, &head);
    }
    let Some(line) = shebang(&head) else {
        let problem = "it is neither a program for Linux nor a script with a #! line";
        return Some(Fault::new(problem, "rebuild it, or add that line"));
    };
    shebang_fault(&line, errno, depth)
}

fn permission_fault(file: &Path, metadata: &Metadata) -> Fault {
    let has_execute_bit = metadata.permissions().mode() & 0o111 != 0;
    if has_execute_bit {
        let problem = "this user has no permission to execute it, or its mount is noexec";
        return Fault::new(problem, "chmod a+x it, or move it");
    }
    let is_python = file.extension().is_some_and(|extension| extension == "py");
    let cure = if is_python { PYTHON_CURE } else { "chmod +x it, or name its interpreter first" };
    Fault::new("it has no execute permission", cure)
}

fn shebang_fault(line: &str, errno: Errno, depth: usize) -> Option<Fault> {
    if line.ends_with('\r') {
        return Some(Fault::new("its #! line has Windows (CRLF) line endings", CRLF_CURE));
    }
    let interpreter = line.split_whitespace().next()?;
    if !Path::new(interpreter).exists() {
        let problem = format!("its interpreter {interpreter} does not exist");
        return Some(Fault::new(problem, "install that, or correct the #! line"));
    }
    if depth == MOST_INTERPRETERS {
        return None;
    }
    let inner = file_fault(Path::new(interpreter), errno, depth + 1)?;
    Some(Fault::new(format!("it needs {interpreter}, and {}", inner.problem), inner.cure))
}

fn binary_fault(file: &Path, head: &[u8]) -> Option<Fault> {
    let built_for = elf::architecture(head)?;
    let here = std::env::consts::ARCH;
    if built_for != here {
        let problem =
            format!("it is built for the wrong architecture, {built_for}, and this is {here}");
        return Some(Fault::new(problem, format!("rebuild it, or use an image for {here}")));
    }
    let loader = elf::loader(&open(file)?, head)?;
    if Path::new(&loader).exists() {
        return None;
    }
    let cure = "it was linked for another C library; use an image that has it, or link statically";
    Some(Fault::new(format!("its dynamic loader {loader} does not exist"), cure))
}

fn open(file: &Path) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(file).ok()
}

/// The first bytes of `file`, or none if it can't be read.
fn head(file: &Path) -> Vec<u8> {
    let mut head = vec![0; 256];
    let length = open(file).and_then(|file| file.read_at(&mut head, 0).ok());
    head.truncate(length.unwrap_or(0));
    head
}

fn shebang(head: &[u8]) -> Option<String> {
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

/// Text without a `#!` line, which POSIX has the shell run.
pub fn is_plain_script(file: &Path) -> bool {
    let head = head(file);
    let has_known_start = [elf::MAGIC, BOM, b"#!"].iter().any(|start| head.starts_with(start));
    !head.contains(&0) && !has_known_start
}

/// The words of a script's `#!` line.
pub fn interpreter_words(file: &Path) -> Vec<String> {
    shebang(&head(file)).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// `#!/usr/bin/env python\r` starts, and only then fails.
fn after_failure(file: &Path) -> Option<String> {
    if !shebang(&head(file))?.ends_with('\r') {
        return None;
    }
    Some(format!("{} has Windows (CRLF) line endings; {CRLF_CURE}", file.display()))
}

/// For each worker's program, what is wrong with its file, if anything is.
pub fn after_failures<'a>(files: impl Iterator<Item = Option<&'a Path>>) -> Vec<Option<String>> {
    let files = files.map(|file| file.map(Path::to_owned)).collect();
    let faults = each_within(READ_TIMEOUT, files, |file: Option<PathBuf>| after_failure(&file?));
    faults.into_iter().map(Option::flatten).collect()
}
