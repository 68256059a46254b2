//! The ranks of MPI launchers, and the pods of Kubeflow's MPI Operator.

use super::{flux, kubernetes, read_hostfile, slurm};
use crate::base::error::Result;
use crate::base::text::stable_hash;
use crate::host::Host;
use crate::job::address::{first_label, only, split_ordinal};
use crate::job::{Fact, Input, Known, Layer, RankLauncher, Role, Starts};

pub const DEFAULT_HOSTFILES: [&str; 4] = [
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
    "I_MPI_HYDRA_HOST_FILE",
    "HYDRA_HOST_FILE",
];

/// One launcher's names for rank, size, local rank and local size.
struct Dialect {
    launcher: &'static str,
    names: [&'static str; 4],
    /// Whether these alone may have come from srun or Flux, or from a script that copies theirs.
    is_ambiguous: fn(&Host) -> bool,
}

const DIALECTS: [Dialect; 7] = [
    Dialect {
        launcher: "mpirun (Open MPI)",
        names: [
            "OMPI_COMM_WORLD_RANK",
            "OMPI_COMM_WORLD_SIZE",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
        ],
        is_ambiguous: repeats_slurm,
    },
    Dialect {
        launcher: "mpirun (MVAPICH)",
        names: [
            "MV2_COMM_WORLD_RANK",
            "MV2_COMM_WORLD_SIZE",
            "MV2_COMM_WORLD_LOCAL_RANK",
            "MV2_COMM_WORLD_LOCAL_SIZE",
        ],
        is_ambiguous: |_| false,
    },
    Dialect {
        launcher: "mpirun (MVAPICH)",
        names: [
            "MVP_COMM_WORLD_RANK",
            "MVP_COMM_WORLD_SIZE",
            "MVP_COMM_WORLD_LOCAL_RANK",
            "MVP_COMM_WORLD_LOCAL_SIZE",
        ],
        is_ambiguous: |_| false,
    },
    Dialect {
        launcher: "mpiexec (Cray PALS)",
        names: ["PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"],
        is_ambiguous: |_| true,
    },
    Dialect {
        launcher: "mpirun (Hydra)",
        names: ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
        is_ambiguous: |host| !host.has("MPI_LOCALRANKID"),
    },
    Dialect {
        launcher: "mpirun (Hydra)",
        names: ["PMI_ID", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
        is_ambiguous: |host| !host.has("MPI_LOCALRANKID"),
    },
    Dialect {
        launcher: "a PMIx launcher",
        names: ["PMIX_RANK", "PMI_SIZE", "", ""],
        is_ambiguous: |_| true,
    },
];

fn repeats_slurm(host: &Host) -> bool {
    let same = |a, b| host.raw(a) == host.raw(b);
    let shows_mpirun = ["OMPI_MCA_orte_hnp_uri", "OMPI_MCA_orte_num_nodes", "PRTE_LAUNCHED"]
        .iter()
        .any(|name| host.has(name));
    // A batch script that makes the copy before srun gives every task its own 0.
    let is_scripts = host.var("OMPI_COMM_WORLD_RANK").is_some_and(|rank| rank.text == "0");
    !shows_mpirun
        && (same("OMPI_COMM_WORLD_RANK", "SLURM_PROCID") || is_scripts)
        && same("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
}

fn dialect(host: &Host) -> Option<&'static Dialect> {
    let has_other_launcher =
        || slurm::is_task(host) || flux::is_task(host) || host.has("JSM_NAMESPACE_RANK");
    DIALECTS.iter().find(|dialect| {
        host.has(dialect.names[0]) && !((dialect.is_ambiguous)(host) && has_other_launcher())
    })
}

/// The warning for such a copy, which the worker will still see.
pub fn stale_rank(host: &Host) -> Option<String> {
    let (copy, own) = (host.var("OMPI_COMM_WORLD_RANK")?, host.var("SLURM_PROCID")?);
    (copy.text != own.text).then(|| {
        format!("{} is {}, but this is task {} of srun; unset it", copy.name, copy.text, own.text)
    })
}

pub fn is_rank(host: &Host) -> bool {
    dialect(host).is_some()
}

pub fn detect_rank(host: &Host) -> Result<Option<Layer>> {
    let Some(Dialect { launcher, names: [rank, size, local_rank, local_size], .. }) = dialect(host)
    else {
        return Ok(None);
    };
    let mut layer = Layer {
        rank: host.parse(rank, Input::index)?,
        world_size: host.parse(size, Input::count)?,
        local_rank: host.parse(local_rank, Input::index)?,
        local_size: host.parse(local_size, Input::count)?,
        num_nodes: host.parse("OMPI_MCA_orte_num_nodes", Input::node_count)?,
        // OMPI_COMM_WORLD_NODE_RANK is not this: it is a rank within the node.
        node_rank: host.parse("PALS_NODEID", Input::index)?,
        started_by: RankLauncher::spanning(launcher, Starts::Ranks),
        ..Layer::default()
    };
    if let Some(launcher) = &mut layer.started_by {
        launcher.own_host_first = host.has("OMPI_MCA_orte_hnp_uri");
    }
    if let Some(world) = layer
        .world_size
        .as_ref()
        .filter(|world| world.value == 1 || layer.local_size.get() == Some(world.value))
    {
        layer.num_nodes.get_or_insert(world.with(1));
    }
    let names = ["PMIX_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"]
        .into_iter()
        .filter_map(|name| host.var(name));
    layer.own_names.extend(names.map(|name| name.text));
    layer.traits.launch_number =
        host.var("PMIX_NAMESPACE").map(|launch| stable_hash(launch.text.as_bytes()));
    Ok(Some(layer))
}

pub fn detect_operator(host: &Host) -> Result<Option<Layer>> {
    let role = host.var("K_MPI_JOB_ROLE");
    let hostfile =
        host.first_of(&DEFAULT_HOSTFILES).filter(|_| role.is_some() || kubernetes::is_pod(host));
    let mut layer = Layer { role: role.as_ref().map(Input::role).transpose()?, ..Layer::default() };
    layer.traits.distributed = true;
    match (layer.role.get(), hostfile) {
        (Some(Role::Worker), _) => {
            layer.role_index = split_ordinal(&host.name())
                .map(|(_, index, _)| Fact::read(index, "the pod's name"));
            // It only runs sshd, for the ranks to arrive through.
            layer.traits.configures_framework = true;
        }
        (role, Some(variable)) => {
            read_hostfile(host, &variable, &mut layer)?;
            // Trainer v2 and the first MPIJob set no role, but only their launcher has the file.
            if role.is_none() && layer.hosts.is_none() {
                return Ok(None);
            }
            layer.role.get_or_insert(variable.fact(Role::Launcher));
            layer.traits.launching_node = launching_node(host, &layer);
        }
        (Some(_), None) => {}
        (None, None) => return Ok(None),
    }
    Ok(Some(layer))
}

/// Where the launcher stands in its own hostfile, if it trains too. Trainer v2 lists it last.
fn launching_node(host: &Host, layer: &Layer) -> Option<usize> {
    let hosts = layer.hosts.value()?;
    let is_launcher = |name: &str| first_label(name).split('-').any(|part| part == "launcher");
    let has_rank_0 = || {
        host.has("OMPI_COMM_WORLD_RANK")
            && host.raw("OMPI_COMM_WORLD_RANK") == host.raw("OMPI_COMM_WORLD_LOCAL_RANK")
    };
    only(hosts, is_launcher).or_else(|| has_rank_0().then(|| layer.find_self(hosts, host))?.get())
}
