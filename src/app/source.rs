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
use crate::base::{shell, text, words};
use crate::host::{Host, read_bounded};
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
    let shell = find_shell(host)?;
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
    // There is a state from before the first script, and one from after each that succeeded.
    let succeeded = states.len().saturating_sub(1);
    if let Some(script) = scripts.get(succeeded) {
        return Err(failure(&script.path, report).into());
    }
    let [before, .., after] = states.as_slice() else {
        return Err(failure(Path::new("--source"), report).into());
    };
    after.adopt().map_err(failed)?;
    let unset = before.env.keys().filter(|name| !after.env.contains_key(*name)).cloned();
    Ok((with_changes(host.env.clone(), before, after), unset.collect()))
}

fn find_shell(host: &Host) -> Result<PathBuf> {
    for name in ["bash", "/bin/bash", "sh", "/bin/sh"] {
        if let Some(path) = files::find_program(OsStr::new(name), host.raw("PATH"))
            && path.is_file()
        {
            return Ok(path);
        }
    }
    Err(Error::new(
        "--source needs bash or sh, and this image has neither",
        "install one, or set the variables in the image",
    ))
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
    let quote = |path: &Path| words::quoted(path.as_os_str());
    let record = [quote(trainit), format!("{} {fd} || exit", shell_state::FLAG).into()]
        .join(OsStr::new(" "));
    let mut lines = vec![record.clone()];
    for script in scripts {
        if script.exports_all {
            lines.push("set -a".into());
        }
        // Not `. file || exit`, which would switch off the script's own `set -e`.
        lines.push([".".into(), quote(script.path_to_source())].join(OsStr::new(" ")));
        lines.push(r#"set -- "$?"; [ "$1" = 0 ] || exit "$1"; set --"#.into());
        lines.push(record.clone());
        if script.exports_all {
            lines.push("set +a".into());
        }
    }
    lines.join(OsStr::new("\n"))
}

/// Only differences count, since a shell drops some names and adds others by itself.
fn with_changes(mut env: Environment, before: &ShellState, after: &ShellState) -> Environment {
    let is_scripts = |name: &&OsString| !SHELLS_OWN.iter().any(|own| name == own);
    for name in before.env.keys().chain(after.env.keys()).filter(is_scripts) {
        let value = after.env.get(name);
        if value == before.env.get(name) {
            continue;
        }
        match value {
            Some(value) => env.insert(name.clone(), value.clone()),
            None => env.remove(name),
        };
    }
    env
}

struct Script {
    path: PathBuf,
    /// A copy with Unix line endings and no byte-order mark, where the shell can't use the file.
    copy: Option<Temporary>,
    /// The file lists variables, which the workers get with or without `export`.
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
        let is_foreign = needs_converting(&bytes);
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
        let copy = std::path::absolute(&copy).unwrap_or(copy);
        let (copy, _) = Temporary::create(&copy, &contents, 0o600).map_err(|error| {
            let cure = "convert it (dos2unix), or set TMPDIR";
            failed("make a copy with Unix line endings of", cure, error)
        })?;
        Ok(Self { path: path.to_owned(), copy: Some(copy), exports_all })
    }

    fn path_to_source(&self) -> &Path {
        self.copy.as_ref().map_or(&self.path, |copy| &copy.0)
    }
}

/// Whether the file has a byte-order mark, or the line endings of Windows or an old Mac.
fn needs_converting(bytes: &[u8]) -> bool {
    let marks = [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"];
    let has_only_returns = bytes.contains(&b'\r') && !bytes.contains(&b'\n');
    marks.iter().any(|mark| bytes.starts_with(mark))
        || has_only_returns
        || bytes.windows(2).any(|pair| pair == b"\r\n")
}

fn exports_all(path: &Path, label: &str, contents: &[u8]) -> Result<bool> {
    // A comment reaches no worker, so it may be in any encoding.
    let mut code = contents.to_vec();
    for (byte, syntax) in code.iter_mut().zip(shell::unquoted(contents)) {
        if syntax == b' ' && !byte.is_ascii() {
            *byte = b' ';
        }
    }
    let exports = variable_file::exports(path, text::utf8(&code, label)?)?;
    if let Exports::AsWritten { unused } = &exports
        && !unused.is_empty()
    {
        warn!(
            "{label} exports some variables, but not {}; add export where the workers need one",
            text::some_of(unused)
        );
    }
    Ok(exports == Exports::All)
}
