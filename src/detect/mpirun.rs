//! What an `mpirun` command says of its hosts.

use std::ffi::OsString;

use crate::base::words::base_name;
use crate::detect::platforms::mpi::DEFAULT_HOSTFILES;
use crate::host::Host;
use crate::job::{Fact, HostSlots, Input, Layer, address};

const HOST_FLAGS: [&str; 3] = ["H", "host", "hosts"];
const HOSTFILE_FLAGS: [&str; 5] = ["hostfile", "machinefile", "default-hostfile", "machine", "f"];
/// Any flag not listed is taken to have no value. If it has one, reading just ends early.
const ONE_VALUE: &str = "n np c N ppn perhost npernode npersocket x wdir wd path prefix tune am \
    map-by rank-by bind-to cpu-set cpus-per-proc timeout output-filename output stdin report-pid \
    launcher launcher-exec bootstrap iface genvlist envlist outfile-pattern errfile-pattern \
    prepend-pattern rmk display report-uri personality dvm launch-agent max-vm-size tmpdir \
    forward-signals xterm spawn-timeout preload-files set-env unset-env pset memory-alloc-kinds \
    gpu-support app-prefix runtime-options rtos max-restarts with-ft initial-errhandler arch file \
    output-directory cpu-list cpus-per-rank ppr amca rankfile rf stream-buffering";
const TWO_VALUES: [&str; 10] = [
    "mca",
    "gmca",
    "omca",
    "gomca",
    "prtemca",
    "pmixmca",
    "genv",
    "env",
    "prepend-env",
    "append-env",
];
/// Other programs that start ranks on all hosts, and pass their own environment on.
const WRAPPERS: [&str; 5] = ["horovodrun", "mpirun_rsh", "jsrun", "aprun", "ibrun"];

fn program_name(command: &[OsString]) -> &[u8] {
    // Debian has mpirun.openmpi and mpiexec.hydra.
    command
        .first()
        .and_then(|program| base_name(program).split(|byte| *byte == b'.').next())
        .unwrap_or_default()
}

pub fn is_mpirun(command: &[OsString]) -> bool {
    let is_script = command.first().is_some_and(|program| {
        [&b".sh"[..], b".py"].iter().any(|end| base_name(program).ends_with(end))
    });
    matches!(program_name(command), b"mpirun" | b"mpiexec" | b"orterun" | b"prterun") && !is_script
}

pub fn starts_ranks(command: &[OsString]) -> bool {
    is_mpirun(command) || command.first().is_some_and(|program| base_name(program) == b"srun")
}

pub fn wraps_mpirun(command: &[OsString]) -> bool {
    let program = command.first().map(|program| base_name(program));
    WRAPPERS.iter().any(|wrapper| program == Some(wrapper.as_bytes()))
}

/// mpirun's own flags, without their dashes, each with its first value.
pub fn flags(command: &[OsString]) -> Vec<(String, String)> {
    if !is_mpirun(command) {
        return Vec::new();
    }
    let mut words = command.iter().skip(1).map(|word| word.to_string_lossy());
    let mut flags = Vec::new();
    while let Some(flag) = words.next().filter(|word| word.starts_with('-') && word != "--") {
        let flag = flag.trim_start_matches('-');
        if let Some((flag, value)) = flag.split_once('=') {
            flags.push((flag.to_owned(), value.to_owned()));
            continue;
        }
        let mut value = String::new();
        if takes_value(flag) {
            value = words.next().unwrap_or_default().into_owned();
        }
        // Hydra also takes -genv NAME=value.
        if TWO_VALUES.contains(&flag) && !value.contains('=') {
            words.next();
        }
        flags.push((flag.to_owned(), value));
    }
    flags
}

fn takes_value(flag: &str) -> bool {
    HOST_FLAGS.contains(&flag)
        || HOSTFILE_FLAGS.contains(&flag)
        || TWO_VALUES.contains(&flag)
        || ONE_VALUE.split(' ').any(|known| known == flag)
}

/// Whether a program after a `:` has hosts of its own.
fn later_program_has_hosts(command: &[OsString]) -> bool {
    let mut words =
        command.iter().skip_while(|word| *word != ":").map(|word| word.to_string_lossy());
    words.any(|word| word.starts_with('-') && HOST_FLAGS.contains(&word.trim_start_matches('-')))
}

/// The hosts that mpirun is told to use. Judging a list that can't be read is left to mpirun.
pub fn hosts_layer(host: &Host, command: &[OsString]) -> Option<Layer> {
    if !is_mpirun(command) || later_program_has_hosts(command) {
        return None;
    }
    let flags = flags(command);
    let values_of = |names: &[&str]| -> Vec<&str> {
        let given = flags.iter().filter(|(flag, _)| names.contains(&flag.as_str()));
        given.map(|(_, value)| value.as_str()).collect()
    };
    let listed = match (values_of(&HOST_FLAGS).as_slice(), values_of(&HOSTFILE_FLAGS).last()) {
        ([], Some(path)) => host.users_file(&Input::new("mpirun's hostfile", path)).ok()?,
        ([], None) => host.users_file(&host.first_of(&DEFAULT_HOSTFILES)?).ok()?,
        (lists, _) => Input::new("mpirun --host", &lists.join(",")),
    };
    let mut layer = Layer::default();
    layer.set_host_slots(name_loopback(listed.hostfile().ok()?, host));
    layer.listing.listed_for_mpirun = true;
    Some(layer)
}

/// On the other hosts, `localhost` would mean themselves.
fn name_loopback(mut list: Fact<HostSlots>, host: &Host) -> Fact<HostSlots> {
    let hosts = &mut list.value.hosts;
    if !hosts.iter().all(|name| address::is_loopback(name)) {
        for name in hosts.iter_mut().filter(|name| address::is_loopback(name)) {
            *name = host.name();
        }
    }
    list
}
