//! Gathers what is known of each worker's failure, and asks the set-up's rules for a cure.

use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use nix::sys::stat::{SFlag, fstat};

use super::output::Stream;
use super::spawner;
use crate::base::signal::Signal;
use crate::setup::failure::{self, Failure, JobSetup};
use crate::sys::threads;
use crate::training::evidence::WorkerOutput;

/// For all workers together. A dead mount costs the hints, and no more than this.
const TIMEOUT: Duration = Duration::from_millis(500);
const TAIL_BYTES: u64 = 64 << 10;
const TRACEBACK: &str = "Traceback (most recent call last):";

pub struct Hints {
    job: JobSetup,
    attempt_started: SystemTime,
    /// Where the job's output begins, if the workers write their stderr straight to a file.
    stderr_start: Option<u64>,
}

impl Hints {
    pub fn new(job: JobSetup, is_output_watched: bool) -> Self {
        let stderr_start = if is_output_watched { None } else { length_of_stderr() };
        Self { job, attempt_started: SystemTime::now(), stderr_start }
    }

    pub fn start_attempt(&mut self) {
        self.attempt_started = SystemTime::now();
    }

    /// Gives a hint to each of `outputs` that has none. `statuses` are those workers' own.
    pub fn add_to(&self, outputs: &mut [WorkerOutput], statuses: Vec<Option<u8>>) {
        let (job, stderr_start) = (self.job.clone(), self.stderr_start);
        // Files are stamped by a coarser clock, which lags by up to a tick.
        let started = self.attempt_started - Duration::from_millis(20);
        let find_all = move |outputs: Vec<WorkerOutput>| {
            let shared = stderr_start.and_then(read_stderr).map(first_cause);
            let find = |(own, status): (&WorkerOutput, &Option<u8>)| {
                let status = status.filter(|status| *status != 0)?;
                let was_stopped = [Signal::TERM, Signal::KILL, Signal::INT]
                    .iter()
                    .any(|signal| signal.exit_status() == status);
                let output = match &shared {
                    Some(shared) if own.exception.is_none() && !was_stopped => shared,
                    _ => own,
                };
                failure::hint(&job, &describe(output, status, started))
            };
            outputs.iter().zip(&statuses).map(find).collect::<Vec<_>>()
        };
        let found = threads::each_within(TIMEOUT, vec![outputs.to_vec()], find_all);
        for (output, hint) in outputs.iter_mut().zip(found.into_iter().flatten().flatten()) {
            if output.hint.is_none() {
                output.hint = hint;
            }
        }
    }
}

fn describe(output: &WorkerOutput, status: u8, started: SystemTime) -> Failure {
    let tells_of_bus_error =
        output.last_lines().iter().any(|line| line.to_lowercase().contains("bus error"));
    Failure {
        status,
        last_words: output.last_words(),
        had_bus_error: tells_of_bus_error || status == Signal::BUS.exit_status(),
        started,
        open_files: spawner::workers_open_files(),
    }
}

fn length_of_stderr() -> Option<u64> {
    let found = fstat(Stream::Err.fd()).ok()?;
    let is_file = SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT == SFlag::S_IFREG;
    if is_file { found.st_size.try_into().ok() } else { None }
}

/// The end of what was written to stderr from `start` on. The descriptor itself can only write.
fn read_stderr(start: u64) -> Option<String> {
    let file = File::open("/proc/self/fd/2").ok()?;
    let end = file.metadata().as_ref().map(Metadata::len).ok()?;
    let start = start.max(end.saturating_sub(TAIL_BYTES));
    let mut bytes = vec![0; end.checked_sub(start)? as usize];
    file.read_exact_at(&mut bytes, start).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// In a file that all workers share, the last tracebacks may be of ranks that only lost a peer, or
/// of a torchrun between trainit and the ranks.
fn first_cause(stderr: String) -> WorkerOutput {
    let mut output = WorkerOutput { stderr, ..WorkerOutput::default() };
    if has_mixed_tracebacks(&output.stderr) {
        // Without the headings, the last lines count as a whole.
        output.stderr = output.stderr.replace(TRACEBACK, "");
    }
    while (output.blames_a_peer() || output.last_words().contains("ChildFailedError"))
        && let Some(last) = output.stderr.rfind(TRACEBACK)
        && output.stderr[..last].contains(TRACEBACK)
    {
        output.stderr.truncate(last);
    }
    output
}

/// Whether the last traceback began before the one before it had come to its exception.
fn has_mixed_tracebacks(stderr: &str) -> bool {
    let mut from_the_end = stderr.rsplit(TRACEBACK).skip(1);
    match (from_the_end.next(), from_the_end.next()) {
        (Some(earlier), Some(_)) => !earlier.contains("Error: ") && !earlier.contains("Exception"),
        _ => false,
    }
}
