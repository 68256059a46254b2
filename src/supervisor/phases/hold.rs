//! Putting off a stop of trainit's own, where it would destroy something.

use std::time::{Duration, Instant};

use crate::base::text;
use crate::supervisor::attempt::ClosingAttempt;
use crate::supervisor::context::Context;
use crate::supervisor::events::{Effect, Level};
use crate::supervisor::judge::verdict::CauseKind;
use crate::training::saves::SaveSample;

/// A rank that has closed its connections needs this long at most to get through Python's shutdown.
/// A signal meanwhile would replace its status.
const CULPRIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A look that takes longer is stuck on a dead mount, where no save can finish.
const LOOK_TIMEOUT: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub enum Hold {
    /// Only victims have failed so far.
    ForCulprit {
        until: Instant,
    },
    ForSave(SaveHold),
}

#[derive(Debug)]
pub struct SaveHold {
    until: Instant,
    look: Look,
    /// How many checkpoints were whole when a save was first seen.
    whole_before: Option<u64>,
}

#[derive(Debug)]
enum Look {
    Asked { deadline: Instant },
    Next(Instant),
}

impl Hold {
    /// `None` if the stop can go ahead.
    pub fn begin(cx: &mut Context, closing: &ClosingAttempt) -> Option<Self> {
        if closing.notice.kind == CauseKind::LostPeer && closing.attempt.is_running() {
            return Some(Self::ForCulprit { until: cx.now + CULPRIT_TIMEOUT });
        }
        Self::for_save(cx, closing)
    }

    pub fn for_save(cx: &mut Context, closing: &ClosingAttempt) -> Option<Self> {
        let patience = match closing.notice.kind {
            // Node 0 has waited for the saves of all nodes, so that all get the signal together.
            CauseKind::Stop(_) if !cx.is_alone() => Duration::ZERO,
            CauseKind::Stop(request) => cx.policy.save_patience_before(request),
            // The watchdog has already allowed for saves.
            kind @ CauseKind::Hang(_) if !kind.is_collective_timeout() => Duration::ZERO,
            _ => cx.policy.save_patience(),
        };
        let has_siblings = cx.policy.spares_siblings_save && closing.attempt.is_running();
        if !(cx.policy.checks_training || has_siblings) || patience.is_zero() {
            return None;
        }
        Some(Self::ForSave(SaveHold {
            until: cx.now + patience,
            look: look(cx),
            whole_before: None,
        }))
    }

    pub fn timeout(&self) -> Instant {
        match self {
            Self::ForCulprit { until } => *until,
            Self::ForSave(hold) => match hold.look {
                Look::Asked { deadline: time } | Look::Next(time) => time.min(hold.until),
            },
        }
    }
}

impl SaveHold {
    /// Returns whether the hold goes on.
    pub fn on_timeout(&mut self, cx: &mut Context) -> bool {
        if cx.now >= self.until && self.whole_before.is_some() {
            cx.log(Level::Warn, "the save has had its time (--grace), and is cut short");
        }
        if cx.now >= self.until || matches!(self.look, Look::Asked { .. }) {
            return false;
        }
        self.look = look(cx);
        true
    }

    /// Returns whether the hold goes on.
    pub fn on_look(
        &mut self,
        cx: &mut Context,
        closing: &ClosingAttempt,
        sample: &SaveSample,
    ) -> bool {
        let Some(save) = &sample.under_way else { return false };
        if self.whole_before.is_none() {
            let file = save.path.as_ref().map(|path| format!(" to {path}")).unwrap_or_default();
            let limit = text::duration(self.until.saturating_duration_since(cx.now));
            let why = closing.why(cx);
            cx.log(Level::Info, format!("letting the save{file} finish, for at most {limit}{why}"));
        }
        // A job that goes on training may begin its next save at once.
        let whole_before = *self.whole_before.get_or_insert(sample.new_whole_count);
        if closing.stop_request.is_some() && sample.new_whole_count > whole_before {
            return false;
        }
        self.look = Look::Next(cx.now + LOOK_INTERVAL);
        true
    }
}

fn look(cx: &mut Context) -> Look {
    cx.emit(Effect::LookForSaves);
    Look::Asked { deadline: cx.now + LOOK_TIMEOUT }
}
