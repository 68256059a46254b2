//! The ranks of MPI launchers, and the pods of Kubeflow's MPI Operator.

use super::{flux, kubernetes, read_hostfile, slurm_step};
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

/// The variables that one launcher gives its ranks.
struct Dialect {
    launcher: &'static str,
    /// The names for rank, size, local rank and local size. Empty where the launcher has none.
    names: [&'static str; 4],
    /// Whether the variables may have come from srun or Flux, or from a script that copies theirs.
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

/// Whether Open MPI's variables look like a script's copies of Slurm's.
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
        || slurm_step::is_task(host) || flux::is_task(host) || host.has("JSM_NAMESPACE_RANK");
    DIALECTS.iter().find(|dialect| {
        let [rank, ..] = dialect.names;
        let may_be_anothers = || (dialect.is_ambiguous)(host) && has_other_launcher();
        host.has(rank) && !may_be_anothers()
    })
}

/// For a script's copy of a rank that is not this task's. The worker will still see it.
pub fn stale_rank_warning(host: &Host) -> Option<String> {
    let copy = host.var("OMPI_COMM_WORLD_RANK")?;
    let own = host.var("SLURM_PROCID")?;
    if copy.text == own.text {
        return None;
    }
    Some(format!("{} is {}, but this is task {} of srun; unset it", copy.name, copy.text, own.text))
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
    if let Some(world) = &layer.world_size
        && (world.value == 1 || layer.local_size.get() == Some(world.value))
    {
        layer.num_nodes.get_or_insert(world.with(1));
    }
    for variable in ["PMIX_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"] {
        layer.own_names.extend(host.var(variable).map(|name| name.text));
    }
    layer.traits.launch_number =
        host.var("PMIX_NAMESPACE").map(|launch| stable_hash(launch.text.as_bytes()));
    Ok(Some(layer))
}

pub fn detect_operator(host: &Host) -> Result<Option<Layer>> {
    let role = host.var("K_MPI_JOB_ROLE");
    if role.is_none() && !kubernetes::is_pod(host) {
        return Ok(None);
    }
    let hostfile = host.first_of(&DEFAULT_HOSTFILES);
    let mut layer = Layer { role: role.as_ref().map(Input::role).transpose()?, ..Layer::default() };
    layer.traits.distributed = true;
    match (layer.role.get(), hostfile) {
        (Some(Role::Worker), _) => {
            layer.role_index = split_ordinal(&host.name())
                .map(|(_, index, _)| Fact::read(index, "the pod's name"));
            // A worker pod only runs sshd, for the ranks to arrive through.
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
    if let Some(node) = only(hosts, is_launcher) {
        return Some(node);
    }
    let is_beside_rank_0 = host.has("OMPI_COMM_WORLD_RANK")
        && host.raw("OMPI_COMM_WORLD_RANK") == host.raw("OMPI_COMM_WORLD_LOCAL_RANK");
    if is_beside_rank_0 { layer.find_self(hosts, host).get() } else { None }
}
