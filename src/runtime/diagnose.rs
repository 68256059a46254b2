//! Why a command won't start. The kernel says "no such file" for half of the reasons.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;

use crate::base::error::{CANNOT_RUN, Error, NOT_FOUND, OWN_FAILURE};
use crate::base::text;
use crate::sys::threads::each_within;

const BOM: &[u8] = "\u{feff}".as_bytes();
const ELF: &[u8] = b"\x7fELF";
const MACHINES: [(u16, &str); 7] = [
    (3, "x86"),
    (21, "powerpc64"),
    (22, "s390x"),
    (40, "arm"),
    (62, "x86_64"),
    (183, "aarch64"),
    (243, "riscv64"),
];
/// The workers may have failed because the mount with their program has died.
const READ_TIMEOUT: Duration = Duration::from_secs(1);
const CRLF_CURE: &str = "convert it to Unix line endings (dos2unix)";
const PYTHON_CURE: &str = "write python before it, or run trainit-torchrun, which takes a script";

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
    let (problem, cure, status) = match errno {
        Errno::ENOENT | Errno::ENOTDIR if !file.exists() => {
            let cure = if name.contains(' ') {
                "give each word as an argument of its own"
            } else {
                "check the path"
            };
            ("it was not found".to_owned(), cure.to_owned(), NOT_FOUND)
        }
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE => (
            errno.desc().to_lowercase(),
            "raise the limit on processes, files or memory".to_owned(),
            OWN_FAILURE,
        ),
        Errno::E2BIG => (
            "its arguments and variables are too large".to_owned(),
            "shorten them, or pass fewer".to_owned(),
            CANNOT_RUN,
        ),
        _ => {
            let (problem, cure) = fault(file, errno, 0)
                .unwrap_or_else(|| (errno.desc().to_lowercase(), "check the file".to_owned()));
            (problem, cure, CANNOT_RUN)
        }
    };
    Error::new(format!("cannot run {}: {problem}", text::quoted(name)), cure).with_status(status)
}

fn fault(file: &Path, errno: Errno, depth: usize) -> Option<(String, String)> {
    let found = |problem: &str, cure: &str| Some((problem.to_owned(), cure.to_owned()));
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() {
        return found(
            if metadata.is_dir() { "it is a directory" } else { "it is not an ordinary file" },
            "name a program",
        );
    }
    if errno == Errno::EACCES && nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_err()
    {
        return match metadata.permissions().mode() & 0o111 {
            0 if file.extension().is_some_and(|extension| extension == "py") => {
                found("it has no execute permission", PYTHON_CURE)
            }
            0 => {
                found("it has no execute permission", "chmod +x it, or name its interpreter first")
            }
            _ => found(
                "this user has no permission to execute it, or its mount is noexec",
                "chmod a+x it, or move it",
            ),
        };
    }
    let head = head(file);
    if head.starts_with(BOM) {
        return found(
            "it starts with a byte-order mark (BOM), which hides its #! line",
            "save it as UTF-8 without one",
        );
    }
    if head.starts_with(ELF) {
        return elf_fault(file, &head);
    }
    let Some(line) = shebang(&head) else {
        return found(
            "it is neither a program for Linux nor a script with a #! line",
            "rebuild it, or add that line",
        );
    };
    if line.ends_with('\r') {
        return found("its #! line has Windows (CRLF) line endings", CRLF_CURE);
    }
    let interpreter = line.split_whitespace().next()?;
    if !Path::new(interpreter).exists() {
        return Some((
            format!("its interpreter {interpreter} does not exist"),
            "install that, or correct the #! line".to_owned(),
        ));
    }
    let (problem, cure) =
        fault(Path::new(interpreter), errno, Some(depth + 1).filter(|depth| *depth < 4)?)?;
    Some((format!("it needs {interpreter}, and {problem}"), cure))
}

fn elf_fault(file: &Path, head: &[u8]) -> Option<(String, String)> {
    let bytes = head.get(18..20)?.try_into().ok()?;
    let machine = if head[5] == 2 { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) };
    let built_for = MACHINES
        .iter()
        .find(|(code, _)| *code == machine)
        .map_or("another machine", |(_, name)| name);
    let here = std::env::consts::ARCH;
    if built_for != here {
        let problem =
            format!("it is built for the wrong architecture, {built_for}, and this is {here}");
        return Some((problem, format!("rebuild it, or use an image for {here}")));
    }
    let loader = elf_loader(&open(file)?, head).filter(|loader| !Path::new(loader).exists())?;
    Some((
        format!("its dynamic loader {loader} does not exist"),
        "it was linked for another C library; use an image that has it, or link statically"
            .to_owned(),
    ))
}

/// The path in a 64-bit, little-endian file's PT_INTERP header.
fn elf_loader(file: &File, head: &[u8]) -> Option<String> {
    const INTERPRETER: u64 = 3;
    let number = |bytes: &[u8], at: usize, size: usize| {
        Some(
            bytes
                .get(at..at + size)?
                .iter()
                .rev()
                .fold(0, |number, byte| number << 8 | u64::from(*byte)),
        )
    };
    let (table, size, count) = (number(head, 32, 8)?, number(head, 54, 2)?, number(head, 56, 2)?);
    (0..count).find_map(|place| {
        let mut header = [0; 56];
        file.read_exact_at(&mut header, table.checked_add(place * size)?).ok()?;
        number(&header, 0, 4).filter(|kind| *kind == INTERPRETER)?;
        let mut path = vec![0; number(&header, 32, 8)?.min(4096) as usize];
        file.read_exact_at(&mut path, number(&header, 8, 8)?).ok()?;
        Some(String::from_utf8_lossy(&path).trim_end_matches('\0').to_owned())
    })
}

fn open(file: &Path) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(file).ok()
}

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
    !head.contains(&0) && [ELF, BOM, b"#!"].iter().all(|start| !head.starts_with(start))
}

/// The words of a script's `#!` line.
pub fn interpreter_words(file: &Path) -> Vec<String> {
    shebang(&head(file)).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// `#!/usr/bin/env python\r` starts, and only then fails.
fn after_failure(file: &Path) -> Option<String> {
    let is_crlf = shebang(&head(file))?.ends_with('\r');
    is_crlf.then(|| format!("{} has Windows (CRLF) line endings; {CRLF_CURE}", file.display()))
}

/// For each worker's program, what is wrong with its file, if anything is.
pub fn after_failures<'a>(files: impl Iterator<Item = Option<&'a Path>>) -> Vec<Option<String>> {
    let files = files.map(|file| file.map(Path::to_owned)).collect();
    let faults = each_within(READ_TIMEOUT, files, |file: Option<PathBuf>| after_failure(&file?));
    faults.into_iter().map(Option::flatten).collect()
}
