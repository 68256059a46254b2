//! Every rank's stack, grouped where they are alike, in a size that thousands of nodes can send.

use serde::{Deserialize, Serialize};

use super::sample::{Condition, RankSample};
use super::stack::{Frame, Stack};

const MAX_GROUPS: usize = 32;
const MAX_FRAMES: usize = 24;
/// Of a longer stack, so many of the innermost frames are kept, and then the user's own.
const INNER_FRAMES: usize = 8;
const MAX_NAMES: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StackGroups {
    pub groups: Vec<StackGroup>,
    /// How many ranks stood in other places still, for which there was no room.
    pub ranks_left_out: usize,
    /// The first few nodes that did not answer.
    pub missing_nodes: Vec<String>,
    pub missing_count: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StackGroup {
    /// Runs of ranks, each with its first and its last.
    pub ranks: Vec<(usize, usize)>,
    /// The first few workers that have no rank.
    pub names: Vec<String>,
    pub count: usize,
    pub place: Place,
}

/// What the members of a group have in common.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub is_observed: bool,
    pub condition: Condition,
    pub waits_in_collective: bool,
    pub importing: Option<String>,
    /// Innermost first, with `...` where a library's frames are left out.
    pub frames: Vec<String>,
    pub fingerprint: u64,
}

impl StackGroups {
    /// `name_of_worker` is for the samples that have no rank.
    pub fn of(samples: &[RankSample], name_of_worker: &dyn Fn(usize) -> String) -> Self {
        let mut groups = Self::default();
        for sample in samples {
            let place = Place {
                is_observed: sample.is_observed,
                condition: sample.condition,
                waits_in_collective: sample.waits_in_collective,
                importing: sample.stack.importing(),
                frames: shown_frames(&sample.stack),
                fingerprint: sample.stack.fingerprint(),
            };
            let mut group = StackGroup { ranks: Vec::new(), names: Vec::new(), count: 1, place };
            match sample.rank {
                Some(rank) => group.ranks.push((rank, rank)),
                None => group.names.push(name_of_worker(sample.worker)),
            }
            groups.add(group);
        }
        groups
    }

    pub fn merge(&mut self, other: Self) {
        for group in other.groups {
            self.add(group);
        }
        self.ranks_left_out = self.ranks_left_out.saturating_add(other.ranks_left_out);
        self.missing_count = self.missing_count.saturating_add(other.missing_count);
        self.missing_nodes.extend(other.missing_nodes);
        self.missing_nodes.truncate(MAX_NAMES);
    }

    pub fn note_missing(&mut self, node: String) {
        self.merge(Self { missing_nodes: vec![node], missing_count: 1, ..Self::default() });
    }

    /// Equal for two hangs in the same code, whichever rank is stuck. 0 if there are no stacks.
    pub fn place(&self) -> u64 {
        let places =
            self.groups.iter().map(|group| &group.place).filter(|it| !it.frames.is_empty());
        // Where the others wait depends on timing, so the ranks that don't wait come first.
        let first = places.map(|place| (place.waits_in_collective, place.fingerprint)).min();
        first.map_or(0, |(_, fingerprint)| fingerprint)
    }

    fn add(&mut self, new: StackGroup) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.place == new.place) {
            group.count = group.count.saturating_add(new.count);
            group.names.extend(new.names);
            group.names.truncate(MAX_NAMES);
            for run in new.ranks {
                add_run(&mut group.ranks, run);
            }
        } else if self.groups.len() < MAX_GROUPS {
            self.groups.push(new);
        } else {
            self.make_room_for(new);
        }
    }

    /// A rank that doesn't wait is the one that people look for, so it displaces those that do.
    fn make_room_for(&mut self, mut new: StackGroup) {
        let waiting = self.groups.iter_mut().filter(|group| group.place.waits_in_collective);
        if !new.place.waits_in_collective
            && let Some(smallest) = waiting.min_by_key(|group| group.count)
        {
            std::mem::swap(smallest, &mut new);
        }
        self.ranks_left_out = self.ranks_left_out.saturating_add(new.count);
    }
}

/// Keeps `runs` in order, and joins those that touch.
fn add_run(runs: &mut Vec<(usize, usize)>, run: (usize, usize)) {
    runs.insert(runs.partition_point(|other| *other < run), run);
    runs.dedup_by(|later, earlier| {
        let touches = later.0 <= earlier.1.saturating_add(1);
        if touches {
            earlier.1 = earlier.1.max(later.1);
        }
        touches
    });
}

fn shown_frames(stack: &Stack) -> Vec<String> {
    const LEFT_OUT: &str = "...";
    if stack.0.len() <= MAX_FRAMES {
        return stack.0.iter().map(Frame::shown).collect();
    }
    let mut shown: Vec<String> = Vec::new();
    for (depth, frame) in stack.0.iter().enumerate() {
        let is_kept = depth < INNER_FRAMES || !frame.is_in_library();
        if is_kept && shown.len() + 1 < MAX_FRAMES {
            shown.push(frame.shown());
        } else if shown.last().is_none_or(|last| last != LEFT_OUT) {
            shown.push(LEFT_OUT.to_owned());
        }
    }
    shown
}
