//! `make bench`: trainit beside its peers, taking turns within one run so that noise hits all alike.
//!
//!     bench TRAINIT [PART]...
//!
//! `BASELINE` may name another build of trainit, which then takes part in `start`.

mod inits;
mod losses;
mod observer;
#[allow(dead_code)]
#[path = "../probe/remote.rs"]
mod remote;
mod restart;
mod scale;
mod torchrun;
mod waste;
mod watching;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::unistd::Pid;
use tempfile::TempDir;

pub struct Bench {
    trainit: PathBuf,
    probe: PathBuf,
    /// On tmpfs, and where the env file goes.
    directory: TempDir,
}

type Part = fn(&Bench);

const PARTS: [(&str, Part); 19] = [
    ("start", inits::start),
    ("signal", inits::signal),
    ("reap", inits::reap),
    ("size", inits::size),
    ("hosts", scale::hosts),
    ("torchrun", torchrun::compare),
    ("restart", restart::one_node),
    ("pytorch", restart::with_pytorch),
    ("hang", watching::hang),
    ("output", watching::output),
    ("link", restart::four_nodes),
    ("nodes", restart::many_nodes),
    ("observer", observer::cost),
    ("deadlock", observer::deadlock),
    ("stacks", observer::stacks),
    ("status", waste::status_file),
    ("traffic", waste::traffic),
    ("stop", waste::stop),
    ("losses", losses::compare),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (trainit, wanted) = arguments.split_first().expect("usage: bench TRAINIT [PART]...");
    let names = PARTS.map(|(name, _)| name);
    assert!(wanted.iter().all(|word| names.contains(&word.as_str())), "the parts are {names:?}");
    let bench = Bench {
        trainit: std::fs::canonicalize(trainit).unwrap(),
        probe: std::env::current_exe().unwrap().with_file_name("probe"),
        directory: tempfile::tempdir_in("/dev/shm").unwrap(),
    };
    for (_, part) in
        PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        part(&bench);
    }
}

impl Bench {
    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("TMPDIR", self.directory.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// A socket for probes that `command` will start.
    fn probes(&self, command: &mut Command) -> (remote::Probes, TempDir) {
        let directory = tempfile::tempdir_in(&self.directory).unwrap();
        let probes = remote::Probes::listen(directory.path());
        command.env("PROBE_SOCKET", &probes.socket);
        (probes, directory)
    }
}

/// Measures each contestant once a round, starting with another each time. Returns the medians.
fn medians<const N: usize>(
    contestants: usize,
    rounds: usize,
    mut measure: impl FnMut(usize) -> [f64; N],
) -> Vec<[f64; N]> {
    let mut samples = vec![Vec::new(); contestants];
    for round in 0..rounds {
        for contestant in (0..contestants).map(|turn| (turn + round) % contestants) {
            samples[contestant].push(measure(contestant));
        }
    }
    let median = |samples: &[[f64; N]], measure: usize| {
        let mut values: Vec<_> = samples.iter().map(|sample| sample[measure]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    samples.iter().map(|samples| std::array::from_fn(|measure| median(samples, measure))).collect()
}

/// Each row with its ratio to the first.
fn table<'a>(title: &str, unit: &str, rows: impl IntoIterator<Item = (&'a str, f64)>) {
    println!("\n{title}");
    let mut first = None;
    for (name, value) in rows {
        println!("  {name:34} {value:12.3} {unit:4} {:9.3}x", value / *first.get_or_insert(value));
    }
}

/// One table for each measure, given as its title and unit.
fn tables<const N: usize>(measures: [(&str, &str); N], names: &[&str], results: &[[f64; N]]) {
    for (measure, (title, unit)) in measures.into_iter().enumerate() {
        table(title, unit, names.iter().zip(results).map(|(name, row)| (*name, row[measure])));
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// A line of `/proc/PID/status`, in MB.
fn memory(pid: Pid, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    kibibytes.unwrap() * 1024.0 / 1e6
}

fn processor_time(pid: Pid) -> Duration {
    nix::time::clock_getcpuclockid(pid).and_then(|clock| clock.now()).unwrap().into()
}

fn pid_of(child: &std::process::Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

/// Spins until a process is asleep (`S`), suspended (`T`) or dead (`Z`).
fn await_state(pid: Pid, state: char) {
    while !std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .unwrap()
        .contains(&format!(") {state} "))
    {
        std::thread::yield_now();
    }
}
