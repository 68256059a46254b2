//! Where a job's time went. One account feeds `--status`, the events, the metrics and the report.
//!
//! `Account` turns what the job does into the times of each attempt. `Ledger` adds attempts up,
//! whether they come from an account or from an events file. Nothing here reads a clock.

mod account;
mod ledger;
mod text;

use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

pub use account::{Account, Change};
pub use ledger::{AttemptTimes, Ending, Ledger};
use serde::{Deserialize, Serialize};

/// Every moment of a job belongs to exactly one of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// No worker runs: set-up, other nodes, a back-off, or the platform's queue.
    Waiting,
    /// From the workers' start to their first step.
    Starting,
    Training,
    Stalled,
    Stopping,
    /// Training that no save held when its attempt ended.
    Lost,
}

impl Part {
    pub const ALL: [Self; 6] =
        [Self::Training, Self::Lost, Self::Stalled, Self::Starting, Self::Stopping, Self::Waiting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Starting => "starting",
            Self::Training => "training",
            Self::Stalled => "stalled",
            Self::Stopping => "stopping",
            Self::Lost => "lost",
        }
    }
}

/// Whole milliseconds, so that sums are exact. JSON has them as seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Millis(pub u64);

impl Millis {
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e3
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl AddAssign for Millis {
    fn add_assign(&mut self, other: Self) {
        *self = self.plus(other);
    }
}

impl From<Duration> for Millis {
    fn from(time: Duration) -> Self {
        Self(time.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl From<f64> for Millis {
    fn from(seconds: f64) -> Self {
        Self((seconds * 1e3).round() as u64)
    }
}

impl From<Millis> for f64 {
    fn from(time: Millis) -> Self {
        time.seconds()
    }
}

/// The time in each part.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    waiting: Millis,
    starting: Millis,
    training: Millis,
    stalled: Millis,
    stopping: Millis,
    lost: Millis,
}

impl Times {
    pub fn total(&self) -> Millis {
        Part::ALL.into_iter().fold(Millis(0), |sum, part| sum.plus(self[part]))
    }

    /// Moves `time`, or as much of it as there is.
    fn transfer(&mut self, time: Millis, from: Part, to: Part) {
        let time = time.min(self[from]);
        self[from] = self[from].minus(time);
        self[to] += time;
    }
}

impl Index<Part> for Times {
    type Output = Millis;

    fn index(&self, part: Part) -> &Millis {
        match part {
            Part::Waiting => &self.waiting,
            Part::Starting => &self.starting,
            Part::Training => &self.training,
            Part::Stalled => &self.stalled,
            Part::Stopping => &self.stopping,
            Part::Lost => &self.lost,
        }
    }
}

impl IndexMut<Part> for Times {
    fn index_mut(&mut self, part: Part) -> &mut Millis {
        match part {
            Part::Waiting => &mut self.waiting,
            Part::Starting => &mut self.starting,
            Part::Training => &mut self.training,
            Part::Stalled => &mut self.stalled,
            Part::Stopping => &mut self.stopping,
            Part::Lost => &mut self.lost,
        }
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        for part in Part::ALL {
            self[part] += other[part];
        }
    }
}

/// The account as people and files get it. A job in which no step was seen has none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goodput {
    /// The training that was kept, as a share of the wall time.
    pub ratio: f64,
    /// No save was seen, so what the restarts threw away is unknown, and counts as kept.
    pub is_upper_bound: bool,
    pub wall_seconds: Millis,
    pub seconds: Times,
    /// The latest restarts.
    pub restarts: Vec<Restart>,
    pub earlier_restarts: u64,
    /// The part that is growing, while the job runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<Part>,
}

/// What one restart cost, from the last save before it to the first step after it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Restart {
    pub cause: String,
    pub cost_seconds: Millis,
    pub seconds: Times,
}

impl Goodput {
    /// Brings an account that was stored a while ago up to date.
    pub fn extend(&mut self, time: Millis) {
        if let Some(part) = self.now {
            self.seconds[part] += time;
            self.update_totals();
        }
    }

    fn update_totals(&mut self) {
        self.wall_seconds = self.seconds.total();
        let share = self.seconds.training.0 as f64 / self.wall_seconds.0.max(1) as f64;
        self.ratio = (share * 1e4).round() / 1e4;
    }
}
