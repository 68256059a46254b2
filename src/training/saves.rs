//! What trainit knows of a job's saves, and which checkpoint it takes for torn.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One look at what this node's workers write, and at `--checkpoints`.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct SaveSample {
    pub under_way: Option<Save>,
    /// The path of the newest whole entry of `--checkpoints`.
    pub newest_whole: Option<String>,
    /// How long before this look that entry became whole, if it is new.
    pub newest_whole_age: Duration,
    /// How many entries have become whole since trainit started.
    pub new_whole_count: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Save {
    pub stage: SaveStage,
    /// The file or the entry that is being written, if it was seen.
    pub path: Option<String>,
}

/// From the weakest evidence of a save to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SaveStage {
    /// A file was closed a moment ago, and another may follow.
    BetweenFiles,
    /// The file is still open or being flushed, or the entry still lacks its marker.
    Unfinished,
    /// More was written since the last look.
    Growing,
}

/// The newest entries of `--checkpoints` on one node, oldest first, before an attempt.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckpointSurvey {
    pub entries: Vec<SurveyedEntry>,
    /// A file in the newest entry that may be the marker that the user meant.
    pub likely_marker: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SurveyedEntry {
    /// Its path from the first wildcard on, which is the same on every node.
    pub name: String,
    pub has_marker: bool,
}

/// What every node does about torn checkpoints before an attempt.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct TornRuling {
    /// A node sets its newest entry aside if it is named here and still lacks the marker.
    pub torn: Vec<String>,
    /// For the node that made the ruling to log.
    pub warning: Option<String>,
}

impl CheckpointSurvey {
    fn has_marked(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.has_marker && entry.name == name)
    }
}

impl TornRuling {
    /// Judges the surveys of all of a job's nodes together, because on node-local disks a sharded
    /// checkpoint may have its marker on one node only.
    pub fn of(surveys: &[CheckpointSurvey], marker: &str) -> Self {
        let is_marked_somewhere = |name: &str| surveys.iter().any(|node| node.has_marked(name));
        let mut ruling = Self::default();
        for survey in surveys {
            let Some((newest, older)) = survey.entries.split_last() else { continue };
            if newest.has_marker {
                continue;
            }
            let holds_markers = older.iter().any(|entry| entry.has_marker);
            if !holds_markers && is_marked_somewhere(&newest.name) {
                continue;
            }
            let also_unmarked = if holds_markers {
                older.iter().rfind(|entry| !entry.has_marker)
            } else {
                // The node with the markers may have deleted its part of the earlier ones.
                older.last().filter(|entry| !is_marked_somewhere(&entry.name))
            };
            if let Some(other) = also_unmarked {
                return Self::wrong_marker(format!(
                    "neither {} nor {} has {marker}",
                    newest.name, other.name
                ));
            }
            if older.is_empty()
                && let Some(likely) = &survey.likely_marker
            {
                return Self::wrong_marker(format!(
                    "the only checkpoint, {}, has {likely} but no {marker}",
                    newest.name
                ));
            }
            if !ruling.torn.contains(&newest.name) {
                ruling.torn.push(newest.name.clone());
            }
        }
        if let Some(name) = ruling.torn.iter().find(|name| is_marked_somewhere(name)) {
            ruling.warning = Some(format!(
                "{name} has {marker} on some nodes only, and stays where it has; if the nodes \
                 have disks of their own, make the ranks agree on the checkpoint that they load"
            ));
        }
        ruling
    }

    /// For a node that sees no other node's survey, and is not node 0. An entry that lacks the
    /// marker may be this node's part of a whole checkpoint, unless older ones have the marker.
    pub fn of_one_among_several(survey: &CheckpointSurvey, marker: &str) -> Self {
        if survey.entries.iter().any(|entry| entry.has_marker) {
            return Self::of(std::slice::from_ref(survey), marker);
        }
        Self::default()
    }

    fn wrong_marker(evidence: String) -> Self {
        let warning = format!(
            "{evidence}, so --checkpoint-marker seems wrong and nothing is set aside; name the \
             file that a save writes last"
        );
        Self { torn: Vec::new(), warning: Some(warning) }
    }
}
