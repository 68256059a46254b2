//! What really happened, as the world saw it. The referee reads nothing else.

use std::fmt::{self, Display};
use std::ops::Range;
use std::time::Duration;

use super::kernel::{End, Owner};
use super::scenario::{Incident, Kind, Time};
use crate::base::node::NodeRole;
use crate::base::signal::Signal;

/// A place in `History::launches`.
pub type LaunchId = usize;
/// A place in `History::attempts`.
pub type AttemptId = usize;
/// A node's role, and its index among those with that role.
pub type NodeId = (NodeRole, usize);

#[derive(Debug, Default)]
pub struct History {
    pub launches: Vec<Launch>,
    pub attempts: Vec<Attempt>,
    pub traffic: Traffic,
}

/// One start of trainit.
#[derive(Debug, Default)]
pub struct Launch {
    pub id: LaunchId,
    pub machine: usize,
    /// Counts the jobs that the user has launched. A replacement belongs to the same one.
    pub run: u32,
    pub role: NodeRole,
    /// Under `--assign-ranks` it is unknown at first.
    pub index: Option<usize>,
    pub booted: Time,
    pub facts: Vec<(Time, Fact)>,
    /// The times in which its messages may have been late or lost.
    pub outages: Vec<Range<Time>>,
    /// The times in which it held up the training for a reason that it knew.
    pub pauses: Vec<Range<Time>>,
    pub stops: Vec<StopRequest>,
    /// It ran at the same time as its own replacement, or as the launch that it replaced.
    pub has_twin: bool,
    /// When it exited or vanished.
    pub gone: Option<Time>,
    /// `None` unless it exited.
    pub ending: Option<Ending>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StopRequest {
    pub time: Time,
    pub signal: Signal,
    pub sender: Sender,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sender {
    Platform,
    Person,
    /// A signal that is a stop only while no worker runs, such as a SIGHUP from no terminal.
    Stray,
}

/// The workers, on all nodes, that were started to train together.
#[derive(Debug, Default)]
pub struct Attempt {
    pub id: AttemptId,
    /// The launch that gave the word to start.
    pub hub: LaunchId,
    /// The count of restarts that the workers were told.
    pub number: u32,
    pub started: Time,
    pub members: Vec<LaunchId>,
    pub workers: Vec<Worker>,
    /// Everything that went wrong by itself, in order. What merely followed is left out.
    pub faults: Vec<Fault>,
    /// When a step was printed or touched a heartbeat file.
    pub signs_of_life: Vec<Time>,
    /// From then on, no step could be made.
    pub stalled: Option<Time>,
    /// Warnings were printed after that.
    pub has_warned: bool,
    pub steps: u32,
    /// The longest that the healthy training stood still, with no rank at work.
    pub longest_lull: Duration,
    /// The regular saves, not those that a stop began.
    pub saves: Vec<Save>,
}

#[derive(Debug)]
pub struct Save {
    pub launch: LaunchId,
    pub place: usize,
    /// It would take this long, if nothing ended it.
    pub span: Range<Time>,
    pub is_whole: bool,
}

#[derive(Debug)]
pub struct Worker {
    pub launch: LaunchId,
    pub place: usize,
    pub rank: Option<usize>,
    pub started: Time,
    /// When trainit first sent any of its processes a signal to end it.
    pub told: Option<Time>,
    pub began_to_save: Option<Time>,
    /// It prints, or touches its heartbeat file, at each step.
    pub shows_life: bool,
    pub has_heartbeat: bool,
    pub frozen: Option<Time>,
    /// When and how its main program stopped taking part.
    pub left: Option<End>,
    /// How the process that trainit started ended.
    pub end: Option<End>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    pub time: Time,
    pub launch: LaunchId,
    pub kind: FaultKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FaultKind {
    Failure {
        place: usize,
        status: u8,
    },
    NoStart,
    Stop(StopRequest),
    Vanished,
    TimeLimit,
    FullMemory,
    /// trainit said so. Another rule checks that it was right.
    Hang,
}

/// Something that one launch did, or that happened on its machine.
#[derive(Debug, Clone, PartialEq)]
pub enum Fact {
    Befell(Incident),
    GotRank(usize),
    Spawned {
        attempt: u32,
        place: usize,
        has_started: bool,
    },
    /// An attempt began while processes of an earlier one, or a hook, were alive on this machine.
    Overlapped,
    SpawnedHook,
    Signalled(Signalled),
    /// The signal was for a process that trainit had already reaped.
    SignalledFreePid,
    /// A main program has stopped taking part in the training.
    Left(Owner, End),
    Ended(Owner, End),
    DeclaredHang {
        attempt: u32,
    },
    Restarting(Verdict),
    /// trainit went on although this process, by its serial, was alive and had had SIGKILL.
    Abandoned(u64),
    Reported,
    /// It asked again and again to be woken at a time that had passed.
    Spun,
    Exited(Ending),
    /// Only for whoever reads a trace.
    Logged(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Signalled {
    pub signal: Signal,
    pub serial: u64,
    pub owner: Owner,
    pub kind: Kind,
    /// It is an upload whose shell waits for it, or a `tee` whose writer still runs.
    pub is_clean_up: bool,
}

/// How trainit says that an attempt ended.
#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    pub attempt: u32,
    pub blame: Blame,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Blame {
    Success,
    Failure {
        node: NodeId,
        rank: Option<usize>,
        status: u8,
    },
    Hang {
        suspect: Option<(NodeId, Option<usize>)>,
    },
    Stopped {
        node: NodeId,
        signal: Signal,
    },
    TimeLimit,
    FullMemory {
        node: NodeId,
    },
    Lost {
        node: NodeId,
    },
    /// A worker couldn't start, a node never came, or the nodes disagree.
    Error,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ending {
    pub status: u8,
    pub restarts: u32,
    /// `None` if a stop came before any attempt.
    pub verdict: Option<Verdict>,
    pub stop_signal: Option<Signal>,
    pub is_paused: bool,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Traffic {
    pub messages: usize,
    pub bytes: usize,
}

impl History {
    pub fn members<'a>(&'a self, attempt: &'a Attempt) -> impl Iterator<Item = &'a Launch> {
        attempt.members.iter().map(|id| &self.launches[*id])
    }

    pub fn attempts_of(&self, launch: LaunchId) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(move |attempt| attempt.members.contains(&launch))
    }

    pub fn attempt_of(&self, launch: LaunchId, number: u32) -> Option<&Attempt> {
        self.attempts_of(launch).rfind(|attempt| attempt.number == number)
    }

    pub fn run_of(&self, attempt: &Attempt) -> u32 {
        self.launches[attempt.hub].run
    }

    pub fn launches_of(&self, run: u32) -> impl Iterator<Item = &Launch> {
        self.launches.iter().filter(move |launch| launch.run == run)
    }
}

impl Launch {
    pub fn node(&self) -> Option<NodeId> {
        Some((self.role, self.index?))
    }

    pub fn is_gone_by(&self, time: Time) -> bool {
        self.gone.is_some_and(|gone| gone <= time)
    }

    pub fn has_vanished(&self) -> bool {
        self.gone.is_some() && self.ending.is_none()
    }

    pub fn has_outage_in(&self, span: &Range<Time>) -> bool {
        self.outages.iter().any(|outage| outage.start <= span.end && span.start <= outage.end)
    }

    /// Whether its outages cover the whole span.
    pub fn was_out_of_reach(&self, span: Range<Time>) -> bool {
        let mut covered = span.start;
        for outage in &self.outages {
            if outage.contains(&covered) {
                covered = outage.end;
            }
        }
        covered > span.start && covered >= span.end
    }

    pub fn has_pause_in(&self, span: &Range<Time>) -> bool {
        self.pauses.iter().any(|pause| pause.start <= span.end && span.start <= pause.end)
    }

    pub fn is_paused_at(&self, time: Time) -> bool {
        self.gone.is_none() && self.pauses.iter().any(|pause| pause.contains(&time))
    }

    /// Whether a person at its terminal has ended it.
    pub fn has_person(&self) -> bool {
        self.stops.iter().any(|stop| stop.sender == Sender::Person)
    }

    /// The requests that trainit must obey.
    pub fn binding_stops(&self) -> impl Iterator<Item = &StopRequest> {
        self.stops.iter().filter(|stop| stop.sender != Sender::Stray)
    }

    /// Every verdict that it acted on, and when.
    pub fn verdicts(&self) -> impl Iterator<Item = (Time, &Verdict)> {
        self.facts.iter().filter_map(|(time, fact)| match fact {
            Fact::Restarting(verdict) => Some((*time, verdict)),
            Fact::Exited(ending) => Some((*time, ending.verdict.as_ref()?)),
            _ => None,
        })
    }

    pub fn has_restarted_after(&self, attempt: u32) -> bool {
        self.when(|fact| matches!(fact, Fact::Restarting(it) if it.attempt == attempt)).is_some()
    }

    pub fn when(&self, is_meant: impl Fn(&Fact) -> bool) -> Option<Time> {
        self.facts.iter().find(|(_, fact)| is_meant(fact)).map(|(time, _)| *time)
    }

    pub fn log(&self) -> impl Iterator<Item = &str> {
        self.facts.iter().filter_map(|(_, fact)| match fact {
            Fact::Logged(line) => Some(line.as_str()),
            _ => None,
        })
    }
}

impl Worker {
    /// Whether trainit signalled it while its main program still took part.
    pub fn was_interrupted(&self) -> bool {
        self.told.is_some_and(|told| self.left.is_none_or(|left| told <= left.time))
    }

    pub fn has_succeeded(&self) -> bool {
        self.end.is_some_and(|end| end.is_success())
    }
}

impl Attempt {
    pub fn workers_on(&self, launch: LaunchId) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(move |worker| worker.launch == launch)
    }

    pub fn worker(&self, launch: LaunchId, place: usize) -> Option<&Worker> {
        self.workers_on(launch).find(|worker| worker.place == place)
    }
}

/// The trace: one line for each fact, in the order of time.
impl Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lines = Vec::new();
        for launch in &self.launches {
            let Launch { id, machine, run, role, .. } = launch;
            let booted =
                format!("launch {id}: boots on machine {machine}, a {role:?} of run {run}");
            lines.push((launch.booted, booted));
            for (time, fact) in &launch.facts {
                lines.push((*time, format!("launch {id}: {fact:?}")));
            }
        }
        for attempt in &self.attempts {
            let name = format!("attempt {} of launch {}", attempt.number, attempt.hub);
            if let Some(time) = attempt.signs_of_life.last() {
                let count = attempt.signs_of_life.len();
                lines.push((*time, format!("{name}: the last of {count} signs of life")));
            }
            if let Some(time) = attempt.stalled {
                lines.push((time, format!("{name}: stalls")));
            }
        }
        lines.sort_by_key(|(time, _)| *time);
        for (time, line) in lines {
            writeln!(f, "{:9.4} {line}", time.as_secs_f64())?;
        }
        Ok(())
    }
}
