//! Noticing a worker's Python that runs without the observer, and saying so once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use log::warn;

use crate::base::process::Pid;

pub struct Absence {
    /// How long a Python gets to start, and to greet trainit.
    patience: Duration,
    was_told: bool,
    greeted: BTreeSet<Pid>,
    /// By worker, the Python that has yet to greet, and when it was first seen.
    silent: BTreeMap<usize, (Pid, Instant)>,
}

impl Absence {
    pub fn new(shortest_limit: Duration) -> Self {
        Self {
            patience: (shortest_limit / 4).clamp(Duration::from_secs(2), Duration::from_secs(10)),
            was_told: false,
            greeted: BTreeSet::new(),
            silent: BTreeMap::new(),
        }
    }

    pub fn begin_attempt(&mut self) {
        self.greeted.clear();
        self.silent.clear();
    }

    pub fn note_greeting(&mut self, python: Pid) {
        self.greeted.insert(python);
    }

    /// `python` runs in a worker in which no rank is observed.
    pub fn note_python(&mut self, now: Instant, worker: usize, python: Pid) {
        if self.was_told || self.greeted.contains(&python) {
            return;
        }
        match self.silent.get(&worker) {
            Some(&(seen, since)) if seen == python => {
                if now >= since + self.patience {
                    self.was_told = true;
                    warn!(
                        "a worker's Python (process {python}) runs without the observer, so \
                         trainit sees none of its steps or collectives; add to the end of \
                         PYTHONPATH instead of replacing it, and give Python no -I, -E or -S"
                    );
                }
            }
            _ => {
                self.silent.insert(worker, (python, now));
            }
        }
    }
}
