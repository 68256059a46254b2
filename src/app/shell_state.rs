//! Getting a shell's state back out of it. The shell runs trainit, which records what it inherits,
//! so this needs no `env`, and no quoting that could lose a byte.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};

use crate::base::env::{Environment, split_entry};
use crate::base::error::OWN_FAILURE;
use crate::sys::descriptors::inherited_file;

/// `trainit --record-state FD`. Not for users.
pub const FLAG: &str = "--record-state";
/// The limits that entrypoint scripts raise for training.
const LIMITS: [Resource; 6] = [
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_STACK,
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_NPROC,
    Resource::RLIMIT_AS,
];

pub struct ShellState {
    pub directory: PathBuf,
    /// The umask, then each soft and hard limit.
    numbers: Vec<u64>,
    pub env: Environment,
}

/// Appends a record: fields that each end in NUL, and then an empty one.
pub fn record(fd: &OsStr) -> u8 {
    let mut numbers = vec![umask(Mode::empty()).bits().to_string()];
    for limit in LIMITS {
        let (soft, hard) = getrlimit(limit).unwrap_or_default();
        numbers.extend([soft.to_string(), hard.to_string()]);
    }
    let directory = std::env::current_dir().unwrap_or_else(|_| ".".into());

    let mut bytes = Vec::new();
    let mut add_field = |field: &OsStr| {
        bytes.extend_from_slice(field.as_bytes());
        bytes.push(0);
    };
    add_field(directory.as_os_str());
    add_field(numbers.join(" ").as_ref());
    for (name, value) in std::env::vars_os() {
        add_field(&[name, value].join(OsStr::new("=")));
    }
    add_field(OsStr::new(""));

    let file = fd.to_str().and_then(|fd| inherited_file(fd.parse().ok()?).ok());
    if file.is_some_and(|mut file| file.write_all(&bytes).is_ok()) { 0 } else { OWN_FAILURE }
}

pub fn parse(bytes: &[u8]) -> Vec<ShellState> {
    let fields: Vec<_> = bytes.split(|byte| *byte == 0).collect();
    fields.split(|field| field.is_empty()).filter_map(parse_record).collect()
}

fn parse_record(fields: &[&[u8]]) -> Option<ShellState> {
    let [directory, numbers, variables @ ..] = fields else { return None };
    let numbers = str::from_utf8(numbers).ok()?.split(' ');
    Some(ShellState {
        directory: OsStr::from_bytes(directory).into(),
        numbers: numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?,
        env: variables.iter().filter_map(|entry| split_entry(entry)).collect(),
    })
}

impl ShellState {
    /// Gives trainit, and so the workers, this directory, umask and limits.
    pub fn adopt(&self) -> std::io::Result<()> {
        if let Some((mask, limits)) = self.numbers.split_first() {
            umask(Mode::from_bits_truncate(*mask as u32));
            for (limit, [soft, hard]) in LIMITS.into_iter().zip(limits.as_chunks().0) {
                setrlimit(limit, *soft, *hard)?;
            }
        }
        if std::env::current_dir().is_ok_and(|here| here == self.directory) {
            Ok(())
        } else {
            std::env::set_current_dir(&self.directory)
        }
    }
}
