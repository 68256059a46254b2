//! The options of `trainit dmlc-mpi`.

use log::LevelFilter;

use crate::base::limits;
use crate::cli::spec::Value::Required;
use crate::cli::spec::{Spec, set};

pub static SPECS: [Spec; 8] = [
    Spec::new("nworker", Required("N"), "The number of workers.", |flags, given| {
        set(&mut flags.plan.dmlc.workers, Some(given.input().node_count()?.value))
    })
    .short('n'),
    Spec::new(
        "server-nodes",
        Required("N"),
        "The number of parameter servers. With 0, the default, the job needs --tracker.",
        |flags, given| {
            set(&mut flags.plan.dmlc.servers, given.input().number_in(0, limits::HOSTS)?.value)
        },
    )
    .short('s'),
    Spec::new(
        "hostfile",
        Required("FILE"),
        "The hosts, in any MPI's dialect. Without it, the platform's.",
        |flags, given| set(&mut flags.plan.dmlc.hostfile, Some(given.input())),
    )
    .short('H'),
    Spec::new(
        "host-ip",
        Required("HOW"),
        "How the others reach this host: an address, ip (default) or dns.",
        |flags, given| set(&mut flags.plan.dmlc.host_ip, Some(given.input())),
    )
    .choices(|| vec!["ip", "dns"]),
    Spec::new(
        "tracker",
        Required("CMD"),
        "The tracker of an all-reduce job, which runs here first.",
        |flags, given| set(&mut flags.plan.dmlc.tracker, given.command()?),
    ),
    Spec::new(
        "mpirun",
        Required("CMD"),
        "The launcher, with any flags of its own, if not mpirun.",
        |flags, given| set(&mut flags.plan.dmlc.mpirun, given.command()?),
    ),
    Spec::new("log-level", Required("LEVEL"), "INFO or DEBUG.", |flags, given| {
        set(&mut flags.log_level, Some(given.pick([LevelFilter::Info, LevelFilter::Debug])?))
    })
    .choices(|| vec!["INFO", "DEBUG"]),
    Spec::new("log-file", Required("FILE"), "Append trainit's log to FILE too.", |flags, given| {
        set(&mut flags.log_file, Some(given.absolute_path()))
    }),
];
