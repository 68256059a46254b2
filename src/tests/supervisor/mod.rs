//! One node's supervisor, event by event, for what the simulation's world doesn't play.

mod blame;
mod diagnosis;
mod running;
mod signals;
mod starting;

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::table::{Process, ProcessSnapshot, Program, State, Stdin};
use crate::supervisor::verdict::Cause;
use crate::supervisor::{
    Alert, Collection, Complaint, Effect, Event, HangLimit, HangPolicy, Level, Policy, Recipient,
    RestartLimit, RestartPolicy, Supervisor, Surroundings, TrainingCheck, WorkerSpec,
};
use crate::training::evidence::{Evidence, WorkerOutput};
use crate::training::memory::MemorySample;
use crate::training::sample::RankSample;
use crate::training::straggler::NodeWaits;

const USR1: Signal = Signal(nix::libc::SIGUSR1);
const HOOK: Pid = Pid::from_raw(900);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A supervisor, and a driver that answers at once. No process ends unless a test says so.
struct Bench {
    began: Instant,
    now: Instant,
    supervisor: Supervisor,
    /// All but the requests to look, since the test last took them.
    effects: Vec<Effect>,
    processes: Vec<Process>,
    outputs: Vec<WorkerOutput>,
    ranks: Vec<RankSample>,
    heartbeats: Vec<usize>,
    waits: NodeWaits,
    memory: Option<MemorySample>,
}

fn pid(place: usize) -> Pid {
    Pid::from_raw(100 + place as i32)
}

fn process(pid: Pid) -> Process {
    Process {
        pid,
        started: 0,
        age: seconds(60),
        parent: None,
        group: pid,
        leads_session: false,
        has_terminal: false,
        state: State::Running,
        caught: SignalSet::NONE,
        blocked: SignalSet::NONE,
        ignored: SignalSet::NONE,
        program: Program { name: "python".to_owned(), ..Program::default() },
        stdin: Stdin::Other,
        outputs: Vec::new(),
    }
}

fn ranks(count: usize) -> Vec<WorkerSpec> {
    let spec =
        |rank| WorkerSpec { name: format!("rank {rank}"), rank: Some(rank), is_helper: false };
    (0..count).map(spec).collect()
}

fn with_restarts() -> Policy {
    let mut policy = Policy { checks_training: true, stop_is_failure: true, ..Policy::default() };
    let limit = RestartLimit::Count(1);
    policy.recovery.restarts =
        Some(RestartPolicy { limit, reset_after: None, fatal_statuses: Vec::new() });
    policy
}

fn with_hang_limit(limit: HangLimit) -> Policy {
    let mut policy = Policy { checks_training: true, ..Policy::default() };
    policy.recovery.hangs = Some(HangPolicy { limit, start_timeout: None });
    policy
}

impl Bench {
    fn new(policy: Policy, workers: usize) -> Self {
        Self::on(Surroundings { is_pid_1: true, ..Surroundings::default() }, policy, ranks(workers))
    }

    fn on(surroundings: Surroundings, policy: Policy, specs: Vec<WorkerSpec>) -> Self {
        let now = Instant::now();
        let mut bench = Self {
            began: now,
            now,
            outputs: vec![WorkerOutput::default(); specs.len()],
            supervisor: Supervisor::new(now, policy, surroundings, specs),
            effects: Vec::new(),
            processes: Vec::new(),
            ranks: Vec::new(),
            heartbeats: Vec::new(),
            waits: NodeWaits::default(),
            memory: None,
        };
        bench.answer();
        bench.wait(Duration::ZERO);
        bench
    }

    fn send(&mut self, event: Event) {
        self.supervisor.handle(self.now, event);
        self.answer();
    }

    fn answer(&mut self) {
        while let Some(effect) = self.supervisor.poll_effect() {
            let answer = self.answer_to(&effect);
            if !matches!(effect, Effect::ReadProcesses(_) | Effect::CheckTraining) {
                self.effects.push(effect);
            }
            if let Some(answer) = answer {
                self.supervisor.handle(self.now, answer);
            }
        }
    }

    fn answer_to(&mut self, effect: &Effect) -> Option<Event> {
        Some(match *effect {
            Effect::Spawn { worker, .. } => {
                self.processes.push(process(pid(worker)));
                Event::Spawned(Ok(pid(worker)))
            }
            Effect::SpawnHook(_) => Event::HookSpawned(Ok(HOOK)),
            Effect::ReadProcesses(scope) => {
                let table = Rc::new(self.processes.iter().cloned().collect());
                Event::Processes(ProcessSnapshot::Table(table), scope)
            }
            Effect::CheckTraining => Event::Checked(TrainingCheck {
                heartbeats: self.heartbeats.clone(),
                ranks: self.ranks.clone(),
                waits: self.waits.clone(),
                memory: self.memory.clone(),
            }),
            Effect::LookForSaves => {
                Event::Saves { sample: Default::default(), is_close_look: true }
            }
            Effect::Collect { .. } => Event::Collected(Collection {
                evidence: Evidence { workers: self.outputs.clone(), out_of_memory: None },
                steps: None,
                unix_time: seconds(1000) + (self.now - self.began),
            }),
            Effect::Flush => Event::Flushed,
            _ => return None,
        })
    }

    /// Lets so much time pass. A supervisor that asks again and again for a time gone by panics.
    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        let mut timeouts_at_once = 0;
        while let Some(due) = self.supervisor.poll_timeout().filter(|due| *due <= end) {
            timeouts_at_once = if due <= self.now { timeouts_at_once + 1 } else { 0 };
            assert!(timeouts_at_once < 20, "the supervisor spins");
            self.now = self.now.max(due);
            self.send(Event::Timeout);
        }
        self.now = end;
    }

    fn signal(&mut self, signal: Signal) {
        self.send(Event::Signal { signal, is_from_terminal: false });
    }

    fn exit(&mut self, place: usize, exit: Exit) {
        let complaint = Complaint::of(exit, &self.outputs[place]);
        self.reap(
            pid(place),
            Event::Exited { pid: pid(place), exit, had_terminal: false, complaint },
        );
    }

    fn end_process(&mut self, pid: Pid, exit: Exit) {
        self.reap(
            pid,
            Event::Exited { pid, exit, had_terminal: false, complaint: Complaint::None },
        );
    }

    fn reap(&mut self, pid: Pid, event: Event) {
        self.processes.retain(|process| process.pid != pid);
        self.send(event);
        self.send(Event::Reaped { has_children: !self.processes.is_empty() });
    }

    fn take(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Takes the effects, and returns the signals among them.
    fn signals(&mut self) -> Vec<(Recipient, Signal)> {
        let signal = |effect| match effect {
            Effect::Signal(recipient, signal) => Some((recipient, signal)),
            _ => None,
        };
        self.take().into_iter().filter_map(signal).collect()
    }

    /// Takes the effects, and returns the lines that a user would see by default.
    fn lines(&mut self) -> Vec<String> {
        let line = |effect| match effect {
            Effect::Log(Level::Warn | Level::Info, line) | Effect::Alert(Alert::Warning(line)) => {
                Some(line)
            }
            _ => None,
        };
        self.take().into_iter().filter_map(line).collect()
    }

    fn has(&self, effect: &Effect) -> bool {
        self.effects.contains(effect)
    }

    fn status(&self) -> Option<u8> {
        self.supervisor.is_done().then(|| self.supervisor.outcome().status)
    }

    fn cause(&self) -> Cause {
        self.supervisor.outcome().verdict.unwrap().cause
    }
}

#[track_caller]
fn assert_lines(lines: &[String], beginnings: &[&str]) {
    let are_alike = lines.len() == beginnings.len()
        && lines.iter().zip(beginnings).all(|(line, beginning)| line.starts_with(beginning));
    assert!(are_alike, "{lines:#?} don't begin with {beginnings:#?}");
}
