//! Which worker's end counts, by its status and its last words.

use super::{Bench, seconds};
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::supervisor::verdict::{Cause, WorkerEnd};
use crate::supervisor::{Effect, Policy};
use crate::training::evidence::{Exception, ScriptEnd, WorkerOutput};

const SEGV: Exit = Exit::Killed(Signal(nix::libc::SIGSEGV));
const TERM: Exit = Exit::Killed(Signal::TERM);
const KILL: Exit = Exit::Killed(Signal::KILL);

pub fn raised(message: &str) -> WorkerOutput {
    let exception = Exception { message: message.to_owned(), traceback: None };
    WorkerOutput { script_end: Some(ScriptEnd::Raised(exception)), ..WorkerOutput::default() }
}

fn exited(status: u8) -> WorkerOutput {
    let script_end = Some(ScriptEnd::Exited { status: Some(status) });
    WorkerOutput { script_end, ..WorkerOutput::default() }
}

fn culprit(bench: &Bench) -> WorkerEnd {
    let Cause::Failure(worker) = bench.cause() else { panic!("{:?}", bench.cause()) };
    *worker
}

#[test]
fn a_rank_that_ends_during_the_stop_is_blamed_only_for_a_fault_of_its_own() {
    let silent = WorkerOutput::default;
    let cases = [
        (silent(), TERM, (0, 1)),
        (silent(), Exit::Code(1), (0, 1)),
        (silent(), Exit::Code(143), (0, 1)),
        (exited(0), TERM, (0, 1)),
        (silent(), Exit::Code(7), (1, 7)),
        (silent(), SEGV, (1, 139)),
        (silent(), KILL, (1, 137)),
        (exited(42), TERM, (1, 42)),
        (raised("ValueError: bad batch"), TERM, (1, 1)),
        (raised("ValueError: bad batch"), Exit::Code(1), (1, 1)),
    ];
    for (output, exit, (rank, status)) in cases {
        let mut bench = Bench::new(Policy::default(), 2);
        bench.outputs = vec![raised("RuntimeError: Connection closed by peer"), output];
        bench.exit(0, Exit::Code(1));
        bench.wait(seconds(4));
        assert_eq!(bench.signals(), []);
        bench.wait(seconds(2));
        bench.exit(1, exit);
        assert_eq!((culprit(&bench).rank, bench.status()), (Some(rank), Some(status)), "{exit:?}");
        assert!(bench.has(&Effect::Reveal { rank }));
    }
}

#[test]
fn trainits_own_sigkill_blames_nobody() {
    let mut bench = Bench::new(Policy::default(), 2);
    bench.outputs[0] = raised("RuntimeError: Connection closed by peer");
    bench.exit(0, Exit::Code(1));
    bench.wait(seconds(36));
    bench.exit(1, KILL);
    assert_eq!(culprit(&bench).rank, Some(0));
}

#[test]
fn a_failure_is_told_with_its_own_times() {
    let mut bench = Bench::new(Policy::default(), 3);
    bench.outputs[1] = raised("ValueError: bad batch");
    bench.wait(seconds(20));
    bench.exit(1, Exit::Code(1));
    bench.wait(seconds(3));
    bench.exit(0, TERM);
    bench.exit(2, TERM);
    let worker = culprit(&bench);
    assert_eq!((worker.ran_for, worker.time), (seconds(20), seconds(1020)));
    assert_eq!(worker.error_line.as_deref(), Some("ValueError: bad batch"));
    let outcome = bench.supervisor.outcome();
    let summary = &outcome.stop_summary;
    assert_eq!((summary.others_stopped, summary.outlived_by), (2, seconds(3)));
    assert!(outcome.has_started && outcome.has_several_workers && !outcome.is_stop());
    assert!(bench.has(&Effect::Collect { has_failed: true }));
}

#[test]
fn a_status_that_counts_as_success_stops_no_other_worker() {
    let mut policy = Policy::default();
    policy.stops.success_statuses.push(3);
    let mut bench = Bench::new(policy, 2);
    bench.exit(0, Exit::Code(3));
    assert_eq!(bench.signals(), []);
    bench.exit(1, Exit::Code(0));
    assert_eq!(bench.status(), Some(0));
}
