//! Naming the rank that a hang most likely began with. All ranks stall together, so it is a guess.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::evidence::{ScriptEnd, WorkerOutput};
pub use super::sample::Condition;
use super::sample::{GroupCount, RankSample};
use super::stack::Stack;
use crate::base::node::Node;
use crate::base::text;

/// So many frames of a stack are kept and shown.
const FRAMES: usize = 4;
const ERROR_BYTES: usize = 300;
const PLACES_SHOWN: usize = 6;
const RANKS_SHOWN: usize = 8;
/// Ranks that fall silent closer together than this did so at once.
const SIMULTANEOUS: Duration = Duration::from_millis(100);

/// Where one rank stood at a hang.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankState {
    pub name: String,
    pub rank: Option<usize>,
    pub condition: Condition,
    /// `None` if it never showed progress.
    pub silent_for: Option<Duration>,
    /// How many times this rank has reported progress.
    pub signs_of_progress: u32,
    pub has_stale_heartbeat: bool,
    /// Innermost first, as `train.py:12 in step`.
    pub stack: Vec<String>,
    pub activity: Activity,
    /// `None` without the observer.
    pub counters: Option<Counters>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub steps: u64,
    pub groups: Vec<GroupCount>,
    pub waits_in_collective: bool,
}

/// What a rank was doing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    Unknown,
    InCollective,
    /// It waited in a collective until the framework's timeout ended it.
    TimedOut,
    /// Its script has ended over a lost peer, yet it doesn't exit.
    LostPeer,
    LoadingData,
    Importing(String),
    /// This exception ended its script, yet it doesn't exit. JAX waits for its peers first.
    Raised(String),
    /// It is in an `except` or a `finally` for this exception.
    Handling(String),
    /// Its script is over, with no sign of a failure, yet it doesn't exit.
    ShuttingDown,
    /// Its script has ended with a failing status, yet it doesn't exit.
    Failing,
    Other,
}

/// The limit that a hang ran into.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    #[default]
    Fixed,
    Auto,
    /// The framework's own, on a collective.
    Collective,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hang {
    pub timeout: Duration,
    pub limit: Limit,
    /// Since 1970.
    pub time: Duration,
    pub suspect: Option<Suspect>,
    /// The ranks that stood alike: the suspect's first, and then the rarest.
    pub places: Vec<Place>,
    pub places_left_out: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub node: Node,
    pub standing: RankState,
    pub clue: Clue,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Clue {
    Condition,
    Activity,
    /// It had not entered the collective that others wait in.
    NeverCame,
    /// It waits in one collective, and had not entered the one that most others wait in.
    SkippedCollective,
    OddStack,
    OddNode,
    SilentFirst,
    OnlyWorker,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The first few.
    pub names: Vec<String>,
    pub count: usize,
    pub condition: Condition,
    /// The first one's.
    pub activity: Activity,
    /// The fewest among them. `None` without the observer.
    pub steps: Option<u64>,
    /// The shortest among them.
    pub silent_for: Option<Duration>,
    pub stack: Vec<String>,
}

type Entry<'a> = (&'a Node, &'a RankState);

impl RankState {
    pub fn unknown(name: String, condition: Condition) -> Self {
        Self {
            name,
            rank: None,
            condition,
            silent_for: None,
            signs_of_progress: 0,
            has_stale_heartbeat: false,
            stack: Vec::new(),
            activity: Activity::Unknown,
            counters: None,
        }
    }

    /// A rank that a collective's timeout has ended.
    pub fn timed_out(name: String, rank: Option<usize>) -> Self {
        Self { rank, activity: Activity::TimedOut, ..Self::unknown(name, Condition::Running) }
    }

    /// Adds what the observer saw of this worker. Beneath a launcher, it is several ranks.
    pub fn with_samples(self, samples: &[RankSample]) -> Vec<Self> {
        match samples {
            [] => vec![self],
            [only] if self.rank.is_some() && only.rank.is_none_or(|it| self.rank == Some(it)) => {
                vec![self.with_sample(only)]
            }
            [only] if only.groups.is_empty() => vec![self.with_sample(only)],
            _ => samples.iter().map(|sample| self.beneath(sample).with_sample(sample)).collect(),
        }
    }

    /// The worker's output and heartbeat are those of all its ranks together, and so left out.
    fn beneath(&self, sample: &RankSample) -> Self {
        let name = match sample.rank {
            Some(rank) => format!("rank {rank}"),
            None => format!("process {}", sample.pid),
        };
        Self { rank: sample.rank, ..Self::unknown(name, sample.condition) }
    }

    fn with_sample(self, sample: &RankSample) -> Self {
        if !sample.is_observed {
            return self;
        }
        let counters = Counters {
            steps: sample.steps,
            groups: sample.groups.clone(),
            waits_in_collective: sample.waits_in_collective,
        };
        Self {
            stack: sample.stack.summary(FRAMES),
            activity: Activity::of_sample(sample),
            counters: Some(counters),
            ..self
        }
    }

    /// Adds what the worker printed when it was aborted, unless the observer has told more.
    pub fn with_output(self, output: &WorkerOutput) -> Self {
        if self.counters.is_some() || self.activity == Activity::TimedOut {
            return self;
        }
        let stack = output.stack();
        let mut activity = Activity::of_stack(&stack);
        // Late in its shutdown, Python has no stack left to print.
        let has_raised = if stack.is_empty() { output.has_raised() } else { !stack.is_in_script() };
        if has_raised
            && !output.blames_a_peer()
            && let Some(line) = output.error_line()
        {
            activity = Activity::Raised(text::shorten(&line, ERROR_BYTES));
        } else if stack.is_joining_threads() {
            activity =
                if output.has_raised() { Activity::LostPeer } else { Activity::ShuttingDown };
        }
        Self { stack: stack.summary(FRAMES), activity, ..self }
    }

    pub fn is_stuck_in_shutdown(&self) -> bool {
        self.activity == Activity::ShuttingDown
    }

    /// Whether it is known to wait, or to have waited, for another rank.
    fn waits(&self) -> bool {
        matches!(self.activity, Activity::TimedOut | Activity::LostPeer)
            || self.counters.as_ref().is_some_and(|counters| counters.waits_in_collective)
    }

    fn groups(&self) -> &[GroupCount] {
        self.counters.as_ref().map_or(&[], |counters| &counters.groups)
    }
}

impl Activity {
    fn of_sample(sample: &RankSample) -> Self {
        let shown = |line| text::shorten(line, ERROR_BYTES);
        match (&sample.script_end, &sample.handling) {
            (Some(ScriptEnd::Raised(error)), _) if error.blames_a_peer() => Self::LostPeer,
            (Some(ScriptEnd::Raised(error)), _) => Self::Raised(shown(error.first_line())),
            (Some(ScriptEnd::Exited { status: None | Some(0) }), _) => Self::ShuttingDown,
            (Some(_), _) => Self::Failing,
            (None, Some(error)) if !error.blames_a_peer() && !sample.stack.is_loading_data() => {
                Self::Handling(shown(error.first_line()))
            }
            _ if sample.waits_in_collective => Self::InCollective,
            _ => Self::of_stack(&sample.stack),
        }
    }

    fn of_stack(stack: &Stack) -> Self {
        if stack.is_empty() {
            Self::Unknown
        } else if stack.may_wait_for_peers() {
            Self::InCollective
        } else if stack.is_loading_data() {
            Self::LoadingData
        } else {
            stack.importing().map_or(Self::Other, Self::Importing)
        }
    }

    fn is_waiting(&self) -> bool {
        matches!(self, Self::InCollective | Self::TimedOut | Self::LostPeer)
    }
}

impl Hang {
    pub fn of(ranks: &[Entry], timeout: Duration, time: Duration) -> Self {
        let mut alike: BTreeMap<_, Vec<Entry>> = BTreeMap::new();
        for entry @ (_, state) in ranks {
            let place = (state.condition, &state.stack, state.activity.is_waiting());
            alike.entry(place).or_default().push(*entry);
        }
        let mut groups: Vec<_> = alike.into_values().collect();
        groups.sort_by_key(Vec::len);
        let suspect = find_suspect(ranks, &groups).map(|((node, state), clue)| Suspect {
            node: node.clone(),
            standing: state.clone(),
            clue,
        });
        if let Some(Suspect { standing, .. }) = &suspect
            && let Some(own) = groups.iter().position(|it| it.iter().any(|it| it.1 == standing))
        {
            groups[..=own].rotate_right(1);
        }
        Self {
            timeout,
            limit: Limit::default(),
            time,
            suspect,
            places: groups.iter().take(PLACES_SHOWN).map(|group| Place::of(group)).collect(),
            places_left_out: groups.len().saturating_sub(PLACES_SHOWN),
        }
    }
}

impl Place {
    fn of(group: &[Entry]) -> Self {
        let states = || group.iter().map(|(_, state)| *state);
        let (_, first) = group[0];
        Self {
            names: states().take(RANKS_SHOWN).map(|state| state.name.clone()).collect(),
            count: group.len(),
            condition: first.condition,
            activity: first.activity.clone(),
            steps: states().filter_map(|state| Some(state.counters.as_ref()?.steps)).min(),
            silent_for: states().filter_map(|state| state.silent_for).min(),
            stack: first.stack.clone(),
        }
    }
}

type Finding<'a> = Option<(Entry<'a>, Clue)>;

fn find_suspect<'a>(ranks: &[Entry<'a>], groups: &[Vec<Entry<'a>>]) -> Finding<'a> {
    // The peer that it waited for is not among them.
    if ranks.iter().all(|(_, state)| state.activity == Activity::TimedOut) {
        return None;
    }
    by_condition(ranks)
        .or_else(|| by_exception(ranks))
        .or_else(|| Some((only(ranks)?, Clue::OnlyWorker)))
        .or_else(|| by_counters(ranks))
        .or_else(|| by_stacks_and_silence(ranks, groups))
}

fn those<'a>(ranks: &[Entry<'a>], test: &dyn Fn(&RankState) -> bool) -> Vec<Entry<'a>> {
    ranks.iter().copied().filter(|(_, state)| test(state)).collect()
}

fn only<'a>(found: &[Entry<'a>]) -> Option<Entry<'a>> {
    if let [only] = found { Some(*only) } else { None }
}

/// A node's ranks share its disk and its network, and so may all be stuck at once.
fn on_one_node<'a>(found: &[Entry<'a>], ranks: &[Entry]) -> Option<Entry<'a>> {
    let first @ (node, _) = *found.first()?;
    let has_others = ranks.iter().any(|(other, _)| *other != node);
    (has_others && found.iter().all(|(same, _)| *same == node)).then_some(first)
}

fn by_condition<'a>(ranks: &[Entry<'a>]) -> Finding<'a> {
    let first_in = |condition| ranks.iter().copied().find(|(_, it)| it.condition == condition);
    let in_kernel = those(ranks, &|it| it.condition == Condition::Uninterruptible && !it.waits());
    let found = first_in(Condition::Unreachable).or(first_in(Condition::Suspended));
    Some((found.or(only(&in_kernel))?, Clue::Condition))
}

fn by_exception<'a>(ranks: &[Entry<'a>]) -> Finding<'a> {
    let raised = ranks.iter().find(|(_, it)| matches!(it.activity, Activity::Raised(_)));
    Some((*raised?, Clue::Activity))
}

/// A rank that waits is held up by another, perhaps through a chain of sub-groups. So the suspect is
/// one that others wait for, and that itself waits for nobody.
fn by_counters<'a>(ranks: &[Entry<'a>]) -> Finding<'a> {
    let waiting = those(ranks, &RankState::waits);
    if waiting.is_empty() {
        return None;
    }
    let mut furthest: BTreeMap<&str, u64> = BTreeMap::new();
    for group in waiting.iter().flat_map(|(_, state)| state.groups()) {
        let entered = furthest.entry(&group.name).or_default();
        *entered = group.entered.max(*entered);
    }
    let is_behind = |group: &GroupCount| furthest.get(&*group.name) > Some(&group.entered);

    let absent = those(ranks, &|it| !it.waits() && !it.activity.is_waiting());
    let behind = those(&absent, &|it| it.groups().iter().any(is_behind));
    // A rank's counters are missing once it has timed out, and Gloo counts sends among them.
    let missed = if behind.is_empty() { &absent } else { &behind };
    if let Some(found) = only(missed) {
        return Some((found, Clue::NeverCame));
    }
    if let Some(found) = only(&those(missed, &|it| it.activity == Activity::LoadingData)) {
        return Some((found, Clue::NeverCame));
    }
    if let Some(found) = on_one_node(missed, ranks) {
        return Some((found, Clue::OddNode));
    }
    if let Some(found) = behind.first() {
        return Some((*found, Clue::NeverCame));
    }
    if !absent.is_empty() {
        return None;
    }
    let handling = those(ranks, &|it| matches!(it.activity, Activity::Handling(_)));
    if let Some(found) = only(&handling) {
        return Some((found, Clue::Activity));
    }
    Some((only(&lone_laggards(ranks, &is_behind))?, Clue::SkippedCollective))
}

/// The ranks that are the only one behind in a group of three or more.
fn lone_laggards<'a>(
    ranks: &[Entry<'a>],
    is_behind: &dyn Fn(&GroupCount) -> bool,
) -> Vec<Entry<'a>> {
    // For each group, how many members it has, and how many of those are behind.
    let mut tally: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
    for group in ranks.iter().flat_map(|(_, state)| state.groups()) {
        let (members, behind) = tally.entry(&group.name).or_default();
        *members += 1;
        *behind += usize::from(is_behind(group));
    }
    let lags_alone =
        |group: &GroupCount| is_behind(group) && matches!(tally[&*group.name], (3.., 1));
    those(ranks, &|state| state.groups().iter().any(lags_alone))
}

fn by_stacks_and_silence<'a>(ranks: &[Entry<'a>], groups: &[Vec<Entry<'a>>]) -> Finding<'a> {
    let mut outside = Vec::new();
    let mut loading = Vec::new();
    let mut rare = Vec::new();
    if ranks.iter().all(|(_, state)| state.activity != Activity::Unknown) {
        outside = those(ranks, &|it| !it.activity.is_waiting());
        loading = those(ranks, &|it| it.activity == Activity::LoadingData);
        if let [fewer, more] = groups
            && more.len() > fewer.len()
            && !fewer[0].1.waits()
        {
            rare.clone_from(fewer);
        }
    }
    let clues = [
        (only(&loading), Clue::Activity),
        (only(&outside), Clue::OddStack),
        (stale_first(ranks), Clue::SilentFirst),
        (only(&rare), Clue::OddStack),
        (on_one_node(&outside, ranks).or(on_one_node(&rare, ranks)), Clue::OddNode),
        (silent_first(ranks), Clue::SilentFirst),
    ];
    clues.into_iter().find_map(|(found, clue)| Some((found?, clue)))
}

/// Ranks that stall together all go stale within a step of each other.
fn stale_first<'a>(ranks: &[Entry<'a>]) -> Option<Entry<'a>> {
    let entry @ (_, stale) = only(&those(ranks, &|it| it.has_stale_heartbeat))?;
    let others = ranks.iter().filter(|(_, it)| *it != stale).filter_map(|(_, it)| it.silent_for);
    others.max().is_none_or(|next| stale.silent_for >= Some(next + SIMULTANEOUS)).then_some(entry)
}

/// Only where every rank had been showing progress, since often only rank 0 prints.
fn silent_first<'a>(ranks: &[Entry<'a>]) -> Option<Entry<'a>> {
    let silences = ranks.iter().map(|entry| Some((entry.1.silent_for?, *entry)));
    let mut silences: Vec<_> = silences.collect::<Option<_>>()?;
    silences.sort_by_key(|(silence, _)| *silence);
    let ((longest, first), others) = silences.split_last()?;
    let (shortest, next) = (others.first()?.0, others.last()?.0);
    // Several that printed to the end show that all do. Beside one, it may have printed only the
    // warnings of its start-up.
    let was_talking = match others {
        [(_, (_, other))] => first.1.signs_of_progress >= other.signs_of_progress / 2,
        _ => true,
    };
    (was_talking && *longest - next >= SIMULTANEOUS.max(next - shortest)).then_some(*first)
}
