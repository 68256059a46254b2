//! The supervisor's policy, from the configuration and the kind of launch.

use std::time::{Instant, SystemTime};

use crate::base::error::{Error, Result};
use crate::base::text;
use crate::cli::Config;
use crate::detect;
use crate::host::Host;
use crate::supervisor::{Policy, RecoveryPolicy, SavePolicy, TimedPause};

pub fn of(config: &Config, is_linked: bool, pause: Option<TimedPause>) -> Policy {
    let recovers = config.restarts.is_some() || config.hangs.is_some();
    let cares_for_saves =
        pause.is_some() || config.checkpoints.is_some() || !config.stops.pause_signals.is_empty();
    Policy {
        stops: config.stops.clone(),
        recovery: RecoveryPolicy { restarts: config.restarts.clone(), hangs: config.hangs },
        saves: SavePolicy {
            pause,
            checkpoint_marker: config.checkpoints.as_ref().and_then(|it| it.marker.clone()),
            restart_at_memory: config.restart_at_memory,
        },
        hook_timeout: config.hook.as_ref().map(|hook| hook.timeout),
        is_linked,
        checks_training: config.watch.is_some() || cares_for_saves,
        spares_siblings_save: true,
        // Otherwise the platform would take the job for finished. torchrun, too, fails when stopped.
        stop_is_failure: is_linked
            || recovers
            || config.restart_at_memory.is_some()
            || config.torchrun.is_some(),
        ..Policy::default()
    }
}

/// When `--stop-before` or `--time-limit` stops the job. `began` is when trainit started.
pub fn pause(config: &Config, host: &Host, began: Instant) -> Result<Option<TimedPause>> {
    let Some(wanted) = config.time_limit else { return Ok(None) };
    let lead = wanted.stop_before;
    if let Some(limit) = wanted.limit {
        return Ok(Some(TimedPause { due: began + limit - lead, lead }));
    }
    let now = SystemTime::now();
    let Some(limit) = detect::time_limit(host, now)? else {
        return Err(Error::new(
            "--stop-before needs the job's time limit, and no platform gives one here",
            "give --time-limit (TRAINIT_TIME_LIMIT); Slurm 23.02 and later set SLURM_JOB_END_TIME",
        ));
    };
    let left = limit.value.duration_since(now).unwrap_or_default();
    if left <= lead {
        let problem = format!(
            "the time limit ({}) comes in {}, and --stop-before is {}, so nothing starts",
            limit.source,
            text::duration(left),
            text::duration(lead)
        );
        return Err(Error::new(problem, "ask for more time, or give a shorter --stop-before"));
    }
    Ok(Some(TimedPause { due: Instant::now() + (left - lead), lead }))
}
