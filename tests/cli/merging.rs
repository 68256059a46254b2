//! How layers and stated facts merge.

use serde_json::json;

use crate::support::variables::{SBATCH, TF_CONFIG, TORCHRUN, open_mpi, srun};
use crate::support::{binary, job};

#[test]
fn a_node_finds_itself_whatever_the_letter_case_or_domain() {
    for (hosts, name) in [
        ("a,b", "B.cluster.local"),
        ("a.x,B.x", "b"),
        ("a.x,b.x", "b.y"),
        ("b.x,b.y", "b.y"),
        ("10.0.0.1,10.0.0.2", "10.0.0.2"),
    ] {
        job().on(name).explain(&format!("--hosts {hosts}")).exports("RANK=1");
    }
    job().on("c").refused("--hosts a,b", &["--hosts", "TRAINIT_NODE_RANK"]);
    job().on("b").refused("--hosts b.x,b.y", &["--hosts"]);
}

#[test]
fn a_node_finds_itself_by_address_except_in_a_replay() {
    let script = format!("{} --hosts 127.0.0.9,127.0.0.1 printenv RANK", binary());
    assert_eq!(job().shell(&script).succeeded(), "1\n");
    job().refused("--hosts 127.0.0.9,127.0.0.1", &["--hosts"]);
}

#[test]
fn stated_facts_beat_detection() {
    let node = job().sagemaker(2, 2, "{}");
    node.explain("--coordinator-host 127.0.0.1 --coordinator-port 5 --num-gpus 3")
        .has_facts(json!({"coordinator_host": "127.0.0.1", "coordinator_port": 5, "num_gpus": 3}));
    node.explain("--node-rank 0").exports("RANK=0 TRAINIT_JOB_ROLE_INDEX=0");
    node.explain("--hosts algo-2,algo-1").exports("RANK=0 MASTER_ADDR=algo-2");
    node.explain("--hosts ib-[1-2]").exports("RANK=1 MASTER_ADDR=ib-1");
    node.explain("--num-nodes 1")
        .has_facts(json!({"hosts": null, "node_rank": 0}))
        .exports("RANK= TF_CONFIG=");
}

#[test]
fn stated_facts_that_contradict_each_other_are_refused() {
    let node = job().on("b");
    node.refused("--hosts a,b --num-nodes 3", &["--hosts", "--num-nodes"]);
    node.refused("--hosts a,b --node-rank 2", &["--node-rank", "out of range"]);
    node.refused("--hosts a,b --role chief", &["--role", "node 1"]);
    node.refused("--hosts a,b --role-index 5", &["--role-index", "out of range"]);
    node.explain("--hosts a,b --coordinator-host b").warns("puts a first");
    node.env("TF_CONFIG", TF_CONFIG)
        .explain("--node-rank 0")
        .warns("does not describe this process");
}

#[test]
fn the_innermost_launcher_gives_the_ranks() {
    let standalone = job().vars(&srun(1, 1)).vars(TORCHRUN).explain("");
    standalone.has_facts(json!({"platforms": ["slurm", "torch-env"], "num_nodes": 1, "hosts": null, "rank": 1, "coordinator_port": 4444}));
    let on_one_node = job().vars(SBATCH).vars(&open_mpi(1, 2, 1, 2)).explain("");
    on_one_node
        .has_facts(json!({"num_nodes": 1, "role": "worker"}))
        .exports("RANK=1 MASTER_ADDR=127.0.0.1");
}

#[test]
fn a_launcher_gets_facts_but_no_framework_variables() {
    for (launcher, command) in [
        (job().vars(SBATCH), "python"),
        (job().on("n1").env("TRAINIT_HOSTS", "n1,n2"), "/usr/bin/mpirun.openmpi"),
    ] {
        launcher
            .explain(command)
            .exports(
                "TRAINIT_JOB_ROLE=launcher TRAINIT_JOB_HOSTS=n1,n2 RANK= MASTER_ADDR= TF_CONFIG= \
                 JAX_PROCESS_ID=",
            )
            .has_no_warning();
        launcher.run(&format!("--export torch {command}")).failed(125, &["launcher"]);
    }
}

#[test]
fn an_assumed_order_is_shown_and_a_rank_that_sees_through_it_fails() {
    let rank = |name: &str, rank: usize| job().on(name).vars(SBATCH).vars(&open_mpi(rank, 4, 0, 2));
    let explained = rank("n2", 2).explain("").exports("RANK=2 NODE_RANK=1 MASTER_ADDR=n1");
    assert!(explained.plan["sources"]["coordinator_host"].as_str().unwrap().contains("assumed"));
    rank("n2", 0).refused("", &["OMPI_COMM_WORLD_RANK=0", "TRAINIT_COORDINATOR_HOST"]);
    rank("n1", 2).refused("", &["not filled in order"]);
    rank("n2", 0).explain("--coordinator-host n2").exports("RANK=0 MASTER_ADDR=n2");
    rank("n2", 1).explain("").exports("RANK=1 NODE_RANK=1");
}

#[test]
fn mpirun_may_use_fewer_hosts_than_it_has() {
    job()
        .on("a")
        .vars(&open_mpi(1, 2, 1, 2))
        .explain("--hosts a,b")
        .exports("RANK=1 WORLD_SIZE=2 MASTER_ADDR=a TRAINIT_JOB_HOSTS=a");
    let unsure = job()
        .on("b")
        .vars(&open_mpi(1, 2, 0, 1))
        .vars("SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a,b,c")
        .explain("");
    unsure
        .has_facts(json!({"num_nodes": null}))
        .exports("RANK=1 MASTER_ADDR=a TF_CONFIG=")
        .warns("TRAINIT_HOSTS");
}

#[test]
fn platform_limits_what_is_detected() {
    let task = job().vars(&srun(1, 1)).env("TF_CONFIG", TF_CONFIG);
    task.explain("--platform SLURM").has_facts(json!({"platforms": ["slurm"], "num_nodes": 2}));
    task.explain("--platform slurm --platform tf_config")
        .has_facts(json!({"platforms": ["slurm", "tf-config"]}));
    task.explain("--platform flux").warns("flux");
    task.refused("--platform slrum", &["did you mean slurm"]);
}
