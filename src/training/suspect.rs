//! Naming the rank that a hang most likely began with. All ranks stall together, so it is a guess.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::evidence::{Frame, WorkerOutput};
use crate::base::node::Node;
use crate::base::text;

/// Where the innermost frame of a rank stands that waits for the others, or for its device.
const COLLECTIVES: [&str; 15] = [
    "torch/distributed/",
    "torch/nn/parallel/",
    "torch/autograd/",
    "torch/cuda/",
    "deepspeed/comm/",
    "horovod/",
    "jax/experimental/multihost_utils",
    "jax/_src/interpreters/",
    "jax/_src/api.py",
    "jax/_src/array.py",
    "jax/_src/pjit.py",
    "jax/_src/pmap.py",
    "tensorflow/python/distribute/",
    "tensorflow/python/eager/",
    "tensorflow/python/ops/gen_collective_ops",
];
const DATA_LOADER: &str = "torch/utils/data/";
/// So many frames of a stack are kept and shown.
const FRAMES: usize = 4;
const PLACES_SHOWN: usize = 6;
const RANKS_SHOWN: usize = 8;
/// Ranks that fall silent closer together than this did so at once.
const SIMULTANEOUS: Duration = Duration::from_millis(100);

/// Where one worker stood at a hang.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankState {
    pub name: String,
    pub rank: Option<usize>,
    pub condition: Condition,
    /// `None` if it never showed progress.
    pub silent_for: Option<Duration>,
    /// How often it did.
    pub signs_of_progress: u32,
    pub has_stale_heartbeat: bool,
    /// Innermost first, as `train.py:12 in step`.
    pub stack: Vec<String>,
    pub activity: Activity,
}

/// What a worker's stack shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    Unknown,
    InCollective,
    LoadingData,
    /// This exception ended its script, yet it doesn't exit. JAX waits for its peers first.
    Raised(String),
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Condition {
    Running,
    Suspended,
    Uninterruptible,
    /// Its node's trainit doesn't answer.
    Unreachable,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hang {
    pub timeout: Duration,
    /// Since 1970.
    pub time: Duration,
    pub suspect: Option<Suspect>,
    /// The workers that stood alike: the suspect's first, and then the rarest.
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
        }
    }

    /// Adds what the worker printed when it was aborted.
    pub fn with_output(self, remains: &WorkerOutput) -> Self {
        let mut frames = remains.stack();
        let activity = Activity::of(&frames, remains);
        // The user's own lines are the ones to show, however deep in a library the rank stands.
        if frames.iter().any(|frame| !frame.is_in_library) {
            let outer = frames.split_off(1);
            frames.extend(outer.into_iter().filter(|frame| !frame.is_in_library));
        }
        let shown = |frame: &Frame| text::shorten(&format!("{}:{}", frame.file, frame.place), 200);
        Self { stack: frames.iter().take(FRAMES).map(shown).collect(), activity, ..self }
    }
}

impl Activity {
    fn of(frames: &[Frame], remains: &WorkerOutput) -> Self {
        let Some(innermost) = frames.first() else { return Self::Unknown };
        // A model's own code runs below DDP's frames, so only the innermost counts.
        if COLLECTIVES.iter().any(|module| innermost.file.starts_with(module)) {
            return Self::InCollective;
        }
        if frames.iter().any(|frame| frame.file.starts_with(DATA_LOADER)) {
            return Self::LoadingData;
        }
        let is_exiting = !frames.iter().any(|frame| frame.place.ends_with("<module>"));
        let error = remains.error_line().filter(|_| is_exiting && !remains.blames_a_peer());
        error.map_or(Self::Other, |line| Self::Raised(text::shorten(&line, 300)))
    }
}

impl Hang {
    pub fn of(workers: &[Entry], timeout: Duration, time: Duration) -> Self {
        let mut alike: BTreeMap<_, Vec<Entry>> = BTreeMap::new();
        for entry @ (_, standing) in workers {
            alike.entry((standing.condition, &standing.stack)).or_default().push(*entry);
        }
        let mut groups: Vec<_> = alike.into_values().collect();
        groups.sort_by_key(Vec::len);
        let suspect = find_suspect(workers, &groups).map(|((node, standing), clue)| Suspect {
            node: node.clone(),
            standing: standing.clone(),
            clue,
        });
        if let Some(Suspect { standing, .. }) = &suspect {
            groups.sort_by_key(|group| !group.iter().any(|(_, it)| *it == standing));
        }
        let place = |group: &Vec<Entry>| Place {
            names: group.iter().take(RANKS_SHOWN).map(|(_, it)| it.name.clone()).collect(),
            count: group.len(),
            condition: group[0].1.condition,
            silent_for: group.iter().filter_map(|(_, it)| it.silent_for).min(),
            stack: group[0].1.stack.clone(),
        };
        let places = groups.iter().take(PLACES_SHOWN).map(place).collect();
        let places_left_out = groups.len().saturating_sub(PLACES_SHOWN);
        Self { timeout, time, suspect, places, places_left_out }
    }
}

fn find_suspect<'a>(workers: &[Entry<'a>], groups: &[Vec<Entry<'a>>]) -> Option<(Entry<'a>, Clue)> {
    let those = |test: &dyn Fn(&RankState) -> bool| -> Vec<Entry> {
        workers.iter().copied().filter(|(_, standing)| test(standing)).collect()
    };
    let only = |found: Vec<Entry<'a>>| (found.len() == 1).then(|| found[0]);
    let in_condition = |condition| those(&|it| it.condition == condition);
    let by_condition = in_condition(Condition::Unreachable)
        .first()
        .or(in_condition(Condition::Suspended).first())
        .copied()
        .or_else(|| only(in_condition(Condition::Uninterruptible)));
    if let Some(found) = by_condition {
        return Some((found, Clue::Condition));
    }
    if let Some(raised) = those(&|it| matches!(it.activity, Activity::Raised(_))).first() {
        return Some((*raised, Clue::Activity));
    }
    if let [alone] = workers {
        return Some((*alone, Clue::OnlyWorker));
    }
    let all_have_stacks = those(&|it| it.activity == Activity::Unknown).is_empty();
    let outside = those(&|it| all_have_stacks && it.activity != Activity::InCollective);
    let loading = those(&|it| all_have_stacks && it.activity == Activity::LoadingData);
    let rare = match groups {
        [rare, common] if common.len() > rare.len() && all_have_stacks => rare.clone(),
        _ => Vec::new(),
    };
    // A node's ranks share its disk and its network, and so may all be stuck at once.
    let one_node = |found: &[Entry<'a>]| {
        let first @ (node, _) = *found.first()?;
        let has_others = workers.iter().any(|(other, _)| *other != node);
        (has_others && found.iter().all(|(same, _)| *same == node)).then_some(first)
    };
    let stale = only(those(&|it| it.has_stale_heartbeat)).filter(|(_, stale)| {
        // Ranks that stall together all go stale within a step of each other.
        let others = workers.iter().filter_map(|(_, it)| it.silent_for.filter(|_| it != stale));
        others.max().is_none_or(|next| stale.silent_for >= Some(next + SIMULTANEOUS))
    });
    let clues = [
        (only(loading), Clue::Activity),
        (only(outside.clone()), Clue::OddStack),
        (stale, Clue::SilentFirst),
        (only(rare.clone()), Clue::OddStack),
        (one_node(&outside).or(one_node(&rare)), Clue::OddNode),
        (silent_first(workers), Clue::SilentFirst),
    ];
    clues.into_iter().find_map(|(found, clue)| Some((found?, clue)))
}

/// Only where every worker had been showing progress, since often only rank 0 prints.
fn silent_first<'a>(workers: &[Entry<'a>]) -> Option<Entry<'a>> {
    let silences = workers.iter().map(|entry| Some((entry.1.silent_for?, *entry)));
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
