//! The supervisor's policy, from the configuration and the kind of launch.

use crate::cli::Config;
use crate::supervisor::{HangLimit, Policy, Recovery};

pub fn of(config: &Config, is_linked: bool) -> Policy {
    let (stops, restarts) = (config.stops.clone(), config.restarts.as_ref());
    Policy {
        target: stops.target,
        rewrites: stops.rewrites,
        grace: stops.grace,
        leftovers: stops.leftovers,
        success_statuses: stops.success_statuses,
        warn_reaped: stops.warn_reaped,
        // Otherwise the platform would take the job for finished. torchrun, too, fails when stopped.
        stop_is_failure: is_linked || config.torchrun.is_some(),
        recovery: Recovery {
            max_restarts: restarts.map_or(0, |it| it.first_budget()),
            restart_reset: restarts.and_then(|it| it.reset_after),
            fatal_statuses: restarts.map(|it| it.fatal_statuses.clone()).unwrap_or_default(),
            hang_timeout: config.hangs.map(|hangs| match hangs.limit {
                HangLimit::Fixed(limit) | HangLimit::Auto { floor: limit } => limit,
            }),
            start_timeout: config.hangs.and_then(|it| it.start_timeout).unwrap_or_default(),
            hook_timeout: config.hook.as_ref().map(|hook| hook.timeout),
            is_linked,
        },
        ..Policy::default()
    }
}
