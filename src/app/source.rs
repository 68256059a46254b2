//! `--source`: running set-up scripts in one shell, and taking over what they change.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use log::warn;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::shell_state::{self, ShellState};
use super::variable_file::{self, Exports};
use crate::base::env::Environment;
use crate::base::error::{Error, Result, describe};
use crate::base::{shell, text};
use crate::host::read_bounded;
use crate::plan::{Plan, PlanInputs};
use crate::report::Report;
use crate::runtime::{Launch, SignalSource, program};
use crate::sys::descriptors::inheritable_copy;
use crate::sys::files::{self, Temporary};

/// The shell keeps these for itself.
const SHELLS_OWN: [&str; 3] = ["_", "SHLVL", "OLDPWD"];

/// Returns trainit's environment with the scripts' changes, and the names that they unset.
pub fn run(
    inputs: &PlanInputs,
    signals: &mut SignalSource,
) -> Result<(Environment, Vec<OsString>), Box<Report>> {
    let PlanInputs { host, options, .. } = inputs;
    let environment = program::environment(Plan::for_setup(inputs)?);
    let shell = ["bash", "/bin/bash", "sh", "/bin/sh"].into_iter().find_map(|name| {
        files::find_program(OsStr::new(name), host.raw("PATH")).filter(|found| found.is_file())
    });
    let shell = shell.ok_or_else(|| {
        Error::new(
            "--source needs bash or sh, and this image has neither",
            "install one, or set the variables in the image",
        )
    })?;
    let temporary_directory = host.raw("TMPDIR").map_or(Path::new("/tmp"), Path::new);
    let scripts = options
        .sources
        .iter()
        .map(|path| Script::open(path, temporary_directory))
        .collect::<Result<Vec<_>>>()?;

    let failed = |error: std::io::Error| {
        Error::new(
            format!("cannot prepare for --source: {}", describe(&error)),
            "source the file in the command instead",
        )
    };
    let mut records = File::from(
        memfd_create("trainit", MFdFlags::MFD_CLOEXEC).map_err(|errno| failed(errno.into()))?,
    );
    let for_shell = inheritable_copy(records.as_fd()).map_err(|errno| failed(errno.into()))?;
    let text = shell_text(&scripts, &files::own_path().map_err(failed)?, for_shell.as_raw_fd());
    let argv = vec![shell.into(), "-c".into(), text, "trainit".into()];
    let launch = Launch { environment, ..Launch::default() };
    let report = super::preparation::run("the set-up script", argv, launch, inputs, signals)?;

    let mut bytes = Vec::new();
    records.rewind().and_then(|()| records.read_to_end(&mut bytes)).map_err(failed)?;
    let states = shell_state::parse(&bytes);
    match (states.as_slice(), scripts.get(states.len().saturating_sub(1))) {
        ([before, .., after], None) => {
            after.adopt().map_err(failed)?;
            let unset = before.env.keys().filter(|name| !after.env.contains_key(*name)).cloned();
            Ok((with_changes(host.env.clone(), before, after), unset.collect()))
        }
        (_, script) => {
            Err(failure(script.map_or(Path::new("--source"), |script| &script.path), report).into())
        }
    }
}

fn failure(script: &Path, report: Report) -> Error {
    let script = script.display();
    match report.error().cloned() {
        Some(error) => error,
        None if report.outcome.status == 0 => Error::new(
            format!(
                "the set-up script {script} ended its shell with exit or exec, so its variables \
                 are lost"
            ),
            "end it with return instead",
        ),
        None => Error::new(
            format!(
                "the set-up script {script} failed with status {}, so nothing was started",
                report.outcome.status
            ),
            "a script's status is that of its last command",
        ),
    }
}

/// The state is recorded before the first script and after each that succeeds.
fn shell_text(scripts: &[Script], trainit: &Path, fd: i32) -> OsString {
    let quote = |path: &Path| crate::base::words::quoted(path.as_os_str());
    let record = [quote(trainit), format!("{} {fd} || exit", shell_state::FLAG).into()]
        .join(OsStr::new(" "));
    let mut lines = vec![record.clone()];
    for script in scripts {
        lines.extend(script.exports_all.then(|| "set -a".into()));
        // Not `. file || exit`, which would switch off the script's own `set -e`.
        lines.push(
            [".".into(), quote(script.copy.as_ref().map_or(&script.path, |copy| &copy.0))]
                .join(OsStr::new(" ")),
        );
        lines.extend([r#"set -- "$?"; [ "$1" = 0 ] || exit "$1"; set --"#.into(), record.clone()]);
        lines.extend(script.exports_all.then(|| "set +a".into()));
    }
    lines.join(OsStr::new("\n"))
}

/// Only differences count, since a shell drops some names and adds others by itself.
fn with_changes(mut env: Environment, before: &ShellState, after: &ShellState) -> Environment {
    let is_scripts = |name: &&OsString| !SHELLS_OWN.iter().any(|own| name == own);
    for name in before.env.keys().chain(after.env.keys()).filter(is_scripts) {
        match after.env.get(name) {
            None => drop(env.remove(name)),
            Some(value) if before.env.get(name) != Some(value) => {
                drop(env.insert(name.clone(), value.clone()))
            }
            Some(_) => {}
        }
    }
    env
}

struct Script {
    path: PathBuf,
    /// With Unix line endings and no byte-order mark, if the file has them otherwise.
    copy: Option<Temporary>,
    /// It lists variables, which the workers get with or without `export`.
    exports_all: bool,
}

impl Script {
    fn open(path: &Path, temporary_directory: &Path) -> Result<Self> {
        let failed = |what: &str, cure: &str, error| {
            Error::new(
                format!("cannot {what} {} (--source): {}", path.display(), describe(&error)),
                cure,
            )
        };
        let bytes = read_bounded(path).map_err(|error| failed("read", "check the path", error))?;
        let has_mark = [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"]
            .iter()
            .any(|mark| bytes.starts_with(mark));
        let has_only_returns = bytes.contains(&b'\r') && !bytes.contains(&b'\n');
        let is_foreign =
            has_mark || has_only_returns || bytes.windows(2).any(|pair| pair == b"\r\n");
        let label = format!("{} (--source)", path.display());
        let contents = if is_foreign { text::decode(&bytes, &label)?.into_bytes() } else { bytes };
        let exports_all = exports_all(path, &label, &contents)?;
        // A pipe has now been read, so it needs a copy too.
        if !is_foreign && path.is_file() {
            return Ok(Self { path: path.to_owned(), copy: None, exports_all });
        }
        if contents.windows(b"BASH_SOURCE".len()).any(|word| word == b"BASH_SOURCE") {
            warn!(
                "{} is sourced from a converted copy, which is what its BASH_SOURCE names; save \
                 it with Unix line endings",
                path.display()
            );
        }
        let copy = temporary_directory.join(format!("trainit-{}.sh", files::unique_suffix()));
        let (copy, _) =
            Temporary::create(&std::path::absolute(&copy).unwrap_or(copy), &contents, 0o600)
                .map_err(|error| {
                    failed(
                        "make a copy with Unix line endings of",
                        "convert it (dos2unix), or set TMPDIR",
                        error,
                    )
                })?;
        Ok(Self { path: path.to_owned(), copy: Some(copy), exports_all })
    }
}

fn exports_all(path: &Path, label: &str, contents: &[u8]) -> Result<bool> {
    // A comment reaches no worker, so it may be in any encoding.
    let bytes = contents.iter().zip(shell::unquoted(contents));
    let code: Vec<_> = bytes
        .map(|(&byte, seen)| if seen == b' ' && !byte.is_ascii() { seen } else { byte })
        .collect();
    match variable_file::exports(path, text::utf8(&code, label)?)? {
        Exports::All => return Ok(true),
        Exports::AsWritten { unused } if !unused.is_empty() => warn!(
            "{label} exports some variables, but not {}; add export where the workers need one",
            text::some_of(&unused)
        ),
        Exports::AsWritten { .. } => {}
    }
    Ok(false)
}
