//! The files and pipes that the recovery options need. Without them there are none.

use std::path::{Path, PathBuf};

use log::warn;
use nix::unistd::{AccessFlags, access};

use super::status;
use crate::base::error::{Error, Result, describe};
use crate::cli::Config;
use crate::job::{Known, Role};
use crate::link::TOKEN_VARIABLE;
use crate::plan::{Plan, PlanInputs, env_file};
use crate::report::error_file;
use crate::report::status::Status;
use crate::runtime::saves::Checkpoints;
use crate::runtime::{KeptFile, Launch, TrainingSetup, Watching};
use crate::sys;
use crate::sys::files::{self, Temporary};

pub struct Files {
    pub temporary_status: Option<Temporary>,
    /// trainit's own `TORCHELASTIC_ERROR_FILE`, where it has given the workers others.
    pub own_error_file: Option<PathBuf>,
}

pub fn prepare_files(
    launch: &mut Launch,
    plan: &Plan,
    inputs: &PlanInputs,
    config: &Config,
) -> Result<Files> {
    let host = &inputs.host;
    // Workers don't inherit it, but could read it in `/proc/$PPID/environ`.
    sys::runtime::erase_variable(TOKEN_VARIABLE);
    let recovers = config.watch.is_some();
    launch.training = training_setup(config)?;
    let absolute = |name| host.raw(name).and_then(|path| std::path::absolute(path).ok());
    let own_error_file = absolute(error_file::VARIABLE);
    // As under torchrun, an empty value switches them off.
    let is_off = own_error_file.is_none()
        && host.env.contains_key(std::ffi::OsStr::new(error_file::VARIABLE));
    let would_share_one = own_error_file.is_some() && launch.workers.len() > 1;
    launch.records_errors = (config.records_errors || would_share_one) && !is_off;
    if recovers || launch.records_errors {
        let places = ["/tmp", "/dev/shm", "/run"].map(PathBuf::from);
        launch.scratch_places = absolute("TMPDIR").into_iter().chain(places).collect();
    }
    let (log_name, first_number) = match plan.job.role.get() {
        Some(role) if !role.trains() && role != Role::Launcher => {
            (role.name(), plan.job.role_index.get())
        }
        _ if launch.link.is_some() && launch.workers[0].spec.rank.is_none() => {
            ("node", launch.node.index)
        }
        _ => ("rank", None),
    };
    let console = config.torchrun.as_ref().and_then(|torchrun| torchrun.console.as_ref());
    launch.watching = config.output.as_ref().map(|output| Watching {
        label: output.label,
        keeps_order: recovers,
        progress: output.progress.clone(),
        log_dir: output.log_dir.clone(),
        shown_ranks: output.shown_ranks.clone(),
        prefixes: console.map(|console| console.prefixes(&plan.workers)).unwrap_or_default(),
        log_name,
        first_number: if recovers { first_number.unwrap_or(0) } else { 0 },
    });
    let mut files = Files {
        temporary_status: None,
        own_error_file: if launch.records_errors { own_error_file } else { None },
    };
    let (Some(watch), Some(output)) = (&config.watch, &config.output) else { return Ok(files) };
    if let Some(directory) = &output.log_dir {
        make_log_dir(directory)?;
    }
    if let Some((ranges, count)) = output.shown_ranks.as_ref().zip(plan.job.processes())
        && ranges.iter().map(|range| *range.start()).min() >= Some(count)
    {
        warn!("--show-ranks hides every rank, since the last is {}", count - 1);
    }
    launch.hook = config.hook.as_ref().map(|hook| hook.command.clone()).unwrap_or_default();
    launch.recorder_pipes = absolute("TORCH_NCCL_DEBUG_INFO_PIPE_FILE");

    let env_file = plan.shared.get(env_file::VARIABLE).map(Path::new);
    launch.kept_files.extend(env_file.and_then(|path| KeptFile::of(path).ok()));

    let write = |path: &Path| {
        files::replace(path, Status::starting(&launch.node.host).to_json().as_bytes(), 0o666)
    };
    let cannot_write = |path: &Path, error| {
        let problem =
            format!("cannot write the status file {}: {}", path.display(), describe(&error));
        Error::new(problem, "set TRAINIT_STATUS_FILE (--status-file) to a writable path")
    };
    if let Some(path) = &watch.status_file {
        write(path).map_err(|error| cannot_write(path, error))?;
        launch.status_file = Some(path.clone());
        return Ok(files);
    }
    let (path, is_temporary) = status::default_path(env_file, inputs);
    match write(&path) {
        Ok(()) => {
            files.temporary_status = is_temporary.then(|| Temporary(path.clone()));
            launch.status_file = Some(path);
        }
        Err(error) => warn!("{}", cannot_write(&path, error)),
    }
    Ok(files)
}

fn training_setup(config: &Config) -> Result<TrainingSetup> {
    let mut checkpoints = None;
    if let Some(wanted) = &config.checkpoints {
        // trainit is about to leave the workers' directory.
        let glob = std::path::absolute(&wanted.glob).map_err(|error| {
            let problem = format!("cannot tell where --checkpoints is: {}", describe(&error));
            Error::new(problem, "give an absolute path")
        })?;
        checkpoints = Some(Checkpoints::new(&glob, wanted.marker.clone()));
    }
    Ok(TrainingSetup {
        observes: config.observes(),
        serves_stacks: config.watch.is_some(),
        checkpoints,
        log_directories: config.output.iter().filter_map(|it| it.log_dir.clone()).collect(),
    })
}

fn make_log_dir(directory: &Path) -> Result<()> {
    let first = directory.join("attempt-0");
    let make = || {
        std::fs::create_dir_all(&first)?;
        Ok(access(&first, AccessFlags::W_OK)?)
    };
    make().map_err(|error: std::io::Error| {
        let problem = format!("cannot make {} (--log-dir): {}", first.display(), describe(&error));
        Error::new(problem, "give a directory that this user can write to")
    })
}
