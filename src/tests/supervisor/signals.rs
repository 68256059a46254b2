//! Signals that are no plain stop, and job control.

use super::{
    Bench, USR1, assert_lines, pid, process, ranks, seconds, with_hang_limit, with_restarts,
};
use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};
use crate::supervisor::{
    Complaint, Effect, Event, HangLimit, Policy, Recipient, Surroundings, Target, TerminalAction,
    WorkerState,
};

fn in_a_shell(policy: Policy, workers: usize) -> Bench {
    let mut bench = Bench::on(Surroundings::default(), policy, ranks(workers));
    bench.take();
    bench
}

fn suspended(place: usize, signal: Signal, has_terminal: bool) -> Event {
    Event::Suspended { pid: pid(place), signal, has_terminal }
}

fn group(place: usize) -> Recipient {
    Recipient::WorkerAndGroup(pid(place))
}

#[test]
fn a_signal_goes_to_its_target_and_is_no_stop() {
    let cases = [
        (Target::Programs, vec![Recipient::Process(pid(1))]),
        (Target::Child, vec![Recipient::Process(pid(1))]),
        (Target::Group, vec![Recipient::Group(pid(0)), group(1)]),
    ];
    for (target, recipients) in cases {
        let mut policy = Policy::default();
        policy.stops.target = target;
        let mut bench = Bench::new(policy, 2);
        bench.exit(0, Exit::Code(0));
        bench.signal(USR1);
        let expected: Vec<_> = recipients.into_iter().map(|it| (it, USR1)).collect();
        assert_eq!(bench.signals(), expected);
        assert_eq!(bench.supervisor.phase_name(), "running");
        assert!(!bench.supervisor.is_saving());
    }
}

#[test]
fn a_rewrite_changes_or_drops_a_signal() {
    let mut policy = Policy::default();
    policy.stops.rewrites = vec![(USR1, Some(Signal::HUP)), (Signal::QUIT, None)];
    let mut bench = Bench::new(policy, 1);
    bench.signal(USR1);
    bench.signal(Signal::QUIT);
    assert_eq!(bench.signals(), [(Recipient::Process(pid(0)), Signal::HUP)]);
}

#[test]
fn a_signal_with_no_worker_to_take_it_is_dropped_or_ends_the_job() {
    let mut policy = Policy::default();
    policy.saves.checkpoint_marker = Some("done".to_owned());
    let mut bench = Bench::new(policy, 1);
    bench.signal(USR1);
    assert_lines(&bench.lines(), &["SIGUSR1 came before the worker started"]);
    bench.signal(Signal::HUP);
    assert_eq!(bench.status(), Some(129));
    assert!(!bench.supervisor.outcome().has_started);
}

#[test]
fn a_chosen_signal_stops_and_an_early_warning_pauses() {
    for is_pause in [false, true] {
        let mut policy = with_restarts();
        let stops = &mut policy.stops;
        if is_pause { &mut stops.pause_signals } else { &mut stops.stop_signals }.push(USR1);
        let mut bench = Bench::new(policy, 1);
        bench.processes[0].caught = SignalSet::of(&[USR1]);
        bench.signal(USR1);
        assert_eq!(bench.signals(), [(Recipient::Process(pid(0)), USR1)]);
        assert!(bench.supervisor.is_saving());
        bench.exit(0, Exit::Code(0));
        assert_eq!(bench.status(), Some(if is_pause { 75 } else { USR1.exit_status() }));
        assert!(bench.supervisor.outcome().is_stop());
    }
}

#[test]
fn a_launchers_repeated_signal_is_one_sigterm() {
    let mut bench = Bench::new(Policy { relayed_stop: Some(USR1), ..Policy::default() }, 1);
    bench.signal(USR1);
    bench.signal(USR1);
    assert_eq!(bench.signals(), [(Recipient::Process(pid(0)), Signal::TERM)]);
    bench.exit(0, Exit::Code(0));
    assert!(bench.supervisor.outcome().was_relayed);
}

#[test]
fn a_worker_that_dies_of_the_terminals_keys_is_not_restarted() {
    for exit in [Exit::Killed(Signal::INT), Exit::Code(130), Exit::Killed(Signal::QUIT)] {
        for had_terminal in [false, true] {
            let mut bench = Bench::new(with_restarts(), 1);
            let complaint = Complaint::None;
            bench.reap(pid(0), Event::Exited { pid: pid(0), exit, had_terminal, complaint });
            assert_eq!(bench.status(), had_terminal.then_some(exit.status()));
        }
    }
}

#[test]
fn ctrl_z_suspends_the_workers_and_trainit_and_stops_the_hang_clock() {
    let mut bench = in_a_shell(with_hang_limit(HangLimit::Fixed(seconds(10))), 1);
    bench.send(Event::Signal { signal: Signal::TSTP, is_from_terminal: true });
    assert!(bench.has(&Effect::Terminal(TerminalAction::SuspendSelf(Signal::TSTP))));
    assert_eq!(bench.signals(), [(group(0), Signal::TSTP)]);
    bench.wait(seconds(60));
    bench.signal(Signal::CONT);
    assert!(bench.has(&Effect::Terminal(TerminalAction::LendAgain)));
    assert_eq!(bench.signals(), [(group(0), Signal::CONT)]);
    bench.wait(seconds(9));
    assert_eq!(bench.supervisor.phase_name(), "running");
}

#[test]
fn pid_1_ignores_ctrl_z_since_no_shell_could_resume_it() {
    let mut bench = Bench::new(Policy::default(), 1);
    bench.send(Event::Signal { signal: Signal::TSTP, is_from_terminal: true });
    assert_lines(&bench.lines(), &["Ctrl-Z is ignored"]);
    bench.send(suspended(0, Signal::TSTP, true));
    assert_eq!(bench.signals(), [(group(0), Signal::CONT)]);
}

#[test]
fn ctrl_z_at_the_worker_with_the_terminal_suspends_the_whole_job() {
    let mut bench = in_a_shell(Policy::default(), 2);
    bench.send(suspended(0, Signal::TSTP, true));
    let pass_on = Effect::Terminal(TerminalAction::PassToOwnJob(Signal::TSTP));
    assert_eq!(bench.take(), [Effect::Signal(group(1), Signal::TSTP), pass_on]);
    bench.send(suspended(1, Signal::TSTP, false));
    assert_eq!(bench.take(), [Effect::Terminal(TerminalAction::SuspendSelf(Signal::TSTP))]);

    bench.send(Event::Resumed(pid(1)));
    let states: Vec<_> = bench.supervisor.workers(bench.now).map(|it| it.state).collect();
    assert_eq!(states, [WorkerState::Suspended, WorkerState::Running]);
}

#[test]
fn a_worker_that_reads_the_terminal_is_lent_it() {
    let mut bench = in_a_shell(Policy::default(), 1);
    bench.send(suspended(0, Signal::TTIN, false));
    assert_eq!(bench.take(), [Effect::Terminal(TerminalAction::Lend(pid(0), Signal::TTIN))]);
    bench.send(Event::TerminalRefused(Signal::TTIN));
    assert_eq!(bench.take(), [Effect::Terminal(TerminalAction::SuspendSelf(Signal::TTIN))]);
}

#[test]
fn trainit_follows_a_stopped_worker_only_where_it_has_nothing_to_watch() {
    let watched = with_hang_limit(HangLimit::Fixed(seconds(10)));
    for (policy, follows) in [(Policy::default(), true), (watched, false)] {
        let mut bench = in_a_shell(policy, 1);
        bench.send(suspended(0, Signal::STOP, false));
        let follow = Effect::Terminal(TerminalAction::SuspendSelf(Signal::STOP));
        assert_eq!(bench.has(&follow), follows);
    }
}

#[test]
fn no_worker_stays_suspended_during_a_stop() {
    let mut bench = in_a_shell(Policy::default(), 1);
    bench.signal(Signal::TERM);
    bench.take();
    bench.send(suspended(0, Signal::TSTP, true));
    assert_eq!(bench.signals(), [(group(0), Signal::CONT)]);
}

#[test]
fn a_reaped_orphan_is_named_on_request() {
    let mut policy = Policy::default();
    policy.stops.warn_reaped = true;
    let mut bench = Bench::new(policy, 1);
    let orphan = Pid::from_raw(7);
    bench.processes.push(process(orphan));
    bench.end_process(orphan, Exit::Code(1));
    assert_lines(&bench.lines(), &["Reaped zombie process with pid=7"]);
    assert_eq!(bench.status(), None);
}
