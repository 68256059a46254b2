//! Every option, once: for the parser, `--help`, the man page and the completions.

use log::LevelFilter;

use super::config::Action;
use super::spec::set;
pub use super::spec::{Spec, Value, Variable};
use super::values::{self, Given};
use crate::base::limits;
use crate::detect;
use crate::framework::{Exports, FirstTask};
use crate::job::Role;
use crate::plan::{EnvFile, Nproc};
use crate::supervisor::{Leftovers, Target};

pub struct Section {
    pub title: &'static str,
    pub is_dmlc: bool,
    pub specs: &'static [Spec],
}

impl Given {
    /// A use of the option `long` that stands for something else, which errors call `name`.
    pub fn of(long: &str, name: &str, value: &str) -> Self {
        let spec = all().find(|spec| spec.long == long).expect("an option of the table");
        Self { spec, name: name.to_owned(), value: value.into(), is_variable: false }
    }
}

pub fn all() -> impl Iterator<Item = &'static Spec> {
    SECTIONS.iter().flat_map(|section| section.specs)
}

pub fn is_option_variable(variable: &[u8]) -> bool {
    variable.strip_prefix(b"TRAINIT_").is_some_and(|rest| all().any(|spec| spec.has_variable(rest)))
}

use Value::{Optional, Required};

pub static SECTIONS: [Section; 10] = [
    Section { title: "Facts about the job", is_dmlc: false, specs: &FACTS },
    Section { title: "What the worker gets", is_dmlc: false, specs: &WORKER },
    Section { title: "Starting", is_dmlc: false, specs: &STARTING },
    Section { title: "Stopping", is_dmlc: false, specs: &STOPPING },
    Section { title: "Keeping the job alive", is_dmlc: false, specs: &super::recovery::SPECS },
    Section { title: "Saves and time limits", is_dmlc: false, specs: &super::saves::SPECS },
    Section { title: "Events and metrics", is_dmlc: false, specs: &super::events::SPECS },
    Section { title: "As in tini and dumb-init", is_dmlc: false, specs: &INIT },
    Section { title: "Looking without starting", is_dmlc: false, specs: &LOOKING },
    Section { title: "Only after dmlc-mpi", is_dmlc: true, specs: &DMLC },
];

static FACTS: [Spec; 9] = [
    Spec::new(
        "platform",
        Required("LIST"),
        "Detect only these platforms; local detects none.",
        |o, v| {
            o.plan.detect.platforms.get_or_insert_default().extend(v.choices()?);
            Ok(())
        },
    )
    .choices(detect::names),
    Spec::new(
        "hosts",
        Required("LIST"),
        "The training nodes, chief first: node[01-04],spare or @HOSTFILE.",
        |o, v| set(&mut o.plan.detect.stated.hosts, Some(v.input())),
    ),
    Spec::new("num-nodes", Required("N"), "The number of training nodes.", |o, v| {
        set(&mut o.plan.detect.stated.num_nodes, Some(values::fixed_node_count(&v.input())?))
    })
    .alias("nnodes"),
    Spec::new("node-rank", Required("N"), "This node's rank, from 0.", |o, v| {
        set(&mut o.plan.detect.stated.node_rank, Some(v.input().index()?))
    }),
    Spec::new(
        "role",
        Required("ROLE"),
        "chief, worker, ps, evaluator, scheduler or launcher.",
        |o, v| set(&mut o.plan.detect.stated.role, Some(v.input().role()?)),
    )
    .choices(|| Role::NAMES.into()),
    Spec::new(
        "role-index",
        Required("N"),
        "This process's index within its role, from 0.",
        |o, v| set(&mut o.plan.detect.stated.role_index, Some(v.input().index()?)),
    ),
    Spec::new("coordinator-host", Required("HOST"), "The host of rank 0.", |o, v| {
        let address = v.input().address()?;
        o.plan.detect.stated.coordinator_port = address
            .value
            .port
            .map(|port| address.with(port))
            .or(o.plan.detect.stated.coordinator_port.take());
        set(&mut o.plan.detect.stated.coordinator_host, Some(address.map(|address| address.host)))
    })
    .alias("master-addr"),
    Spec::new(
        "coordinator-port",
        Required("PORT"),
        "The port at which rank 0 meets the others.",
        |o, v| set(&mut o.plan.detect.stated.coordinator_port, Some(v.input().port()?)),
    )
    .alias("master-port"),
    Spec::new("num-gpus", Required("N"), "The number of GPUs visible on this node.", |o, v| {
        set(
            &mut o.plan.detect.stated.num_gpus,
            Some(v.input().number_in(0, limits::WORKERS_PER_NODE)?),
        )
    }),
];

static WORKER: [Spec; 6] = [
    Spec::new(
        "command",
        Required("CMD"),
        "What runs when there is no command, or only SageMaker's train: shell words or a JSON \
         list.",
        |o, v| {
            // An image's faulty default is no reason to refuse `docker run IMAGE bash`.
            set(
                &mut o.plan.default_command,
                if v.is_variable && !o.plan.command.is_empty() && o.plan.command != ["train"] {
                    Vec::new()
                } else {
                    v.command()?
                },
            )
        },
    ),
    Spec::new(
        "export",
        Required("LIST"),
        "Framework variables: auto (default), none, or any of tf, torch, jax, dmlc and sagemaker, \
         with or without auto.",
        |o, v| {
            o.plan.export.asked.extend(v.choices()?);
            let exports = Exports::from_names(&o.plan.export.asked);
            set(
                &mut o.plan.export,
                exports.ok_or_else(|| {
                    v.input().fault("none can't go with other names", "give one or the other")
                })?,
            )
        },
    )
    .choices(Exports::names)
    .for_ranks(),
    Spec::new(
        "tf-chief",
        Required("NAME"),
        "What TF_CONFIG calls the first training task: chief, master or worker. Rewrites a \
         supplied one too.",
        |o, v| {
            set(
                &mut o.plan.tf_chief,
                Some(v.pick([FirstTask::Chief, FirstTask::Master, FirstTask::Worker])?),
            )
        },
    )
    .choices(|| vec!["chief", "master", "worker"])
    .for_ranks(),
    Spec::new(
        "args",
        Required("LIST"),
        "Any of tf-flags (append the cluster as flags), params (append the hyperparameters) and \
         expand (replace any %{NAME}).",
        |o, v| {
            let names = v.choices()?;
            o.plan.args.tf_flags |= names.contains(&"tf-flags");
            o.plan.args.params |= names.contains(&"params");
            o.plan.args.expand |= names.contains(&"expand");
            Ok(())
        },
    )
    .choices(|| vec!["tf-flags", "params", "expand", "none"]),
    Spec::new("env-file", Required("PATH"), "Where the env file goes, or none.", |o, v| {
        let is_none = v.input().text.eq_ignore_ascii_case("none");
        set(
            &mut o.plan.env_file,
            if is_none { EnvFile::None } else { EnvFile::At(v.absolute_path()) },
        )
    }),
    Spec::new(
        "pass-env",
        Required("GLOB"),
        "Pass the job, and the variables that match, to the ranks that mpirun starts. Repeatable.",
        |o, v| {
            o.plan.pass_env.extend(v.items());
            Ok(())
        },
    )
    .variable(Variable::List(',')),
];

static STARTING: [Spec; 6] = [
    Spec::new(
        "source",
        Required("FILE"),
        "Source this script first; workers get the variables and directory that it leaves. \
         Repeatable.",
        |o, v| {
            o.plan.sources.push(v.absolute_path());
            Ok(())
        },
    )
    .variable(Variable::List(':')),
    Spec::new(
        "wait-peers",
        Required("DURATION"),
        "Wait at most this long for the job's host names to resolve or, with the link, for its nodes to join (then 15m by default).",
        |o, v| set(&mut o.wait_peers, v.timeout()?),
    ),
    Spec::new(
        "nproc",
        Required("N|gpu"),
        "Start this many workers on this node, or one for each visible GPU.",
        |o, v| {
            let input = v.input();
            let count = || {
                input
                    .number_in(1, limits::WORKERS_PER_NODE)
                    .map_err(|error| error.or_else_try("gpu"))
            };
            let is_gpu = input.text.eq_ignore_ascii_case("gpu");
            set(
                &mut o.plan.nproc,
                Some(if is_gpu { input.fact(Nproc::PerGpu) } else { count()?.map(Nproc::Count) }),
            )
        },
    )
    .alias("nproc-per-node")
    .choices(|| vec!["gpu"])
    .supervised(),
    Spec::new(
        "bind",
        Required("HOW"),
        "Pin each worker to the CPUs near its GPU: node, socket, exclusive or core-complex.",
        |o, v| set(&mut o.plan.bind, Some(v.choice()?)),
    )
    .choices(|| vec!["node", "socket", "exclusive", "core-complex", "none"]),
    Spec::new(
        "label",
        Value::None,
        "Prefix each line of a worker's output with its rank.",
        |o, _| set(&mut o.label, true),
    )
    .supervised(),
    Spec::new("exec", Value::None, "Replace trainit with the worker.", |o, _| {
        set(&mut o.plan.exec, true)
    }),
];

static STOPPING: [Spec; 3] = [
    Spec::new(
        "grace",
        Required("DURATION"),
        "Time from a stop signal to SIGKILL. Without it there is no deadline.",
        |o, v| set(&mut o.stops.grace, Some(v.duration()?)),
    )
    .supervised()
    .for_ranks(),
    Spec::new(
        "leftovers",
        Required("WHAT"),
        "What happens to descendants when the workers end: stop, wait or leave.",
        |o, v| {
            set(
                &mut o.stops.leftovers,
                Some(v.pick([Leftovers::Stop, Leftovers::Wait, Leftovers::Leave])?),
            )
        },
    )
    .choices(|| vec!["stop", "wait", "leave"])
    .supervised(),
    Spec::new("report", Required("FILE"), "Write how the job ended, as JSON.", |o, v| {
        set(&mut o.report, Some(v.absolute_path()))
    })
    .supervised(),
];

static INIT: [Spec; 9] = [
    Spec::new(
        "subreaper",
        Value::None,
        "Adopt orphans when not PID 1, which trainit always does.",
        |_, _| Ok(()),
    )
    .short('s')
    .supervised(),
    Spec::new("group", Value::None, "Send signals to the worker's whole process group.", |o, _| {
        set(&mut o.stops.target, Target::Group)
    })
    .short('g')
    .supervised(),
    Spec::new("single-child", Value::None, "Send signals to the direct child only.", |o, _| {
        set(&mut o.stops.target, Target::Child)
    })
    .short('c')
    .supervised(),
    Spec::new(
        "rewrite",
        Required("FROM:TO"),
        "Forward signal FROM as TO; 0 drops it. Repeatable.",
        |o, v| {
            o.stops.rewrites.push(v.rewrite()?);
            Ok(())
        },
    )
    .short('r')
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "remap-exit",
        Required("CODE"),
        "Exit 0 when the worker's status is CODE. Repeatable.",
        |o, v| {
            o.stops.success_statuses.push(v.input().number_in(0, 255)?.value as u8);
            Ok(())
        },
    )
    .short('e')
    .variable(Variable::List(','))
    .supervised(),
    Spec::new(
        "parent-death",
        Required("SIGNAL"),
        "Receive this signal when trainit's parent dies.",
        |o, v| set(&mut o.parent_death, Some(v.signal(&v.input().text)?)),
    )
    .short('p'),
    Spec::new("warn-reaped", Value::None, "Log each orphan that is reaped.", |o, _| {
        set(&mut o.stops.warn_reaped, true)
    })
    .short('w')
    .supervised(),
    Spec::new("verbose", Value::None, "Log more; twice for still more.", |o, _| {
        let is_verbose = o.log_level >= Some(LevelFilter::Debug);
        set(
            &mut o.log_level,
            Some(if is_verbose { LevelFilter::Trace } else { LevelFilter::Debug }),
        )
    })
    .short('v'),
    Spec::new("quiet", Value::None, "Log only errors.", |o, _| {
        set(&mut o.log_level, Some(LevelFilter::Error))
    })
    .short('q')
    .for_ranks(),
];

static LOOKING: [Spec; 8] = [
    Spec::new(
        "explain",
        Optional("json"),
        "Show the job, each fact beside its source, and what would start.",
        |o, v| {
            let is_json = !v.is_switch() && v.pick([true, false])?;
            set(&mut o.action, if is_json { Action::ExplainJson } else { Action::Explain })
        },
    )
    .choices(|| vec!["json", "text"]),
    Spec::new(
        "check",
        Value::None,
        "Check this machine's set-up, and compare it with the other nodes'. The status is 1 if a check fails.",
        |o, _| set(&mut o.action, Action::Check),
    ),
    Spec::new("print-env", Value::None, "Show the env file's text.", |o, _| {
        set(&mut o.action, Action::PrintEnv)
    }),
    Spec::new("root", Required("DIR"), "Read the platform's files under DIR.", |o, v| {
        set(&mut o.plan.root, Some(v.directory()?))
    }),
    Spec::new("hostname", Required("NAME"), "Use this host name, and match no address.", |o, v| {
        set(&mut o.plan.hostname, Some(v.input().text))
    }),
    Spec::new(
        "install",
        Required("DIR"),
        "Copy this binary to DIR, as an init container does.",
        |o, v| set(&mut o.action, Action::Install(v.absolute_path())),
    )
    .variable(Variable::None),
    Spec::new(
        "help",
        Optional("FORM"),
        "Show the common options. FORM is all, torchrun, man, markdown, or bash, zsh or fish for \
         completions.",
        |o, v| set(&mut o.action, Action::Help(if v.is_switch() { "text" } else { v.choice()? })),
    )
    .short('h')
    .variable(Variable::None)
    .choices(|| vec!["text", "all", "torchrun", "man", "markdown", "bash", "zsh", "fish"]),
    Spec::new("version", Value::None, "Show the version.", |o, _| {
        set(&mut o.action, Action::Version)
    })
    .short('V')
    .variable(Variable::None),
];

static DMLC: [Spec; 8] = [
    Spec::new("nworker", Required("N"), "The number of workers.", |o, v| {
        set(&mut o.plan.dmlc.workers, Some(v.input().node_count()?.value))
    })
    .short('n'),
    Spec::new(
        "server-nodes",
        Required("N"),
        "The number of parameter servers. With 0, the default, the job needs --tracker.",
        |o, v| set(&mut o.plan.dmlc.servers, v.input().number_in(0, limits::HOSTS)?.value),
    )
    .short('s'),
    Spec::new(
        "hostfile",
        Required("FILE"),
        "The hosts, in any MPI's dialect. Without it, the platform's.",
        |o, v| set(&mut o.plan.dmlc.hostfile, Some(v.input())),
    )
    .short('H'),
    Spec::new(
        "host-ip",
        Required("HOW"),
        "How the others reach this host: an address, ip (default) or dns.",
        |o, v| set(&mut o.plan.dmlc.host_ip, Some(v.input())),
    )
    .choices(|| vec!["ip", "dns"]),
    Spec::new(
        "tracker",
        Required("CMD"),
        "The tracker of an all-reduce job, which runs here first.",
        |o, v| set(&mut o.plan.dmlc.tracker, v.command()?),
    ),
    Spec::new(
        "mpirun",
        Required("CMD"),
        "The launcher, with any flags of its own, if not mpirun.",
        |o, v| set(&mut o.plan.dmlc.mpirun, v.command()?),
    ),
    Spec::new("log-level", Required("LEVEL"), "INFO or DEBUG.", |o, v| {
        set(&mut o.log_level, Some(v.pick([LevelFilter::Info, LevelFilter::Debug])?))
    })
    .choices(|| vec!["INFO", "DEBUG"]),
    Spec::new("log-file", Required("FILE"), "Append trainit's log to FILE too.", |o, v| {
        set(&mut o.log_file, Some(v.absolute_path()))
    }),
];
