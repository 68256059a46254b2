//! `--status`: finding the status file from a second shell, and judging it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::base::error::{Error, Result, describe};
use crate::base::text;
use crate::cli::Config;
use crate::host::read_bounded;
use crate::plan::{EnvFile, PlanInputs, env_file};
use crate::report::events::history::HistoryReader;
use crate::report::status::{Clock, Status};
use crate::runtime;
use crate::sys::files::unique_suffix;

const SUFFIX: &str = "status.json";
const OF_PID_1: [&str; 2] = ["/run/trainit.status.json", "/tmp/trainit.status.json"];
const EVENTS_VARIABLE: &str = "TRAINIT_EVENTS";
/// A longer line is no event, and is not held in memory whole.
const EVENT_BYTES: u64 = 1 << 20;
/// What a probe takes for a failure.
pub const UNHEALTHY: u8 = 1;

fn temporary_directory(inputs: &PlanInputs) -> &Path {
    inputs.host.raw("TMPDIR").map_or(Path::new("/tmp"), Path::new)
}

/// Beside the env file, and whether it goes when trainit does.
pub fn default_path(env_file: Option<&Path>, inputs: &PlanInputs) -> (PathBuf, bool) {
    let is_lasting = runtime::is_pid_1() || matches!(inputs.options.env_file, EnvFile::At(_));
    let path = match env_file {
        Some(path) => path.with_extension(SUFFIX),
        None if is_lasting => OF_PID_1[1].into(),
        None => temporary_directory(inputs).join(format!("trainit-{}.{SUFFIX}", unique_suffix())),
    };
    (std::path::absolute(&path).unwrap_or(path), !is_lasting)
}

/// The page, and the exit status.
pub fn show(inputs: &PlanInputs, config: &Config, is_json: bool) -> Result<(String, u8)> {
    let events = config.events.as_ref().and_then(|events| events.file.as_deref());
    // A probe inherits the job's variables, and still asks about the job as it is now.
    let is_from_variable = || {
        let of_variable = inputs.host.raw(EVENTS_VARIABLE).map(std::path::absolute);
        of_variable.and_then(std::io::Result::ok).as_deref() == events
    };
    let (page, is_healthy) = match (find(inputs, config), events) {
        (Ok(status), None) => Ok(of_status(status, is_json)),
        (Ok(status), Some(_)) if is_from_variable() => Ok(of_status(status, is_json)),
        (_, Some(path)) => of_events(path, is_json),
        (Err(error), None) => Err(error),
    }
    .map_err(|error| error.with_status(UNHEALTHY))?;
    Ok((page, if is_healthy { 0 } else { UNHEALTHY }))
}

fn of_status(mut status: Status, is_json: bool) -> (String, bool) {
    if status.exit_code.is_none() && is_gone(&status) {
        status.mark_as_gone();
    }
    status.bring_up_to(Clock::now());
    (if is_json { status.to_json() } else { status.to_text() }, status.is_healthy())
}

fn of_events(path: &Path, is_json: bool) -> Result<(String, bool)> {
    let failed = |why: &str| {
        Error::new(
            format!("cannot read the events file {}: {why}", path.display()),
            "name the file that the job was given with --events",
        )
    };
    let mut history = HistoryReader::default();
    let mut read_lines = || {
        let mut file = BufReader::new(File::open(path)?);
        let mut line = Vec::new();
        while file.by_ref().take(EVENT_BYTES).read_until(b'\n', &mut line)? > 0 {
            history.read_line(&line);
            line.clear();
        }
        Ok(())
    };
    read_lines().map_err(|error: std::io::Error| failed(&describe(&error)))?;
    let history = history.finish().map_err(failed)?;
    let page = if is_json { history.to_json() } else { history.to_text() };
    Ok((page, history.exit_code.is_none_or(|code| code == 0)))
}

/// From another container or machine, its process can't be seen.
fn is_gone(status: &Status) -> bool {
    status.pid_namespace.is_some()
        && status.pid_namespace == Status::own_pid_namespace()
        && nix::sys::signal::kill(Pid::from_raw(status.pid.cast_signed().max(1)), None)
            == Err(Errno::ESRCH)
}

fn read(path: &Path) -> Result<Status> {
    let failed = |why: String| {
        Error::new(
            format!("cannot read the status file {}: {why}", path.display()),
            "check that the job has started",
        )
    };
    let bytes = read_bounded(path).map_err(|error| failed(describe(&error)))?;
    let status: Status =
        serde_json::from_slice(&bytes).map_err(|error| failed(error.to_string()))?;
    if status.schema == 0 { Err(failed("it is none".to_owned())) } else { Ok(status) }
}

pub fn find(inputs: &PlanInputs, config: &Config) -> Result<Status> {
    let env_file = match &inputs.options.env_file {
        EnvFile::At(path) => Some(path.as_path()),
        _ => inputs.host.raw(env_file::VARIABLE).map(Path::new),
    };
    if let Some(path) =
        config.status_file().cloned().or(env_file.map(|path| path.with_extension(SUFFIX)))
    {
        return read(&path);
    }
    let entries = std::fs::read_dir(temporary_directory(inputs)).into_iter().flatten().flatten();
    let is_status = |name: &str| name.starts_with("trainit-") && name.ends_with(SUFFIX);
    let temporary = entries
        .filter(|entry| entry.file_name().to_str().is_some_and(is_status))
        .map(|entry| entry.path());
    let mut live: Vec<_> = temporary
        .filter_map(|path| Some((read(&path).ok().filter(|it| !is_gone(it))?, path)))
        .collect();
    if live.len() > 1 {
        let paths: Vec<_> = live.iter().map(|(_, path)| path.display().to_string()).collect();
        return Err(Error::new(
            format!("several jobs run here: {}", text::some_of(&paths)),
            "name one with --status-file",
        ));
    }
    let of_pid_1 = || OF_PID_1.iter().find_map(|path| read(&inputs.host.under_root(path)).ok());
    live.pop().map(|(status, _)| status).or_else(of_pid_1).ok_or_else(|| {
        Error::new(
            "no job here keeps a status file",
            "start it with --status-file or another recovery option, and give the same --status-file here",
        )
    })
}
