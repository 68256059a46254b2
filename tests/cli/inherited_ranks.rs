//! Ranks that a process only inherited, and those that a launcher inside a task gave it.

use serde_json::json;

use crate::support::job;
use crate::support::variables::{TORCHRUN, open_mpi, srun};

#[test]
fn ranks_from_the_batch_script_do_not_outrank_the_tasks() {
    let tasks = r#"{"cluster":{"worker":["n1:1","n1:2","n2:1","n2:2"]},"task":{"type":"worker","index":0}}"#;
    for (inherited, warning) in [
        ("MASTER_ADDR=n1 WORLD_SIZE=4 RANK=0 LOCAL_RANK=0", "RANK is already 0"),
        ("MASTER_ADDR=localhost WORLD_SIZE=4 RANK=0 LOCAL_RANK=0", "RANK is already 0"),
        ("MASTER_ADDR=n1 WORLD_SIZE=4 RANK=0 LOCAL_RANK=0 NODE_RANK=0", "RANK is already 0"),
        ("MASTER_ADDR=n1 WORLD_SIZE=2 RANK=0 LOCAL_RANK=0", "WORLD_SIZE is already 2"),
        ("MASTER_ADDR=n1 WORLD_SIZE=16 RANK=0 LOCAL_RANK=0", "RANK is already 0"),
        ("MASTER_ADDR=n1 WORLD_SIZE=16 RANK=0", "WORLD_SIZE is already 16"),
        ("MASTER_ADDR=n1 WORLD_SIZE=4 RANK=0 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=x", "RANK is"),
        ("JAX_COORDINATOR_ADDRESS=n1:1 JAX_NUM_PROCESSES=4 JAX_PROCESS_ID=0", "JAX_PROCESS_ID"),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4", "OMPI_COMM_WORLD_RANK is 0"),
        (&format!("TF_CONFIG={tasks}"), "TF_CONFIG is already set"),
    ] {
        for rank in 1..4 {
            let facts = json!({"rank": rank, "world_size": 4, "node_rank": rank / 2, "local_rank": rank % 2});
            job().vars(&srun(2, rank)).vars(inherited).explain("").has_facts(facts).warns(warning);
        }
    }
    let task = job().vars(&srun(2, 3)).vars("MASTER_ADDR=n1");
    let shared_gpu = task.clone().vars("WORLD_SIZE=4 RANK=3 LOCAL_RANK=0");
    shared_gpu.explain("").has_facts(json!({"local_rank": 1})).warns("LOCAL_RANK is already 0");
    shared_gpu.vars("CUDA_VISIBLE_DEVICES=1").explain("").has_no_warning();
    task.vars("WORLD_SIZE=4 RANK=3 LOCAL_RANK=1 NODE_RANK=0")
        .explain("")
        .has_facts(json!({"node_rank": 1, "hosts": ["n1", "n2"]}))
        .warns("NODE_RANK is already 0");
    job()
        .vars(&srun(2, 1))
        .vars("MASTER_ADDR=localhost WORLD_SIZE=1 RANK=0 LOCAL_RANK=0")
        .explain("")
        .warns("WORLD_SIZE=1 makes each of the 4 ranks");
}

#[test]
fn inherited_ranks_do_not_outrank_mpirun_or_a_list_of_hosts() {
    let node = job().on("b").vars("TRAINIT_HOSTS=a,b MASTER_ADDR=a RANK=0 LOCAL_RANK=0");
    for inherited in ["WORLD_SIZE=4", "WORLD_SIZE=4 TORCHELASTIC_RUN_ID=x"] {
        let rank = node.clone().vars(inherited).vars(&open_mpi(3, 4, 1, 2));
        rank.explain("").exports("JAX_PROCESS_ID=3").warns("RANK is already 0");
    }
    node.vars("WORLD_SIZE=2").explain("").exports("JAX_PROCESS_ID=1").warns("RANK is already 0");
}

#[test]
fn the_first_nodes_rank_does_not_outrank_a_platforms() {
    let node = job().sagemaker(2, 2, "{}").vars("RANK=0 WORLD_SIZE=2");
    for first in ["MASTER_ADDR=algo-1", "MASTER_ADDR=algo-1 LOCAL_RANK=0"] {
        let explained = node.clone().vars(first).explain("");
        explained.has_facts(json!({"node_rank": 1})).warns("RANK is already 0");
    }
    node.clone().vars("MASTER_ADDR=10.0.0.1").explain("").warns("RANK makes this node 0");
    let pod = job().on("b").vars("VC_WORKER_HOSTS=a,b MASTER_ADDR=a RANK=0 WORLD_SIZE=2");
    pod.explain("").has_facts(json!({"node_rank": 1})).warns("RANK is already 0");
    // With the address moved too, the nodes were renumbered on purpose.
    node.vars("MASTER_ADDR=algo-2").explain("").has_facts(json!({"node_rank": 0}));
}

#[test]
fn copies_of_a_launchers_ranks_count_no_nodes() {
    let task = job().vars(&srun(2, 3)).vars("MASTER_ADDR=n1 WORLD_SIZE=4");
    task.clone()
        .vars("RANK=3")
        .explain("")
        .has_facts(json!({"num_nodes": 2, "rank": 3}))
        .exports("LOCAL_RANK=1")
        .has_no_warning();
    task.vars("RANK=0")
        .explain("")
        .has_facts(json!({"num_nodes": 2, "rank": 3}))
        .exports("JAX_PROCESS_ID=3")
        .warns("RANK is already 0");
    let rank = job().on("b").vars(&open_mpi(3, 4, 1, 2)).vars("MASTER_ADDR=a RANK=3 WORLD_SIZE=4");
    rank.explain("--hosts a,b").has_facts(json!({"node_rank": 1, "rank": 3}));
    let counts_processes =
        job().sagemaker(2, 2, "{}").vars("MASTER_ADDR=algo-1 RANK=1 WORLD_SIZE=16");
    counts_processes.explain("--nproc 2").exports("RANK=2 WORLD_SIZE=4");
}

#[test]
fn an_images_default_of_one_node_is_pointed_out() {
    job()
        .sagemaker(2, 2, "{}")
        .vars("RANK=0 WORLD_SIZE=1 MASTER_ADDR=localhost")
        .explain("")
        .warns("WORLD_SIZE sets the number of nodes to 1");
}

#[test]
fn a_launcher_inside_a_task_still_gives_the_ranks() {
    for (inner, rank) in [
        ("MASTER_ADDR=n1 WORLD_SIZE=8 RANK=6 LOCAL_RANK=2", 6),
        (&format!("{TORCHRUN} MASTER_ADDR=n2 RANK=0 LOCAL_RANK=0 GROUP_WORLD_SIZE=2"), 0),
    ] {
        job().vars(&srun(1, 1)).vars(inner).explain("").has_facts(json!({"rank": rank}));
    }
    let own_group = "MASTER_ADDR=127.0.0.1 WORLD_SIZE=2 RANK=1 LOCAL_RANK=1";
    job().vars(&srun(1, 0)).vars(own_group).explain("").has_facts(json!({"rank": 1}));
}

#[test]
fn a_launcher_that_stays_on_its_node_starts_a_job_of_one_node() {
    for (node, size, rank) in [(0, 2, 0), (0, 2, 1), (1, 2, 0), (1, 2, 1), (1, 4, 0), (1, 4, 3)] {
        let group = format!(
            "MASTER_ADDR=127.0.0.1 WORLD_SIZE={size} LOCAL_WORLD_SIZE={size} RANK={rank} \
             LOCAL_RANK={rank}"
        );
        let facts = json!({"num_nodes": 1, "rank": rank, "coordinator_host": "127.0.0.1"});
        for outer in [job().vars(&srun(1, node)), job().sagemaker(2, node + 1, "{}")] {
            outer.vars(&group).explain("").has_facts(facts.clone()).warns("meant to train alone");
        }
        job().vars(&group).explain("").has_facts(facts).has_no_warning();
    }
    job()
        .vars(&srun(1, 1))
        .vars("MASTER_ADDR=127.0.0.1 WORLD_SIZE=2 RANK=0 LOCAL_RANK=0")
        .refused("", &["RANK=0 makes this the first rank", "set LOCAL_WORLD_SIZE"]);
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#18618
#[test]
fn torchrun_beats_the_slurm_around_it() {
    job()
        .vars(&srun(1, 0))
        .vars(TORCHRUN)
        .explain("")
        .has_facts(json!({"rank": 1, "local_rank": 1}));
}
