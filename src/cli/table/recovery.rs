//! The options that keep a job alive.

use std::ops::RangeInclusive;

use crate::base::error::Result;
use crate::base::limits;
use crate::cli::config::Action;
use crate::cli::flags::HangTimeout;
use crate::cli::spec::Value::{Optional, Required};
use crate::cli::spec::{Given, Spec, Value, Variable, set};
use crate::cli::values;
use crate::supervisor::HangLimit;

pub static SPECS: [Spec; 19] = [
    Spec::new(
        "keep-alive",
        Value::None,
        "Notice hangs, with --hang-timeout auto, and restart for as long as the job gets further.",
        |flags, _| set(&mut flags.recovery.keep_alive, true),
    )
    .supervised(),
    Spec::new(
        "max-restarts",
        Required("N"),
        "After a failure or a hang, stop all workers and start them again, at most N times.",
        |flags, given| {
            let count = given.input().number_in(0, limits::RESTARTS)?.value;
            set(&mut flags.recovery.max_restarts, Some(count as u32))
        },
    )
    .supervised(),
    Spec::new(
        "restart-reset",
        Required("DURATION"),
        "An attempt that makes progress for this long refills that budget.",
        |flags, given| set(&mut flags.recovery.restart_reset, given.timeout()?),
    )
    .supervised(),
    Spec::new(
        "fatal-exit",
        Required("CODE"),
        "Never restart after this status. Repeatable.",
        |flags, given| {
            flags.recovery.fatal_statuses.push(given.input().number_in(1, 255)?.value as u8);
            Ok(())
        },
    )
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "hang-timeout",
        Required("DURATION|auto"),
        "So long without output, a step or a growing save is a hang. auto[:FLOOR] learns the \
         limit, which is at least FLOOR, 1m by default.",
        |flags, given| set(&mut flags.recovery.hang_timeout, Some(hang_timeout(given)?)),
    )
    .supervised(),
    Spec::new(
        "observe",
        Optional("on|off"),
        "Watch Python workers from inside. It is on with --hang-timeout, --keep-alive and \
         --metrics.",
        |flags, given| set(&mut flags.recovery.observe, Some(observes(given)?)),
    )
    .choices(|| vec!["on", "off"])
    .supervised(),
    Spec::new(
        "progress",
        Required("GLOB"),
        "Only lines that match count as progress; text without * or ? may stand anywhere in the \
         line. Repeatable.",
        |flags, given| {
            let text = given.input().text;
            let glob = if text.contains(['*', '?']) { text } else { format!("*{text}*") };
            flags.recovery.progress.push(glob);
            Ok(())
        },
    )
    .variable(Variable::List('\n'))
    .supervised(),
    Spec::new(
        "start-timeout",
        Required("DURATION"),
        "No hang is declared this soon after a start.",
        |flags, given| set(&mut flags.recovery.start_timeout, given.timeout()?),
    )
    .supervised(),
    Spec::new(
        "on-failure",
        Required("CMD"),
        "Run this on each node after a failure, or at a hang before the workers are ended. If it \
         fails, this node doesn't restart.",
        |flags, given| set(&mut flags.recovery.hook, given.command()?),
    )
    .supervised(),
    Spec::new(
        "on-failure-timeout",
        Required("DURATION"),
        "That command's time limit, 30s by default.",
        |flags, given| set(&mut flags.recovery.hook_timeout, given.timeout()?),
    )
    .supervised(),
    Spec::new(
        "log-dir",
        Required("DIR"),
        "Each worker's output also goes to DIR/attempt-A/rank-R.log.",
        |flags, given| set(&mut flags.recovery.log_dir, Some(given.absolute_path())),
    )
    .supervised(),
    Spec::new(
        "show-ranks",
        Required("LIST"),
        "Only these ranks' output reaches the console: 0,8-15 or none. A failing rank's last \
         lines always do.",
        |flags, given| {
            flags.recovery.shown_ranks.get_or_insert_default().extend(ranks(given)?);
            Ok(())
        },
    )
    .supervised(),
    Spec::new(
        "link",
        Value::None,
        "Join the job's other trainits. On several nodes --keep-alive, --max-restarts and \
         --hang-timeout imply it. TRAINIT_LINK_TOKEN is its secret.",
        |flags, _| set(&mut flags.recovery.link, true),
    )
    .supervised(),
    Spec::new(
        "link-port",
        Required("PORT"),
        "Node 0's port for the link, by default the coordinator's plus 31.",
        |flags, given| set(&mut flags.recovery.link_port, Some(given.input().port()?.value)),
    )
    .supervised(),
    Spec::new(
        "link-name",
        Required("NAME"),
        "The name that linked nodes must share, by default the job's id.",
        |flags, given| set(&mut flags.recovery.link_name, Some(given.input().text)),
    )
    .supervised(),
    Spec::new(
        "assign-ranks",
        Value::None,
        "Link the nodes, and number them. The first on the coordinator's host is node 0.",
        |flags, _| set(&mut flags.recovery.assigns_ranks, true),
    )
    .supervised(),
    Spec::new(
        "status-file",
        Required("PATH"),
        "Where the job's state is kept, by default beside the env file.",
        |flags, given| set(&mut flags.recovery.status_file, Some(given.absolute_path())),
    )
    .supervised(),
    Spec::new(
        "status",
        Optional("json"),
        "Show the state of the running job. The status is 0 unless it has failed or can't be \
         found.",
        |flags, given| set(&mut flags.action, Action::Status { is_json: given.asks_for_json()? }),
    )
    .choices(|| vec!["json", "text"]),
    Spec::new(
        "stacks",
        Value::None,
        "Show where every rank of the running job stands, without disturbing it.",
        |flags, _| set(&mut flags.action, Action::Stacks),
    ),
];

/// `5m`, `auto` or `auto:30s`.
fn hang_timeout(given: &Given) -> Result<HangTimeout> {
    let text = given.input().text.to_ascii_lowercase();
    let Some(rest) = text.strip_prefix("auto") else {
        return match given.timeout() {
            Ok(Some(timeout)) => Ok(HangTimeout::On(HangLimit::Fixed(timeout))),
            Ok(None) => Ok(HangTimeout::Off),
            Err(error) => Err(error.or_else_try("auto")),
        };
    };
    if rest.is_empty() {
        return Ok(HangTimeout::On(HangLimit::Auto { floor: HangLimit::DEFAULT_FLOOR }));
    }
    let floor = rest.trim_start().strip_prefix(':').and_then(values::duration);
    match floor {
        Some(floor) if !floor.is_zero() && floor <= limits::DURATION => {
            Ok(HangTimeout::On(HangLimit::Auto { floor }))
        }
        _ => Err(given.input().fault("no floor follows auto", "give auto, or one like auto:30s")),
    }
}

/// `--observe`, `--observe=on` or `--observe=off`.
fn observes(given: &Given) -> Result<bool> {
    if given.value.is_empty() { Ok(true) } else { given.input().boolean() }
}

fn ranks(given: &Given) -> Result<Vec<RangeInclusive<usize>>> {
    let mut ranges = Vec::new();
    for item in given.items() {
        if item.eq_ignore_ascii_case("all") {
            ranges.push(0..=usize::MAX);
        } else if !item.eq_ignore_ascii_case("none") {
            let (first, last) = item.split_once('-').unwrap_or((&item, &item));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last => ranges.push(first..=last),
                _ => {
                    let cure = "give one like 0,8-15, or none";
                    return Err(given.input().fault("not a list of ranks", cure));
                }
            }
        }
    }
    Ok(ranges)
}
