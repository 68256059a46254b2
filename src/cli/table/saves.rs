//! The options for saves, time limits and memory.

use crate::base::error::Result;
use crate::base::signal::Signal;
use crate::cli::spec::Value::Required;
use crate::cli::spec::{Given, Spec, Variable, set};

pub static SPECS: [Spec; 6] = [
    Spec::new(
        "stop-before",
        Required("DURATION"),
        "Stop the job this long before its time limit, so that it saves, and exit 75.",
        |flags, given| set(&mut flags.saves.stop_before, given.timeout()?),
    )
    .supervised(),
    Spec::new(
        "time-limit",
        Required("DURATION"),
        "The limit, counted from trainit's start, in place of the platform's.",
        |flags, given| set(&mut flags.saves.time_limit, given.timeout()?),
    )
    .supervised(),
    Spec::new(
        "stop-signal",
        Required("SIGNAL"),
        "This signal is the platform's early warning: stop the job, and exit 75. Repeatable.",
        |flags, given| {
            flags.stops.pause_signals.push(early_warning(given)?);
            Ok(())
        },
    )
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "checkpoints",
        Required("GLOB"),
        "Where checkpoints appear, as in 'out/checkpoint-*'.",
        |flags, given| set(&mut flags.saves.checkpoints, Some(checkpoint_glob(given)?)),
    )
    .supervised(),
    Spec::new(
        "checkpoint-marker",
        Required("NAME"),
        "The file that each checkpoint has once it is whole. A torn one is renamed before a start.",
        |flags, given| set(&mut flags.saves.checkpoint_marker, Some(marker(given)?)),
    )
    .supervised(),
    Spec::new(
        "restart-at-memory",
        Required("PERCENT"),
        "At this share of the memory limit, stop the job so that it saves, and restart it.",
        |flags, given| set(&mut flags.saves.restart_at_memory, percent(given)?),
    )
    .supervised(),
];

fn early_warning(given: &Given) -> Result<Signal> {
    let signal = given.signal(&given.input().text)?;
    if [Signal::KILL, Signal::CHLD].contains(&signal) || signal.is_for_whole_job() {
        let problem = format!("{signal} can't stand for a stop");
        return Err(given.input().fault(problem, "ask the platform for another, such as USR1"));
    }
    Ok(signal)
}

fn checkpoint_glob(given: &Given) -> Result<String> {
    let input = given.input();
    let glob = input.text.trim_end_matches('/');
    match glob::Pattern::new(glob) {
        Ok(_) => Ok(glob.to_owned()),
        Err(error) => Err(input.fault(error.msg, "write [[] for a bracket that is part of a name")),
    }
}

fn marker(given: &Given) -> Result<String> {
    let input = given.input();
    if input.text.starts_with('/') || input.text.split('/').any(|part| part == "..") {
        let cure = "give its name inside a checkpoint, such as trainer_state.json";
        return Err(input.fault("not a file of a checkpoint", cure));
    }
    Ok(input.text)
}

/// `90` or `90%`. Zero switches it off.
fn percent(given: &Given) -> Result<Option<u8>> {
    let input = given.input();
    match input.text.trim_end_matches('%').trim_end().parse() {
        Ok(0) => Ok(None),
        Ok(percent @ 1..100) => Ok(Some(percent)),
        _ => Err(input.fault("not a percentage below 100", "give a whole number such as 90")),
    }
}
