//! The rules of a stop, played on tables of real processes.
//!
//! `tests/process_tables/record.py` has each entrypoint, and records its table.

use std::fs;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::stop::{Action, Leader, Stop};
use crate::process_tree::table::{
    Kind, Process, ProcessSnapshot, ProcessTable, Program, State, Stdin,
};
use crate::process_tree::{Recipient, Target, programs, readers, routing, script};

const NOBODY: [&str; 0] = [];
const TRAINER: &str = "python train.py";
const LOADER: &str = "python train.py #2";

/// A line of a recorded table.
#[derive(Deserialize)]
struct Row {
    pid: i32,
    parent: Option<i32>,
    group: i32,
    session: i32,
    executable: String,
    argv: Vec<String>,
    caught: String,
    blocked: String,
    ignored: String,
    stdin: String,
    is_stdin_read_only: bool,
    outputs: Vec<String>,
    is_worker: bool,
}

impl Row {
    fn process(&self) -> Process {
        let mask = |hex| SignalSet(u64::from_str_radix(hex, 16).unwrap());
        let mut program = Program {
            name: programs::name(&self.argv),
            kind: programs::kind(&self.executable, &self.argv),
            sleeps_for: programs::sleep_time(&self.argv),
            ..Program::default()
        };
        if program.kind == Kind::Shell {
            program.script = script::inline(&self.argv).map(|text| script::skim(text, &self.argv));
        }
        let stdin = match self.stdin.as_str() {
            pipe if pipe.starts_with("pipe:") => Stdin::Pipe(pipe.to_owned()),
            "/dev/null" if self.is_stdin_read_only => Stdin::Null,
            _ => Stdin::Other,
        };
        Process {
            pid: Pid::from_raw(self.pid),
            started: 0,
            age: Duration::from_secs(60),
            parent: self.parent.map(Pid::from_raw),
            group: Pid::from_raw(self.group),
            leads_session: self.session == self.pid,
            has_terminal: false,
            state: State::Running,
            caught: mask(&self.caught),
            blocked: mask(&self.blocked),
            ignored: mask(&self.ignored),
            program,
            stdin,
            outputs: self.outputs.iter().filter(|name| *name != "/dev/null").cloned().collect(),
        }
    }
}

/// A recorded entrypoint under a stop. Nothing ends until the test says so.
struct Entrypoint {
    processes: Vec<Process>,
    /// Each process goes by its program's name. A second of that name has ` #2` after it.
    labels: Vec<(Pid, String)>,
    workers: Vec<Pid>,
    stop: Stop,
    now: Instant,
}

impl Entrypoint {
    fn recorded(name: &str) -> Self {
        let path = format!("{}/tests/process_tables/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let mut entrypoint = Self {
            processes: Vec::new(),
            labels: Vec::new(),
            workers: Vec::new(),
            stop: Stop::new(Some(Signal::TERM), true, Target::Programs),
            now: Instant::now(),
        };
        for line in fs::read_to_string(path).unwrap().lines() {
            let row: Row = serde_json::from_str(line).unwrap();
            if row.is_worker {
                entrypoint.workers.push(Pid::from_raw(row.pid));
            }
            entrypoint.add(row.process());
        }
        entrypoint
    }

    fn add(&mut self, process: Process) {
        let name = &process.program.name;
        let label = match self.processes.iter().filter(|other| other.program.name == *name).count()
        {
            0 => name.clone(),
            earlier => format!("{name} #{}", earlier + 1),
        };
        self.labels.push((process.pid, label));
        self.processes.push(process);
    }

    fn label(&self, pid: Pid) -> &str {
        &self.labels.iter().find(|(own, _)| *own == pid).unwrap().1
    }

    fn process(&mut self, label: &str) -> &mut Process {
        let (pid, _) = self.labels.iter().find(|(_, own)| own == label).expect(label);
        self.processes.iter_mut().find(|process| process.pid == *pid).expect(label)
    }

    fn table(&self) -> ProcessTable {
        self.processes.iter().cloned().collect()
    }

    /// Ends a process, whose children become trainit's.
    fn end(&mut self, label: &str, exit: Exit) {
        let pid = self.process(label).pid;
        self.processes.retain(|process| process.pid != pid);
        for child in self.processes.iter_mut().filter(|child| child.parent == Some(pid)) {
            child.parent = None;
        }
        self.stop.note_exit(pid, exit);
    }

    /// Ends these processes, and takes the next step.
    fn step_without(&mut self, labels: &[&str]) -> Vec<String> {
        for label in labels {
            self.end(label, Exit::Code(0));
        }
        self.step()
    }

    fn step_after(&mut self, seconds: u64) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        self.step()
    }

    /// The signals of one step, in order, each as `TERM label`.
    fn step(&mut self) -> Vec<String> {
        let table = Rc::new(self.table());
        let as_leader =
            |&pid| Leader { pid, is_running: table.get(pid).is_some(), is_suspended: false };
        let leaders: Vec<_> = self.workers.iter().map(as_leader).collect();
        let mut signals = Vec::new();
        for action in self.stop.step(self.now, &ProcessSnapshot::Table(table), &leaders) {
            let Action::Signal(recipient, signal) = action else { continue };
            let label = match recipient {
                Recipient::Process(pid) => self.label(pid).to_owned(),
                Recipient::WorkerAndGroup(pid) | Recipient::Group(pid) => {
                    format!("the group of {}", self.label(pid))
                }
            };
            signals.push(format!("{} {label}", signal.to_string().trim_start_matches("SIG")));
        }
        signals
    }

    /// The programs whose ends the report would give in place of the worker's.
    fn reported(&self) -> Vec<&str> {
        self.stop.inner.keys().map(|pid| self.label(*pid)).collect()
    }
}

#[test]
fn a_trainer_gets_each_stop_once_and_its_loader_only_when_it_has_ended() {
    let mut job = Entrypoint::recorded("direct");
    assert_eq!(job.step(), ["TERM python train.py"]);
    assert_eq!(job.step_after(60), NOBODY);
    job.stop.repeat(Signal::TERM);
    assert_eq!(job.step(), ["TERM python train.py"]);
    assert_eq!(job.step_without(&[TRAINER]), ["TERM python train.py #2"]);
    assert_eq!(job.reported(), NOBODY);
}

#[test]
fn a_script_is_signalled_before_its_command_so_that_it_starts_no_other() {
    let mut job = Entrypoint::recorded("script");
    assert_eq!(job.step(), ["TERM dash", "TERM python train.py"]);
    assert_eq!(job.step_without(&["dash"]), NOBODY);
    assert_eq!(job.reported(), [TRAINER]);
}

#[test]
fn a_shell_without_a_trap_gets_term_in_place_of_int() {
    let mut job = Entrypoint::recorded("script");
    job.stop = Stop::new(Some(Signal::INT), true, Target::Programs);
    assert_eq!(job.step(), ["TERM dash", "INT python train.py"]);
}

#[test]
fn a_stop_by_usr1_ends_a_script_and_still_reaches_the_trainer_as_usr1() {
    let by_usr1 = || Stop::new(Signal::parse("USR1"), true, Target::Programs);
    let mut job = Entrypoint::recorded("script");
    job.stop = by_usr1();
    assert_eq!(job.step(), ["USR1 python train.py"]);
    job.stop = by_usr1().ending_scripts();
    assert_eq!(job.step(), ["TERM dash", "USR1 python train.py"]);
    assert_eq!(job.stop.substituted, job.workers);

    for name in ["trap", "forwarding-trap", "exit-trap"] {
        let mut job = Entrypoint::recorded(name);
        job.stop = by_usr1().ending_scripts();
        assert_eq!(job.step(), ["STOP bash", "USR1 python train.py"], "{name}");
        assert_eq!(job.step_without(&[TRAINER, LOADER]), ["TERM bash", "CONT bash"], "{name}");
    }
}

#[test]
fn only_a_trainers_handler_or_a_trap_counts_as_the_workers() {
    let cases = [
        ("direct", "USR1", true),
        ("wrappers", "USR1", true),
        ("exit-trap", "USR2", false),
        ("copy-under-trap", "TERM", true),
        ("two-ranks", "TERM", false),
    ];
    for (name, signal, has_one) in cases {
        let job = Entrypoint::recorded(name);
        let signal = Signal::parse(signal).unwrap();
        assert_eq!(routing::has_handler(&job.table(), job.workers[0], signal), has_one, "{name}");
    }
}

#[test]
fn the_other_targets_leave_the_rules_out() {
    for (target, signal) in
        [(Target::Child, "TERM dash"), (Target::Group, "TERM the group of dash")]
    {
        let mut job = Entrypoint::recorded("script");
        job.stop = Stop::new(Some(Signal::TERM), true, target);
        assert_eq!(job.step(), [signal]);
        assert_eq!(job.step_after(60), NOBODY);
    }
}

#[test]
fn tee_outlives_its_last_writer_by_a_second() {
    let mut job = Entrypoint::recorded("pipeline");
    assert_eq!(job.step(), ["TERM bash", "TERM python train.py"]);
    assert_eq!(job.step_without(&["bash"]), NOBODY);
    assert_eq!(job.step_after(60), NOBODY);
    assert_eq!(job.step_without(&[TRAINER]), ["TERM python train.py #2"]);
    assert_eq!(job.step_without(&[LOADER]), NOBODY);
    assert_eq!(job.step_after(1), ["TERM tee"]);
}

#[test]
fn a_trap_and_its_foreground_command_get_the_stop_and_the_clean_up_does_not() {
    let mut job = Entrypoint::recorded("trap");
    assert_eq!(job.step(), ["TERM bash", "TERM python train.py"]);
    let mut upload = job.process(TRAINER).clone();
    upload.pid = Pid::from_raw(i32::MAX);
    upload.program.name = "python upload.py".to_owned();
    assert_eq!(job.step_without(&[TRAINER, LOADER]), NOBODY);
    job.add(upload);
    assert_eq!(job.step_after(60), NOBODY);
    job.stop.repeat(Signal::TERM);
    assert_eq!(job.step(), ["TERM bash"]);
}

#[test]
fn a_trap_is_left_to_pass_the_stop_to_its_background_job() {
    let mut job = Entrypoint::recorded("forwarding-trap");
    assert_eq!(job.step(), ["TERM bash"]);
    assert_eq!(job.step_after(60), NOBODY);
    assert_eq!(job.step_without(&["bash"]), ["TERM python train.py"]);
}

#[test]
fn a_shell_with_an_exit_trap_is_held_until_the_trainer_has_saved() {
    let mut job = Entrypoint::recorded("exit-trap");
    assert_eq!(job.step(), ["STOP bash", "TERM python train.py"]);
    job.process("bash").state = State::Suspended;
    assert_eq!(job.step_after(60), NOBODY);
    assert_eq!(job.step_without(&[TRAINER, LOADER]), ["TERM bash", "CONT bash"]);
}

#[test]
fn a_copy_under_a_trap_is_left_to_finish() {
    let mut job = Entrypoint::recorded("copy-under-trap");
    assert_eq!(job.step(), ["TERM bash"]);
    assert_eq!(job.step_after(60), NOBODY);
}

#[test]
fn a_background_job_without_a_handler_waits_for_those_with_one() {
    let mut job = Entrypoint::recorded("background-jobs");
    assert_eq!(job.step(), ["TERM bash", "TERM python train.py", "TERM python board.py"]);
    assert_eq!(job.step_without(&["bash", "python board.py"]), NOBODY);
    assert_eq!(job.step_without(&[TRAINER, LOADER]), ["TERM python server.py"]);
}

#[test]
fn wrappers_get_no_signal() {
    let mut job = Entrypoint::recorded("wrappers");
    assert_eq!(job.step(), ["TERM python train.py"]);
    assert_eq!(job.step_after(60), NOBODY);
    assert_eq!(job.reported(), [TRAINER]);
}

#[test]
fn a_daemon_goes_after_the_workers() {
    let mut job = Entrypoint::recorded("daemon");
    assert_eq!(job.step(), ["TERM python train.py"]);
    assert_eq!(job.step_without(&[TRAINER, LOADER]), ["TERM python board.py"]);
}

#[test]
fn neither_a_loader_nor_a_background_job_passes_for_a_trainer_without_a_handler() {
    let mut job = Entrypoint::recorded("no-handler");
    assert_eq!(job.step(), ["TERM bash", "TERM python plain.py", "TERM python board.py"]);
    assert_eq!(job.step_without(&["bash", "python plain.py"]), ["TERM python plain.py #2"]);
    assert_eq!(job.reported(), ["python board.py", "python plain.py"]);

    let mut job = Entrypoint::recorded("two-ranks");
    assert_eq!(job.step(), ["TERM python plain.py", "TERM python plain.py #2"]);
    assert_eq!(job.step_without(&["python plain.py"]), ["TERM python plain.py #3"]);
    assert_eq!(job.reported(), NOBODY);
}

#[test]
fn a_dead_ranks_loader_goes_at_once_and_its_daemons_last() {
    let mut job = Entrypoint::recorded("two-ranks");
    job.end("python plain.py", Exit::Killed(Signal::KILL));
    assert_eq!(job.step(), ["TERM python plain.py #2", "TERM python plain.py #3"]);
    assert_eq!(job.step_without(&["python plain.py #3"]), NOBODY);
    let rank_1 = ["python plain.py #2", "python plain.py #4"];
    assert_eq!(job.step_without(&rank_1), ["TERM python board.py"]);
    assert_eq!(job.step_without(&["python board.py"]), ["TERM python server.py"]);
}

#[test]
fn a_dead_ranks_loader_goes_at_once_though_it_looks_like_a_background_job() {
    let mut job = Entrypoint::recorded("ranks-in-background");
    job.end(TRAINER, Exit::Killed(Signal::KILL));
    job.end("bash", Exit::Code(137));
    assert_eq!(job.step(), ["TERM bash #2", "TERM python train.py #2", "TERM python train.py #3"]);
}

#[test]
fn a_dead_ranks_mount_goes_last_of_all() {
    let mut job = Entrypoint::recorded("two-ranks");
    job.process("python plain.py #3").program.serves_files = true;
    job.end("python plain.py", Exit::Killed(Signal::KILL));
    assert_eq!(job.step(), ["TERM python plain.py #2"]);
    let all_but_one = ["python plain.py #2", "python plain.py #4", "python server.py"];
    assert_eq!(job.step_without(&all_but_one), ["TERM python board.py"]);
    assert_eq!(job.step_without(&["python board.py"]), ["TERM python plain.py #3"]);
}

#[test]
fn usr1_goes_only_to_the_topmost_handler() {
    for name in ["direct", "script", "pipeline", "exit-trap", "background-jobs", "wrappers"] {
        let job = Entrypoint::recorded(name);
        let usr1 = Signal::parse("USR1").unwrap();
        let recipients = routing::recipients(&job.table(), &job.workers, usr1);
        let labels: Vec<_> = recipients.iter().map(|pid| job.label(*pid)).collect();
        assert_eq!(labels, [TRAINER], "{name}");
    }
}

#[test]
fn the_readers_of_trainits_output_are_found_down_a_pipeline() {
    let mut job = Entrypoint::recorded("logged");
    // The `sleep` stands where trainit would.
    let outputs = job.process("sleep").outputs.clone();
    job.end("sleep", Exit::Code(0));
    let labels = |job: &Entrypoint, workers: &[Pid]| -> Vec<String> {
        let found = readers::of_output(&job.table(), &outputs, workers);
        found.iter().map(|(pid, _)| job.label(*pid).to_owned()).collect()
    };
    assert_eq!(labels(&job, &[]), ["bash"]);
    job.end("bash", Exit::Code(0));
    assert_eq!(labels(&job, &[]), ["cat", "tee"]);
    assert_eq!(labels(&job, &job.workers), NOBODY);
}
