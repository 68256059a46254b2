//! What is said and shown while the workers run, and what outlives them.

use std::time::{Duration, Instant};

use super::{Bench, USR1, assert_lines, pid, process, ranks, seconds, with_restarts};
use crate::base::process::{Exit, Pid};
use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::table::{Process, State};
use crate::supervisor::{
    Alert, Effect, Event, Leftovers, Milestone, Policy, Recipient, Surroundings, TimedPause,
    WorkerState,
};
use crate::training::memory::{Grower, MemorySample};
use crate::training::sample::RankSample;
use crate::training::saves::{Save, SaveSample, SaveStage};
use crate::training::straggler::{NodeWaits, RankWaits};

fn watched() -> Policy {
    Policy { checks_training: true, ..Policy::default() }
}

fn at_step(steps: u64) -> Vec<RankSample> {
    vec![RankSample { steps, is_observed: true, ..RankSample::unobserved(0, pid(0)) }]
}

fn milestones(bench: &mut Bench) -> Vec<Milestone> {
    let milestone = |effect| match effect {
        Effect::Milestone(it) | Effect::Alert(Alert::Milestone(it)) => Some(it),
        _ => None,
    };
    bench.take().into_iter().filter_map(milestone).collect()
}

#[test]
fn a_job_that_simply_runs_never_wakes_trainit() {
    assert_eq!(Bench::new(Policy::default(), 2).supervisor.poll_timeout(), None);
}

#[test]
fn ranks_that_outlast_the_first_are_named_ever_more_rarely() {
    let mut bench = Bench::new(Policy::default(), 3);
    bench.wait(seconds(100));
    bench.exit(1, Exit::Code(0));
    bench.wait(seconds(359));
    let expected = [
        "still waiting for rank 0, rank 2, 10s after rank 1 finished",
        "still waiting for rank 0, rank 2, 1m00s after rank 1 finished",
    ];
    assert_lines(&bench.lines(), &expected);
}

#[test]
fn a_helper_has_ten_seconds_after_the_last_worker() {
    let mut specs = ranks(3);
    specs[0].is_helper = true;
    let mut bench = Bench::on(Surroundings::default(), Policy::default(), specs);
    bench.exit(1, Exit::Code(0));
    bench.wait(seconds(30));
    bench.exit(2, Exit::Code(0));
    bench.wait(seconds(9));
    assert_lines(&bench.lines(), &[]);
    bench.wait(seconds(1));
    assert_eq!(bench.signals(), [(Recipient::Process(pid(0)), Signal::TERM)]);
    bench.exit(0, Exit::Killed(Signal::TERM));
    assert_eq!(bench.status(), Some(0));
    assert_eq!(bench.supervisor.outcome().subject().unwrap().rank, Some(1));
}

#[test]
fn an_ssh_that_failed_unnoticed_ends_a_young_launcher() {
    let ssh = |status, leads_session| Process {
        parent: Some(pid(0)),
        state: State::Ended(Exit::Code(status)),
        leads_session,
        ..process(Pid::from_raw(7))
    };
    let cases = [
        (5, ssh(255, true), "stopping"),
        (5, ssh(0, true), "running"),
        (5, ssh(255, false), "running"),
        (601, ssh(255, true), "running"),
    ];
    for (age, ssh, phase) in cases {
        let mut bench = Bench::new(Policy { watches_launcher: true, ..Policy::default() }, 1);
        bench.wait(seconds(age));
        bench.processes.push(ssh);
        bench.wait(seconds(1));
        assert_eq!(bench.supervisor.phase_name(), phase);
    }
}

#[test]
fn a_missing_handler_is_named_once_the_job_trains() {
    let mut policy = watched();
    policy.saves.pause = Some(TimedPause { due: Instant::now() + seconds(100), lead: seconds(5) });
    policy.stops.pause_signals.push(USR1);
    let warning = "rank 1 has no handler for SIGTERM, so the stop before the time limit";
    for (ranks, quiet_for) in [(at_step(1), 0), (Vec::new(), 49)] {
        let mut bench = Bench::new(policy.clone(), 2);
        bench.processes[0].caught = SignalSet::of(&[Signal::TERM, USR1]);
        bench.processes[1].caught = SignalSet::of(&[USR1]);
        bench.ranks = ranks;
        bench.wait(seconds(quiet_for));
        assert_lines(&bench.lines(), &[]);
        bench.wait(seconds(2));
        assert_lines(&bench.lines(), &[warning]);
        bench.wait(seconds(30));
        assert_lines(&bench.lines(), &[]);
    }
}

#[test]
fn a_save_takes_at_most_half_the_time_that_is_left_for_the_pause() {
    let mut policy = watched();
    policy.saves.pause = Some(TimedPause { due: Instant::now(), lead: seconds(60) });
    let request = crate::supervisor::StopRequest::TIME_LIMIT;
    assert_eq!(policy.save_patience_before(request), seconds(30));
    policy.stops.grace = Some(seconds(20));
    assert_eq!(policy.save_patience_before(request), seconds(20));
}

#[test]
fn memory_near_the_limit_is_one_warning_that_names_the_grower() {
    let mut bench = Bench::new(watched(), 1);
    let grower = Grower {
        pid: Pid::from_raw(7),
        name: "pt_data_worker".to_owned(),
        worker: pid(0),
        bytes: 5 << 20,
        grown_bytes: 4 << 20,
    };
    let using = |used: u64| MemorySample { used: used << 20, limit: 100 << 20, grower: None };
    bench.memory = Some(using(89));
    bench.wait(seconds(5));
    assert_lines(&bench.lines(), &[]);
    assert_eq!(bench.supervisor.memory(), Some(&using(89)));
    bench.memory = Some(MemorySample { grower: Some(grower), ..using(90) });
    bench.wait(seconds(5));
    let [line] = &bench.lines()[..] else { panic!("not one warning") };
    assert!(line.contains("(process 7 of rank 0)") && line.contains("--restart-at-memory saves"));
}

#[test]
fn steps_and_saves_are_milestones() {
    let mut bench = Bench::new(watched(), 1);
    assert_eq!(milestones(&mut bench), [Milestone::Start { attempt: 0 }]);
    for step in 1..3 {
        bench.ranks = at_step(step);
        bench.ranks[0].first_step = Some(bench.began);
        bench.wait(seconds(1));
    }
    assert_eq!(milestones(&mut bench), [Milestone::FirstStep { ago: seconds(1) }]);
    bench.wait(seconds(3));
    let progress = bench.supervisor.progress();
    assert_eq!((progress.steps, progress.still_for), (Some(2), seconds(3)));

    let look = |bench: &mut Bench, path: Option<&str>, new_whole_count| {
        let under_way = path.map(|it| Save { stage: SaveStage::Growing, path: Some(it.into()) });
        let newest_whole = (new_whole_count > 0).then(|| "step-1".to_owned());
        let newest_whole_age = seconds(1);
        let sample = SaveSample { under_way, newest_whole, newest_whole_age, new_whole_count };
        bench.send(Event::Saves { sample, is_close_look: false });
        bench.wait(seconds(2));
    };
    let saved = |path: &str, ago, took| Milestone::Save {
        ago: seconds(ago),
        took: seconds(took),
        path: Some(path.to_owned()),
    };
    look(&mut bench, Some("model.pt"), 0);
    look(&mut bench, None, 0);
    assert_eq!(milestones(&mut bench), [saved("model.pt", 0, 2)]);
    look(&mut bench, Some("step-1/model.pt"), 0);
    look(&mut bench, None, 1);
    // Where checkpoints are known, another file that is written is no save.
    look(&mut bench, Some("predictions.bin"), 1);
    look(&mut bench, None, 1);
    assert_eq!(milestones(&mut bench), [saved("step-1", 1, 1)]);
}

#[test]
fn a_straggler_is_named_once_an_hour() {
    let waiting = |rank, backlog| RankWaits {
        rank,
        backlog,
        variance: 0.0,
        waiting_share: backlog,
        seconds_per_step: 1.0,
        seconds_per_collective: 1.0,
    };
    let mut bench = Bench::new(watched(), 2);
    bench.take();
    bench.waits = NodeWaits::of(vec![waiting(0, 0.5), waiting(1, 0.0)]);
    bench.wait(seconds(3600));
    assert_eq!(milestones(&mut bench), [Milestone::Straggler { rank: 1, seconds: 0.5 }]);
    assert_eq!(bench.supervisor.waits(), bench.waits);
    bench.wait(seconds(1));
    assert_eq!(milestones(&mut bench).len(), 1);
    bench.waits = NodeWaits::of(vec![waiting(0, 0.0), waiting(1, 0.5)]);
    bench.wait(seconds(1));
    assert_eq!(milestones(&mut bench), [Milestone::Straggler { rank: 0, seconds: 0.5 }]);
}

#[test]
fn each_worker_shows_its_state_and_the_age_of_its_progress() {
    let mut bench = Bench::new(with_restarts(), 2);
    bench.wait(seconds(2));
    bench.send(Event::Progress(1));
    bench.ranks = at_step(7);
    bench.wait(seconds(5));
    // Steps are the better witness.
    bench.send(Event::Progress(0));
    bench.exit(1, Exit::Code(0));
    let views: Vec<_> = bench.supervisor.workers(bench.now).collect();
    assert_eq!(views[0].outline(), (Some(100), WorkerState::Running, None));
    assert_eq!(views[1].outline(), (Some(101), WorkerState::Exited, Some(0)));
    assert_eq!((views[0].steps, views[0].progress_age), (Some(7), Some(seconds(4))));
    assert_eq!(views[1].aged(seconds(1)).progress_age, Some(seconds(6)));
    assert_eq!((bench.supervisor.rank_of(1), bench.supervisor.attempt_number()), (Some(1), 0));

    bench.exit(0, Exit::Code(1));
    bench.wait(Duration::ZERO);
    assert_eq!(bench.supervisor.attempt_number(), 1);
}

#[test]
fn leftovers_are_stopped_awaited_or_left() {
    let upload = Pid::from_raw(7);
    let cases = [
        (true, None, "stopping"),
        (false, None, "done"),
        (false, Some(Leftovers::Stop), "stopping"),
        (true, Some(Leftovers::Leave), "done"),
        (true, Some(Leftovers::Wait), "running"),
    ];
    for (is_pid_1, leftovers, phase) in cases {
        let mut policy = Policy::default();
        policy.stops.leftovers = leftovers;
        let surroundings = Surroundings { is_pid_1, ..Surroundings::default() };
        let mut bench = Bench::on(surroundings, policy, ranks(1));
        bench.processes.push(process(upload));
        bench.exit(0, Exit::Code(0));
        assert_eq!(bench.supervisor.phase_name(), phase);
        bench.wait(seconds(3));
        assert_eq!(bench.signals().len(), usize::from(phase == "stopping"));
        bench.end_process(upload, Exit::Code(0));
        assert_eq!(bench.status(), Some(0));
    }
}

#[test]
fn a_stop_while_leftovers_are_awaited_is_no_success() {
    let mut policy = with_restarts();
    policy.stops.leftovers = Some(Leftovers::Wait);
    let mut bench = Bench::new(policy, 1);
    bench.processes.push(process(Pid::from_raw(7)));
    bench.exit(0, Exit::Code(0));
    bench.signal(Signal::TERM);
    bench.end_process(Pid::from_raw(7), Exit::Code(0));
    assert_eq!(bench.status(), Some(143));
}

#[test]
fn an_unwatched_job_looks_for_a_siblings_save_before_it_stops_the_sibling() {
    let mut bench = Bench::new(Policy { spares_siblings_save: true, ..Policy::default() }, 2);
    bench.take();
    bench.exit(0, Exit::Code(1));
    bench.wait(seconds(1));
    let mut effects = bench.take();
    effects.retain(|effect| matches!(effect, Effect::LookForSaves | Effect::Signal(..)));
    assert!(matches!(effects[..], [Effect::LookForSaves, Effect::Signal(..), ..]), "{effects:?}");
}
