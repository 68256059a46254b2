//! When the platform will end the job. Only Slurm, Torque and HTCondor tell a job that.

use std::time::{Duration, SystemTime};

use super::platforms::htcondor;
use crate::base::error::Result;
use crate::base::limits;
use crate::host::Host;
use crate::job::{Fact, Input};

/// The year 2286. A larger number is no time in seconds.
const LATEST_UNIX_SECONDS: usize = 9_999_999_999;

/// The earliest limit that any platform gives. `now` stands in for an unknown start of the job.
pub fn time_limit(host: &Host, now: SystemTime) -> Result<Option<Fact<SystemTime>>> {
    let limits = [slurm(host)?, torque(host, now)?, condor(host)];
    Ok(limits.into_iter().flatten().min_by_key(|limit| limit.value))
}

fn unix_time(seconds: usize) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds as u64)
}

/// Slurm 23.02 and later set it when the step starts, so it misses a later extension.
fn slurm(host: &Host) -> Result<Option<Fact<SystemTime>>> {
    let Some(variable) = host.var("SLURM_JOB_END_TIME") else { return Ok(None) };
    let seconds = variable.number_in(0, LATEST_UNIX_SECONDS).map_err(|_| {
        variable.fault("not a time", "give the seconds since 1970, as date +%s prints them")
    })?;
    // Slurm's own 0 is a time that it doesn't know.
    Ok((seconds.value > 0).then(|| seconds.map(unix_time)))
}

/// Torque gives the job's length. It writes the node file as the job starts.
fn torque(host: &Host, now: SystemTime) -> Result<Option<Fact<SystemTime>>> {
    if !host.has("PBS_JOBID") {
        return Ok(None);
    }
    let Some(variable) = host.var("PBS_WALLTIME") else { return Ok(None) };
    let length = walltime(&variable)?;
    if length.is_zero() {
        return Ok(None);
    }
    let node_file = host.raw("PBS_NODEFILE").map(|path| host.under_root(path));
    let limit = match node_file.and_then(|path| path.metadata().ok()?.modified().ok()) {
        Some(written) => variable
            .fact(written.min(now) + length)
            .assuming("the job began when PBS_NODEFILE was written"),
        None => variable.fact(now + length).assuming("the job began when trainit did"),
    };
    Ok(Some(limit))
}

/// Seconds, as Torque sets it, or `[HH:]MM:SS`, as people do.
fn walltime(variable: &Input) -> Result<Duration> {
    let parts: Vec<_> = variable.text.split(':').collect();
    let seconds = parts.iter().try_fold(0_u64, |sum, part| {
        sum.checked_mul(60)?.checked_add(part.parse::<u32>().ok()?.into())
    });
    match seconds.map(Duration::from_secs) {
        Some(length) if parts.len() <= 3 => Ok(length.min(limits::DURATION)),
        _ => Err(variable.fault("not a length of time", "give seconds, or HH:MM:SS")),
    }
}

/// HTCondor holds a job `allowed_job_duration` after its shadow process started. The job ad is a
/// help and no promise, so one that can't be read gives no limit.
fn condor(host: &Host) -> Option<Fact<SystemTime>> {
    let ad = host.file_named_by(&host.var("_CONDOR_JOB_AD")?).ok()??;
    let seconds = |name| htcondor::attribute(&ad, name)?.parse::<u32>().ok();
    let end = seconds("ShadowBday")? as usize + seconds("AllowedJobDuration")? as usize;
    Some(Fact::read(unix_time(end), "AllowedJobDuration in _CONDOR_JOB_AD"))
}
