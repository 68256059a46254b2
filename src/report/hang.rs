//! The words for a hang, and for the ranks' stacks.

use std::time::Duration;

use super::style::{QUOTE, timestamp};
use crate::base::text;
use crate::training::stack_groups::{StackGroup, StackGroups};
use crate::training::suspect::{Activity, Clue, Condition, Hang, Limit, Place, Suspect};

const RUNS_SHOWN: usize = 16;

pub fn of_hang(hang: &Hang) -> Vec<String> {
    let timeout = text::duration(hang.timeout);
    let what = match hang.limit {
        Limit::Fixed => format!("no progress for {timeout} (--hang-timeout)"),
        Limit::Auto => format!("it stood still for {timeout} (--hang-timeout auto)"),
        Limit::Collective => "a collective timed out".to_owned(),
    };
    let suspect = hang.suspect.as_ref().map_or("no rank stands out".to_owned(), of_suspect);
    let mut lines = vec![format!("the job hung: {what}, at {}; {suspect}", timestamp(hang.time))];
    lines.extend(hang.places.iter().map(of_place));
    if hang.places_left_out > 0 {
        lines.push(format!("{QUOTE}and {} more places", hang.places_left_out));
    }
    lines
}

fn of_suspect(Suspect { node, standing, clue }: &Suspect) -> String {
    let name = &standing.name;
    let activity = of_activity(&standing.activity);
    let why = match (clue, standing.condition) {
        (Clue::OnlyWorker, _) => return format!("only {name} was running, on {node}"),
        (Clue::Condition, Condition::Unreachable) => {
            return format!("the suspect is {node}, which can't be reached");
        }
        (Clue::Condition, Condition::Suspended) => "was stopped by a signal",
        (Clue::Condition, _) => "was stuck in the kernel",
        (Clue::Activity, _) => activity.as_deref().unwrap_or("stood elsewhere than the others"),
        (Clue::NeverCame, _) => match activity {
            Some(activity) => &format!("{activity}, and never came to the others' collective"),
            None => "never came to the others' collective",
        },
        (Clue::SkippedCollective, _) => "skipped the collective that the others wait in",
        (Clue::OddNode, _) => "like others on its node stood elsewhere than the rest",
        (Clue::OddStack, _) => "stood elsewhere than the others",
        (Clue::SilentFirst, _) => "fell silent first",
    };
    format!("the suspect is {name} on {node}, which {why}")
}

fn of_activity(activity: &Activity) -> Option<String> {
    Some(match activity {
        Activity::Raised(error) => format!("did not exit after {error}"),
        Activity::Handling(error) => format!("was handling {error}"),
        Activity::LoadingData => "was waiting for its data loader".to_owned(),
        Activity::Importing(module) => format!("was importing {module}"),
        Activity::ShuttingDown | Activity::Failing => {
            "did not exit after the end of its script".to_owned()
        }
        Activity::LostPeer => "did not exit after it had lost a peer".to_owned(),
        Activity::Unknown | Activity::InCollective | Activity::TimedOut | Activity::Other => {
            return None;
        }
    })
}

fn of_place(place: &Place) -> String {
    let mut names = place.names.join(", ");
    if let more @ 1.. = place.count.saturating_sub(place.names.len()) {
        names += &format!(" and {more} more");
    }
    let state = match (place.condition, &place.activity) {
        (Condition::Unreachable, _) => return format!("{QUOTE}{names}: out of reach"),
        (_, Activity::TimedOut) => return format!("{QUOTE}{names}: timed out in the collective"),
        (Condition::Suspended, _) => "stopped",
        (Condition::Uninterruptible, _) => "in the kernel",
        (Condition::Running, Activity::Importing(module)) => &format!("importing {module}"),
        (Condition::Running, Activity::InCollective) if place.steps.is_some() => "waiting",
        (Condition::Running, _) => "alive",
    };
    let mut line =
        format!("{QUOTE}{names}: {state}, {}", of_progress(place.steps, place.silent_for));
    if !place.stack.is_empty() {
        line += &format!(", at {}", place.stack.join(" < "));
    }
    line
}

fn of_progress(steps: Option<u64>, silent_for: Option<Duration>) -> String {
    match (steps, silent_for) {
        (Some(steps @ 1..), _) => format!("after step {steps}"),
        (_, Some(time)) => format!("silent for {}", text::duration(time)),
        (_, None) => "no progress seen".to_owned(),
    }
}

/// For the log, beneath a warning.
pub fn quoted_stacks(stacks: &StackGroups) -> Vec<String> {
    of_stacks(stacks).iter().map(|line| format!("{QUOTE}{line}")).collect()
}

/// The rarest stack comes first, and in each the innermost frame.
pub fn of_stacks(stacks: &StackGroups) -> Vec<String> {
    let mut groups: Vec<_> = stacks.groups.iter().collect();
    groups.sort_unstable_by_key(|group| (group.count, group.ranks.first()));
    let mut lines = Vec::new();
    for group in groups {
        lines.push(format!("{}{}:", of_members(group), of_state(group)));
        lines.extend(group.place.frames.iter().map(|frame| format!("    {frame}")));
        if !group.place.is_observed {
            lines.push("    no stack, since the observer doesn't run in it".to_owned());
        } else if group.place.frames.is_empty() {
            lines.push("    no stack, since it gave none in time".to_owned());
        }
    }
    if stacks.ranks_left_out > 0 {
        lines.push(format!("{} more ranks stand in other places", stacks.ranks_left_out));
    }
    if stacks.missing_count > 0 {
        let mut line = format!("no answer from {}", stacks.missing_nodes.join(", "));
        if let more @ 1.. = stacks.missing_count.saturating_sub(stacks.missing_nodes.len()) {
            line += &format!(" and {more} more");
        }
        lines.push(line);
    }
    if lines.is_empty() {
        lines.push("no worker is running".to_owned());
    }
    lines
}

/// Such as `ranks 0-2, 4-7`.
fn of_members(group: &StackGroup) -> String {
    let of_run = |(first, last): &(usize, usize)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let mut parts = Vec::new();
    if !group.ranks.is_empty() {
        let runs: Vec<_> = group.ranks.iter().take(RUNS_SHOWN).map(of_run).collect();
        let is_one = matches!(group.ranks[..], [(first, last)] if first == last);
        parts.push(format!("{} {}", if is_one { "rank" } else { "ranks" }, runs.join(", ")));
    }
    parts.extend(group.names.iter().cloned());
    if group.ranks.len() > RUNS_SHOWN || group.ranks.is_empty() && group.count > group.names.len() {
        parts.push(format!("... ({} in all)", group.count));
    }
    parts.join(", ")
}

fn of_state(StackGroup { place, .. }: &StackGroup) -> String {
    match (place.condition, &place.importing) {
        (Condition::Suspended, _) => ", stopped by a signal".to_owned(),
        (_, Some(module)) => format!(", importing {module}"),
        _ if place.waits_in_collective => ", waiting in a collective".to_owned(),
        (Condition::Uninterruptible, _) => ", in the kernel".to_owned(),
        _ => String::new(),
    }
}
