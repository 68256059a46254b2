//! Before an attempt: the back-off, the other nodes, and the survey of the checkpoints.

use std::time::{Duration, Instant};

use crate::base::text;
use crate::supervisor::context::Context;
use crate::supervisor::events::{Effect, Level};
use crate::training::saves::{CheckpointSurvey, TornRuling};

const FIRST_NOTICE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Waiting {
    /// The end of the back-off. `None` where node 0 gives the word.
    start_at: Option<Instant>,
    survey: Survey,
}

#[derive(Debug)]
enum Survey {
    /// The disk has yet to answer. It waits for a save that another host is still writing.
    Asked(SlowDisk),
    Done(CheckpointSurvey),
}

/// A wait for the checkpoints' disk. Starting without its answer could load a torn checkpoint.
#[derive(Debug)]
pub struct SlowDisk {
    since: Instant,
    pub next_notice: Instant,
}

impl SlowDisk {
    pub fn new(now: Instant) -> Self {
        Self { since: now, next_notice: now + FIRST_NOTICE }
    }

    pub fn give_notice(&mut self, cx: &mut Context) {
        let waited = cx.now - self.since;
        self.next_notice = self.since + waited * 4;
        cx.log(
            Level::Info,
            format!(
                "waiting for --checkpoints, for {} now: the newest is still being written, or its \
                 disk doesn't answer",
                text::duration(waited)
            ),
        );
    }
}

impl Waiting {
    pub fn begin(cx: &mut Context, backoff: Duration) -> Self {
        let survey = if cx.policy.saves.checkpoint_marker.is_some() {
            cx.emit(Effect::SurveyCheckpoints);
            Survey::Asked(SlowDisk::new(cx.now))
        } else {
            Survey::Done(CheckpointSurvey::default())
        };
        let start_at = if cx.is_alone() { Some(cx.now + backoff) } else { None };
        Self { start_at, survey }
    }

    pub fn timeout(&self) -> Option<Instant> {
        match &self.survey {
            Survey::Asked(disk) => Some(disk.next_notice),
            Survey::Done(_) => self.start_at,
        }
    }

    pub fn note_survey(&mut self, survey: CheckpointSurvey) {
        self.survey = Survey::Done(survey);
    }

    /// `None` until this node is ready to start.
    pub fn survey(&self) -> Option<&CheckpointSurvey> {
        match &self.survey {
            Survey::Asked(_) => None,
            Survey::Done(survey) => Some(survey),
        }
    }

    /// Returns the ruling to start with, if it is time to start.
    pub fn on_timeout(&mut self, cx: &mut Context) -> Option<TornRuling> {
        let survey = match &mut self.survey {
            Survey::Asked(disk) => {
                disk.give_notice(cx);
                return None;
            }
            Survey::Done(survey) => survey,
        };
        let mut ruling = match &cx.policy.saves.checkpoint_marker {
            None => TornRuling::default(),
            Some(marker) if cx.node.index.is_some_and(|index| index > 0) => {
                TornRuling::of_one_among_several(survey, marker)
            }
            Some(marker) => TornRuling::of(std::slice::from_ref(survey), marker),
        };
        if let Some(warning) = ruling.warning.take() {
            cx.log(Level::Warn, warning);
        }
        Some(ruling)
    }
}
