//! A scenario's command line, as the supervisor and the link take it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::base::node::{Node, NodeRole};
use crate::link::Config;
use crate::link::messages::Shape;
use crate::supervisor::{
    HangLimit, HangPolicy, Policy, RecoveryPolicy, RestartLimit, RestartPolicy, SavePolicy,
    StopPolicy, TimedPause,
};
use crate::tests::simulation::history::Launch;
use crate::tests::simulation::scenario::{Options, Scenario, SecondRun, WAIT_PEERS};

fn recovery(options: &Options) -> RecoveryPolicy {
    let restarts = RestartPolicy {
        limit: if options.keeps_alive {
            RestartLimit::WhileAdvancing
        } else {
            RestartLimit::Count(options.max_restarts)
        },
        reset_after: options.restart_reset,
        fatal_statuses: options.fatal_statuses.clone(),
    };
    let hangs = options.hang_timeout.map(|timeout| HangPolicy {
        limit: if options.learns_limit {
            HangLimit::Auto { floor: timeout }
        } else {
            HangLimit::Fixed(timeout)
        },
        start_timeout: Some(options.start_timeout).filter(|time| !time.is_zero()),
    });
    RecoveryPolicy { restarts: (options.max_restarts > 0).then_some(restarts), hangs }
}

pub fn policy(scenario: &Scenario, epoch: Instant) -> Policy {
    let options = &scenario.options;
    let is_watched = scenario.is_linked() || options.has_recovery();
    let pause = |time| TimedPause { due: epoch + time, lead: Duration::ZERO };
    Policy {
        stops: StopPolicy {
            target: options.target,
            rewrites: options.rewrites.clone(),
            grace: options.grace,
            leftovers: options.leftovers,
            kills_at_third_interrupt: true,
            ..StopPolicy::default()
        },
        recovery: recovery(options),
        saves: SavePolicy {
            pause: options.time_limit.map(pause),
            restart_at_memory: options.restarts_at_memory.then_some(90),
            checkpoint_marker: None,
        },
        hook_timeout: options.hook_timeout,
        is_linked: scenario.is_linked(),
        checks_training: is_watched || options.time_limit.is_some() || options.restarts_at_memory,
        spares_siblings_save: true,
        stop_is_failure: is_watched,
        ..Policy::default()
    }
}

pub fn link_config(scenario: &Scenario, launch: &Launch, node: Node, epoch: Instant) -> Config {
    let mut seed = [0; 32];
    seed[..size_of::<usize>()].copy_from_slice(&launch.id.to_le_bytes());
    let is_same_command = scenario.second_run == Some(SecondRun::SameCommand);
    // Two runs of one script have the same name, and two jobs have not.
    let job = if scenario.second_run.is_some() { 0 } else { launch.run };
    Config {
        job: if scenario.options.is_named { format!("job-{job}") } else { String::new() },
        key: Default::default(),
        seed,
        shape: Shape {
            trainers: scenario.trainers,
            servers: scenario.servers,
            evaluators: scenario.evaluators,
            workers: (node.role == NodeRole::Trainer).then_some(scenario.workers_per_node),
        },
        node,
        hosts: Rc::default(),
        address: "hub".to_owned(),
        join_timeout: WAIT_PEERS,
        command_hash: if is_same_command { 0 } else { launch.run.into() },
        policy: policy(scenario, epoch),
        options: Default::default(),
        agenda: Default::default(),
    }
}
