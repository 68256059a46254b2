//! Ending some owners' processes: the stop signal by the rules of a stop, and at last SIGKILL.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::node::NodeRole;
use crate::base::process::{Exit, Pid};
use crate::base::signal::Signal;
use crate::base::text;
use crate::process_tree::Recipient;
use crate::process_tree::stop::{Leader, Stop};
use crate::process_tree::table::{ProcessId, ProcessSnapshot};
use crate::supervisor::attempt::{Killing, StopSummary};
use crate::supervisor::context::Context;
use crate::supervisor::events::{Effect, Level, Scope};
use crate::supervisor::judge::StopRequest;
use crate::supervisor::judge::verdict::{CauseKind, NoRestartReason};
use crate::supervisor::ownership::Owner;
use crate::supervisor::policy::SAVE_PATIENCE;

/// For the stops that trainit begins itself.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Where a restart or other nodes are waiting. With a rank gone, the rest can hardly save.
const RECOVERY_GRACE: Duration = Duration::from_secs(5);
/// A process that outlasts SIGKILL by this much is stuck in a driver or a filesystem.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// Steps come ever more rarely, so that they take no time from a long save.
const SHORTEST_STEP: Duration = Duration::from_millis(10);
const LONGEST_STEP: Duration = Duration::from_millis(500);
/// A step reads every process, so steps are rarer where there are many.
const STEP_PER_PROCESS: Duration = Duration::from_millis(3);
/// Processes that end together should cost one look, not one each.
const STEP_AFTER_EXIT: Duration = Duration::from_millis(3);
const FIRST_NOTICE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Shutdown {
    owners: &'static [Owner],
    pub stop: Stop,
    kill: Kill,
    began: Instant,
    has_stepped: bool,
    /// The last look found no process. One look can miss a process that was just being orphaned.
    seemed_over: bool,
    pub next_step: Instant,
    notice_after: Duration,
    /// The workers that were dead, though not yet reaped, when the stop began.
    already_dead: Vec<Pid>,
}

#[derive(Debug)]
enum Kill {
    /// The platform has a deadline of its own.
    Never,
    At(Instant, Killing),
    /// Why, and when each process first had SIGKILL.
    Sent(Killing, BTreeMap<ProcessId, Instant>),
}

/// What one step of a shutdown needs to know of the attempt.
#[derive(Default)]
pub struct Subjects {
    pub leaders: Vec<Leader>,
    pub is_saving: bool,
    /// The stop was asked for, so the account of the job's end will tell of any SIGKILL.
    pub is_requested: bool,
    /// The cause in a few words, for messages.
    pub why: String,
}

/// The stop that trainit makes on its own account.
pub fn own_stop(cx: &Context) -> Stop {
    Stop::new(cx.policy.rewritten(Signal::TERM), false, cx.policy.stops.target)
}

pub fn requested_stop(cx: &Context, request: StopRequest) -> Stop {
    let stop = Stop::new(forwarded(cx, request), true, cx.policy.stops.target);
    if request.signal.asks_to_stop() { stop } else { stop.ending_scripts() }
}

fn forwarded(cx: &Context, request: StopRequest) -> Option<Signal> {
    if cx.policy.is_preparation { Some(Signal::TERM) } else { cx.policy.rewritten(request.signal) }
}

/// `None` where the platform has signalled this node, and so enforces a deadline itself.
fn grace(cx: &Context, kind: CauseKind) -> Option<Duration> {
    if cx.policy.stops.grace.is_some() || cx.stop_signals > 0 {
        return cx.policy.stops.grace;
    }
    let lead = cx.policy.saves.pause.map(|pause| pause.lead).unwrap_or_default();
    Some(match kind {
        CauseKind::Stop(StopRequest::TIME_LIMIT) => SAVE_PATIENCE.max(lead),
        CauseKind::Stop(_) => SAVE_PATIENCE,
        CauseKind::Hang(_) => RECOVERY_GRACE,
        CauseKind::Finished if cx.node.role == NodeRole::Server => RECOVERY_GRACE,
        CauseKind::Finished => DEFAULT_GRACE,
        _ if cx.policy.may_restart() => RECOVERY_GRACE,
        _ => DEFAULT_GRACE,
    })
}

impl Kill {
    fn after(now: Instant, grace: Option<Duration>) -> Self {
        grace.map_or(Self::Never, |grace| Self::At(now + grace, Killing::GraceRanOut(grace)))
    }
}

impl Shutdown {
    pub fn begin(cx: &mut Context, owners: &'static [Owner], kind: CauseKind, stop: Stop) -> Self {
        cx.emit(Effect::ReadProcesses(Scope::Descendants));
        Self {
            owners,
            stop,
            kill: Kill::after(cx.now, grace(cx, kind)),
            began: cx.now,
            has_stepped: false,
            seemed_over: false,
            next_step: cx.now + SHORTEST_STEP,
            notice_after: FIRST_NOTICE,
            already_dead: Vec::new(),
        }
    }

    /// A request has come in the middle. `is_repeat` says that this node had a signal before.
    pub fn on_request(&mut self, cx: &mut Context, request: StopRequest, is_repeat: bool) {
        if cx.policy.stops.grace.is_none()
            && matches!(self.kill, Kill::At(_, Killing::GraceRanOut(_)))
        {
            self.kill = Kill::after(cx.now, grace(cx, CauseKind::Stop(request)));
        }
        // A peer's preemption often begins a stop here just before this node's own signal.
        if let Some(signal) = forwarded(cx, request)
            && (is_repeat || Some(signal) != self.stop.signal())
        {
            self.stop.repeat(signal);
            cx.emit(Effect::ReadProcesses(Scope::Descendants));
        }
    }

    pub fn kill_now(&mut self, cx: &Context) {
        if !matches!(self.kill, Kill::Sent(..)) {
            self.kill = Kill::At(cx.now, Killing::ThirdInterrupt);
            self.next_step = cx.now;
        }
    }

    /// Returns the end as it counts, and whether the process still ran when the stop began.
    pub fn note_exit(&mut self, now: Instant, pid: Pid, exit: Exit) -> (Exit, bool) {
        self.next_step = self.next_step.min(now + STEP_AFTER_EXIT);
        self.stop.note_exit(pid, exit);
        let is_late = !self.already_dead.contains(&pid);
        match self.stop.signal() {
            // A shell got SIGTERM in place of this signal.
            Some(signal)
                if exit == Exit::Killed(Signal::TERM) && self.stop.substituted.contains(&pid) =>
            {
                (Exit::Killed(signal), is_late)
            }
            _ => (exit, is_late),
        }
    }

    /// Returns whether the shutdown is over.
    pub fn step(
        &mut self,
        cx: &mut Context,
        snapshot: ProcessSnapshot,
        subjects: &Subjects,
    ) -> bool {
        let workers: Vec<_> = subjects.leaders.iter().map(|leader| leader.pid).collect();
        let snapshot = cx.ownership.select(snapshot, self.owners, &workers);
        let running = subjects.leaders.iter().filter(|leader| leader.is_running);
        let running: Vec<_> = running.map(|leader| leader.pid).collect();
        let seems_over = running.is_empty() && is_empty(&snapshot);
        let seemed_over = std::mem::replace(&mut self.seemed_over, seems_over);
        if seems_over {
            self.next_step = cx.now + STEP_AFTER_EXIT;
            return seemed_over;
        }
        if let ProcessSnapshot::Table(table) = &snapshot
            && !self.has_stepped
        {
            self.already_dead =
                running.iter().copied().filter(|pid| table.get(*pid).is_none()).collect();
        }
        let lasted = cx.now - self.began;
        self.next_step = cx.now + time_to_next_step(lasted, &snapshot);
        if self.is_time_to_kill(cx, subjects) {
            return self.kill_all(cx, &snapshot, &running, subjects);
        }
        self.has_stepped = true;
        for action in self.stop.step(cx.now, &snapshot, &subjects.leaders) {
            cx.emit(action.into());
        }
        if lasted >= self.notice_after {
            self.notice_after = lasted * 4;
            let (lasted, names) = (text::duration(lasted), self.awaited(&snapshot));
            let why = &subjects.why;
            cx.log(Level::Info, format!("still stopping after {lasted}: waiting for {names}{why}"));
        }
        false
    }

    pub fn sum_up(self, summary: &mut StopSummary) {
        summary.hides_failures = self.stop.hides_failures;
        summary.inner = self.stop.inner.into_values().collect();
        if let Kill::Sent(killing, _) = self.kill {
            summary.killed = Some(killing);
        }
    }

    fn is_time_to_kill(&mut self, cx: &Context, subjects: &Subjects) -> bool {
        let Kill::At(time, killing) = self.kill else { return matches!(self.kill, Kill::Sent(..)) };
        if cx.now < time {
            self.next_step = self.next_step.min(time);
            return false;
        }
        if !self.has_stepped {
            // However short the grace, the stop signal comes before SIGKILL.
            self.next_step = cx.now;
            return false;
        }
        // A deadline that trainit chose itself yields to a save that the signal began.
        let may_yield = cx.policy.stops.grace.is_none()
            && killing != Killing::ThirdInterrupt
            && cx.now < self.began + SAVE_PATIENCE;
        !(may_yield && subjects.is_saving)
    }

    /// Returns whether trainit gives up on what outlives SIGKILL.
    fn kill_all(
        &mut self,
        cx: &mut Context,
        snapshot: &ProcessSnapshot,
        running: &[Pid],
        subjects: &Subjects,
    ) -> bool {
        if let Kill::At(_, killing) = self.kill {
            self.kill = Kill::Sent(killing, BTreeMap::new());
            if let Killing::GraceRanOut(grace) = killing
                && !subjects.is_requested
            {
                let (grace, why) = (text::duration(grace), &subjects.why);
                cx.log(Level::Warn, format!("sent SIGKILL to what still ran after {grace}{why}"));
            }
        }
        let Kill::Sent(_, sent) = &mut self.kill else { return false };
        let survivors = survivors(snapshot, running);
        let mut is_hopeless = !survivors.is_empty();
        for (id, recipient) in &survivors {
            let first_sent = *sent.entry(*id).or_insert(cx.now);
            is_hopeless &= cx.now >= first_sent + KILL_TIMEOUT;
            if cx.now < first_sent + KILL_TIMEOUT {
                self.next_step = self.next_step.min(first_sent + KILL_TIMEOUT);
            }
            cx.emit(Effect::Signal(*recipient, Signal::KILL));
        }
        if is_hopeless {
            let mut pids: Vec<_> = survivors.iter().map(|((pid, _), _)| pid.to_string()).collect();
            pids.dedup();
            let pids = text::some_of(&pids);
            cx.log(
                Level::Warn,
                format!("SIGKILL did not end process {pids}; not waiting any longer"),
            );
            cx.unfit = Some(NoRestartReason::Unkillable);
        }
        is_hopeless
    }

    fn awaited(&self, snapshot: &ProcessSnapshot) -> String {
        let names: Vec<_> = match snapshot {
            ProcessSnapshot::Table(table) => {
                let awaited = self.stop.awaited(table).into_iter();
                awaited.map(|it| format!("{} (process {})", it.program.name, it.pid)).collect()
            }
            ProcessSnapshot::GroupsOnly { occupied, .. } => {
                occupied.iter().map(|group| format!("process group {group}")).collect()
            }
        };
        text::some_of(&names)
    }
}

fn time_to_next_step(lasted: Duration, snapshot: &ProcessSnapshot) -> Duration {
    let processes = match snapshot {
        ProcessSnapshot::Table(table) => table.alive().count() as u32,
        ProcessSnapshot::GroupsOnly { .. } => 0,
    };
    (lasted / 10).max(STEP_PER_PROCESS * processes).clamp(SHORTEST_STEP, LONGEST_STEP)
}

/// Without `/proc`, a process that left its worker's group can't be seen or told to stop.
pub fn is_empty(snapshot: &ProcessSnapshot) -> bool {
    match snapshot {
        ProcessSnapshot::Table(table) => table.alive().next().is_none(),
        ProcessSnapshot::GroupsOnly { occupied, .. } => occupied.is_empty(),
    }
}

fn survivors(snapshot: &ProcessSnapshot, running: &[Pid]) -> Vec<(ProcessId, Recipient)> {
    match snapshot {
        ProcessSnapshot::Table(table) => {
            table.alive().map(|it| (it.id(), Recipient::Process(it.pid))).collect()
        }
        ProcessSnapshot::GroupsOnly { occupied, .. } => {
            let groups = occupied.iter().map(|pid| ((*pid, 0), Recipient::Group(*pid)));
            let workers = running.iter().map(|pid| ((*pid, 0), Recipient::Process(*pid)));
            groups.chain(workers).collect()
        }
    }
}
