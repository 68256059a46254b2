//! Noticing that a slow reader or disk makes the workers wait.

use std::time::{Duration, Instant};

use log::warn;

use super::outlet::Stream;
use crate::base::text;

/// A slow reader lets the workers go for a moment at each read. Only a longer gap ends a holdup.
const GAP: Duration = Duration::from_secs(1);
const SHOWN_AFTER: Duration = Duration::from_secs(1);
const WARNING_AFTER: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bottleneck {
    Reader(Stream),
    LogDir,
}

#[derive(Default)]
pub struct HoldupWatch {
    holdup: Option<Holdup>,
    last_warning: Option<Instant>,
}

struct Holdup {
    bottleneck: Bottleneck,
    /// How long the workers had waited by `updated`.
    waited: Duration,
    updated: Instant,
    is_waiting: bool,
}

impl Bottleneck {
    pub fn name(self) -> String {
        match self {
            Self::Reader(stream) => format!("the reader of {}", stream.name()),
            Self::LogDir => "the disk of --log-dir".to_owned(),
        }
    }
}

impl HoldupWatch {
    /// `bottleneck` is what the workers wait for from `now` on.
    pub fn update(&mut self, now: Instant, bottleneck: Option<Bottleneck>) {
        self.holdup.take_if(|holdup| !holdup.is_waiting && now >= holdup.updated + GAP);
        let mut waited = Duration::ZERO;
        if let Some(holdup) = &mut self.holdup {
            if holdup.is_waiting {
                holdup.waited += now.saturating_duration_since(holdup.updated);
                holdup.updated = now;
                holdup.is_waiting = false;
            }
            waited = holdup.waited;
        }
        let Some(bottleneck) = bottleneck else { return };
        self.holdup = Some(Holdup { bottleneck, waited, updated: now, is_waiting: true });
        let has_just_warned = self.last_warning.is_some_and(|time| now < time + WARNING_INTERVAL);
        if waited >= WARNING_AFTER && !has_just_warned {
            self.last_warning = Some(now);
            warn!(
                "{} has held the job up for {}: a worker that prints waits until its output is taken",
                bottleneck.name(),
                text::duration(waited)
            );
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.holdup.as_ref().is_some_and(|holdup| holdup.is_waiting)
    }

    /// What has held the workers up for long enough to be shown in `--status`.
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        let holdup = self.holdup.as_ref()?;
        (holdup.waited >= SHOWN_AFTER).then_some(holdup.bottleneck)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let holdup = self.holdup.as_ref()?;
        if !holdup.is_waiting {
            return Some(holdup.updated + GAP);
        }
        let next = [SHOWN_AFTER, WARNING_AFTER].into_iter().find(|time| holdup.waited < *time)?;
        Some(holdup.updated + (next - holdup.waited))
    }
}
