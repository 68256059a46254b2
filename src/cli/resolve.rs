//! From the flags to the configuration: what each implies, and which can have no effect.

use std::time::Duration;

use super::config::{
    Action, CheckpointConfig, Config, EventConfig, HookConfig, LinkConfig, OutputConfig,
    TimeLimitConfig, WatchConfig,
};
use super::flags::{Flags, HangTimeout};
use crate::base::error::{Error, Result};
use crate::plan::PlanOptions;
use crate::supervisor::{HangLimit, HangPolicy, RestartLimit, RestartPolicy};

const DEFAULT_HOOK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Resolved {
    pub config: Config,
    pub plan: PlanOptions,
}

pub fn resolve(flags: Flags) -> Result<Resolved> {
    let restarts = restarts(&flags);
    let hangs = hangs(&flags);
    let link = link(&flags, restarts.is_some(), hangs.is_some());
    let watch = watch(&flags, link.is_some(), hangs.is_some());
    let config = Config {
        action: flags.action.clone(),
        unset_variables: flags.unset_variables.clone(),
        set_variables: flags.set_variables.clone(),
        wait_peers: flags.wait_peers,
        report: flags.report.clone(),
        parent_death: flags.parent_death,
        log_level: flags.log_level,
        log_file: flags.log_file.clone(),
        stops: flags.stops.clone(),
        restarts,
        hangs,
        hook: hook(&flags),
        output: output(&flags, watch.is_some()),
        records_errors: flags.recovery.records_errors || watch.is_some(),
        watch,
        link,
        time_limit: time_limit(&flags)?,
        checkpoints: checkpoints(&flags)?,
        restart_at_memory: flags.saves.restart_at_memory,
        events: events(&flags),
        metrics: flags.events.metrics.clone(),
        torchrun: flags.torchrun.clone(),
    };
    let warnings = idle_options(&flags, &config);
    let mut plan = flags.plan;
    plan.warnings.extend(warnings);
    plan.is_preview = config.action != Action::Run;
    plan.grace = config.stops.grace;
    plan.dumps_stacks = config.hangs.is_some();
    plan.pipes_output = config.output.is_some();
    if config.watch.is_some() {
        plan.max_restarts = Some(config.restarts.as_ref().map_or(0, RestartPolicy::first_budget));
    }
    Ok(Resolved { config, plan })
}

fn restarts(flags: &Flags) -> Option<RestartPolicy> {
    let recovery = &flags.recovery;
    let limit = match recovery.max_restarts {
        Some(0) => return None,
        Some(count) => RestartLimit::Count(count),
        None if recovery.keep_alive => RestartLimit::WhileAdvancing,
        None => return None,
    };
    let fatal_statuses = recovery.fatal_statuses.clone();
    Some(RestartPolicy { limit, reset_after: recovery.restart_reset, fatal_statuses })
}

fn hangs(flags: &Flags) -> Option<HangPolicy> {
    let recovery = &flags.recovery;
    let limit = match recovery.hang_timeout {
        Some(HangTimeout::On(limit)) => limit,
        None if recovery.keep_alive => HangLimit::Auto { floor: HangLimit::DEFAULT_FLOOR },
        Some(HangTimeout::Off) | None => return None,
    };
    Some(HangPolicy { limit, start_timeout: recovery.start_timeout })
}

fn link(flags: &Flags, restarts: bool, watches_for_hangs: bool) -> Option<LinkConfig> {
    let recovery = &flags.recovery;
    let is_explicit = recovery.link || recovery.assigns_ranks;
    let wanted_by = if is_explicit {
        "--link"
    } else if recovery.keep_alive {
        "--keep-alive"
    } else if restarts {
        "--max-restarts"
    } else if watches_for_hangs {
        "--hang-timeout"
    } else if flags.saves.restart_at_memory.is_some() {
        "--restart-at-memory"
    } else {
        return None;
    };
    Some(LinkConfig {
        wanted_by,
        is_explicit,
        port: recovery.link_port,
        name: recovery.link_name.clone(),
        assigns_ranks: recovery.assigns_ranks,
    })
}

fn watch(flags: &Flags, wants_link: bool, watches_for_hangs: bool) -> Option<WatchConfig> {
    let recovery = &flags.recovery;
    let needs_steps = watches_for_hangs || recovery.keep_alive || flags.events.metrics.is_some();
    let observes = recovery.observe.unwrap_or(needs_steps);
    let is_wanted = wants_link
        || observes
        || needs_steps
        || !recovery.hook.is_empty()
        || recovery.log_dir.is_some()
        || recovery.shown_ranks.is_some()
        || flags.torchrun.as_ref().is_some_and(|torchrun| torchrun.console.is_some())
        || recovery.status_file.is_some()
        || events(flags).is_some();
    if !is_wanted {
        return None;
    }
    Some(WatchConfig { status_file: recovery.status_file.clone(), observes })
}

fn output(flags: &Flags, is_watched: bool) -> Option<OutputConfig> {
    let recovery = &flags.recovery;
    if !is_watched && !flags.label {
        return None;
    }
    Some(OutputConfig {
        label: flags.label,
        progress: recovery.progress.clone(),
        log_dir: recovery.log_dir.clone(),
        shown_ranks: recovery.shown_ranks.clone(),
    })
}

fn hook(flags: &Flags) -> Option<HookConfig> {
    let recovery = &flags.recovery;
    if recovery.hook.is_empty() {
        return None;
    }
    let timeout = recovery.hook_timeout.unwrap_or(DEFAULT_HOOK_TIMEOUT);
    Some(HookConfig { command: recovery.hook.clone(), timeout })
}

fn time_limit(flags: &Flags) -> Result<Option<TimeLimitConfig>> {
    let saves = &flags.saves;
    match (saves.time_limit, saves.stop_before) {
        (None, None) => Ok(None),
        (Some(limit), Some(stop_before)) if stop_before >= limit => Err(Error::new(
            "--stop-before is as long as --time-limit or longer, so the job could never start",
            "give a shorter --stop-before",
        )),
        (limit, stop_before) => {
            Ok(Some(TimeLimitConfig { limit, stop_before: stop_before.unwrap_or_default() }))
        }
    }
}

fn checkpoints(flags: &Flags) -> Result<Option<CheckpointConfig>> {
    match (flags.saves.checkpoints.clone(), flags.saves.checkpoint_marker.clone()) {
        (Some(glob), marker) => Ok(Some(CheckpointConfig { glob, marker })),
        (None, Some(_)) => Err(Error::new(
            "--checkpoint-marker has no checkpoints to look in",
            "give --checkpoints too, as in --checkpoints 'out/checkpoint-*'",
        )),
        (None, None) => Ok(None),
    }
}

fn events(flags: &Flags) -> Option<EventConfig> {
    let events = &flags.events;
    if events.file.is_none() && events.command.is_empty() {
        return None;
    }
    Some(EventConfig { file: events.file.clone(), command: events.command.clone() })
}

fn idle_options(flags: &Flags, config: &Config) -> Vec<String> {
    let recovery = &flags.recovery;
    let mut warnings = Vec::new();
    let mut warn = |option: &str, needed: &str| {
        warnings.push(format!("{option} has no effect without {needed}"));
    };
    if recovery.restart_reset.is_some() && config.restarts.is_none() && !recovery.link {
        warn("--restart-reset", "--max-restarts");
    }
    if config.hangs.is_none() {
        if !recovery.progress.is_empty() && recovery.status_file.is_none() {
            warn("--progress", "--hang-timeout");
        }
        if recovery.start_timeout.is_some() {
            warn("--start-timeout", "--hang-timeout");
        }
    }
    if recovery.link_port.is_some() && config.link.is_none() {
        warn("--link-port", "--link");
    }
    warnings
}
