//! The options that keep a job alive.

use std::ops::RangeInclusive;

use super::config::Action;
use super::flags::HangTimeout;
use super::spec::Value::{Optional, Required};
use super::spec::{Given, Spec, Value, Variable, set};
use crate::base::error::Result;
use crate::base::limits;
use crate::supervisor::HangLimit;

/// `5m`, `auto` or `auto:30s`.
fn hang_timeout(given: &Given) -> Result<HangTimeout> {
    let text = given.input().text.to_ascii_lowercase();
    let Some(rest) = text.strip_prefix("auto") else {
        let timeout = given.timeout().map_err(|error| error.or_else_try("auto"))?;
        return Ok(timeout.map_or(HangTimeout::Off, |it| HangTimeout::On(HangLimit::Fixed(it))));
    };
    if rest.is_empty() {
        return Ok(HangTimeout::On(HangLimit::Auto { floor: HangLimit::DEFAULT_FLOOR }));
    }
    let floor = rest.trim_start().strip_prefix(':').and_then(super::values::duration);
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

pub static SPECS: [Spec; 19] = [
    Spec::new(
        "keep-alive",
        Value::None,
        "Notice hangs, with --hang-timeout auto, and restart for as long as the job gets further.",
        |o, _| set(&mut o.recovery.keep_alive, true),
    )
    .supervised(),
    Spec::new(
        "max-restarts",
        Required("N"),
        "After a failure or a hang, stop all workers and start them again, at most N times.",
        |o, v| set(&mut o.recovery.max_restarts, Some(v.input().number_in(0, limits::RESTARTS)?.value as u32)),
    )
    .supervised(),
    Spec::new("restart-reset", Required("DURATION"), "An attempt that makes progress for this long refills that budget.", |o, v| {
        set(&mut o.recovery.restart_reset, v.timeout()?)
    })
    .supervised(),
    Spec::new("fatal-exit", Required("CODE"), "Never restart after this status. Repeatable.", |o, v| {
        o.recovery.fatal_statuses.push(v.input().number_in(1, 255)?.value as u8);
        Ok(())
    })
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "hang-timeout",
        Required("DURATION|auto"),
        "So long without output, a step or a growing save is a hang. auto[:FLOOR] learns the limit, which is at least FLOOR, 1m by default.",
        |o, v| set(&mut o.recovery.hang_timeout, Some(hang_timeout(v)?)),
    )
    .supervised(),
    Spec::new(
        "observe",
        Optional("on|off"),
        "Watch Python workers from inside. It is on with --hang-timeout, --keep-alive and --metrics.",
        |o, v| set(&mut o.recovery.observe, Some(observes(v)?)),
    )
    .choices(|| vec!["on", "off"])
    .supervised(),
    Spec::new(
        "progress",
        Required("GLOB"),
        "Only lines that match count as progress; text without * or ? may stand anywhere in the line. Repeatable.",
        |o, v| {
            let text = v.input().text;
            o.recovery.progress.push(if text.contains(['*', '?']) { text } else { format!("*{text}*") });
            Ok(())
        },
    )
    .variable(Variable::List('\n'))
    .supervised(),
    Spec::new("start-timeout", Required("DURATION"), "No hang is declared this soon after a start.", |o, v| {
        set(&mut o.recovery.start_timeout, v.timeout()?)
    })
    .supervised(),
    Spec::new(
        "on-failure",
        Required("CMD"),
        "Run this on each node after a failure, or at a hang before the workers are ended. If it fails, this node doesn't restart.",
        |o, v| set(&mut o.recovery.hook, v.command()?),
    )
    .supervised(),
    Spec::new("on-failure-timeout", Required("DURATION"), "That command's time limit, 30s by default.", |o, v| {
        set(&mut o.recovery.hook_timeout, v.timeout()?)
    })
    .supervised(),
    Spec::new("log-dir", Required("DIR"), "Each worker's output also goes to DIR/attempt-A/rank-R.log.", |o, v| {
        set(&mut o.recovery.log_dir, Some(v.absolute_path()))
    })
    .supervised(),
    Spec::new(
        "show-ranks",
        Required("LIST"),
        "Only these ranks' output reaches the console: 0,8-15 or none. A failing rank's last lines always do.",
        |o, v| {
            o.recovery.shown_ranks.get_or_insert_default().extend(ranks(v)?);
            Ok(())
        },
    )
    .supervised(),
    Spec::new(
        "link",
        Value::None,
        "Join the job's other trainits. On several nodes --keep-alive, --max-restarts and --hang-timeout imply it. TRAINIT_LINK_TOKEN is its secret.",
        |o, _| set(&mut o.recovery.link, true),
    )
    .supervised(),
    Spec::new("link-port", Required("PORT"), "Node 0's port for the link, by default the coordinator's plus 31.", |o, v| {
        set(&mut o.recovery.link_port, Some(v.input().port()?.value))
    })
    .supervised(),
    Spec::new("link-name", Required("NAME"), "The name that linked nodes must share, by default the job's id.", |o, v| {
        set(&mut o.recovery.link_name, Some(v.input().text))
    })
    .supervised(),
    Spec::new(
        "assign-ranks",
        Value::None,
        "Link the nodes, and number them. The first on the coordinator's host is node 0.",
        |o, _| set(&mut o.recovery.assigns_ranks, true),
    )
    .supervised(),
    Spec::new("status-file", Required("PATH"), "Where the job's state is kept, by default beside the env file.", |o, v| {
        set(&mut o.recovery.status_file, Some(v.absolute_path()))
    })
    .supervised(),
    Spec::new(
        "status",
        Optional("json"),
        "Show the state of the running job. The status is 0 unless it has failed or can't be found.",
        |o, v| set(&mut o.action, Action::Status { is_json: !v.is_switch() && v.pick([true, false])? }),
    )
    .choices(|| vec!["json", "text"]),
    Spec::new(
        "stacks",
        Value::None,
        "Show where every rank of the running job stands, without disturbing it.",
        |o, _| set(&mut o.action, Action::Stacks),
    ),
];
