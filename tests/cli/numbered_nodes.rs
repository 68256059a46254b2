//! The platforms that number their nodes, where their variables are incomplete or misleading.

use serde_json::json;

use crate::support::job;
use crate::support::variables::TORCHRUN;

const RUNPOD: &str = "PRIMARY_ADDR=10.0.0.2 PRIMARY_PORT=7 MASTER_ADDR=10.0.0.2 MASTER_PORT=7 \
                      NUM_NODES=2 NODE_RANK=1 NUM_TRAINERS=2 WORLD_SIZE=4";
const MOSAICML: &str = "MOSAICML_PLATFORM=True MASTER_ADDR=m NODE_RANK=1";
const ASCEND: &str = "MINDX_TASK_ID=j MASTER_ADDR=m MASTER_PORT=2222";

#[test]
fn a_world_size_that_counts_devices_is_left_to_the_launcher() {
    let mosaicml = format!("{MOSAICML} WORLD_SIZE=4 LOCAL_WORLD_SIZE=2");
    let ascend = format!("{ASCEND} RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 LOCAL_RANK=0,1");
    for variables in [RUNPOD, &mosaicml, &ascend] {
        let node = job().vars(variables);
        node.explain("torchrun x.py").exports("WORLD_SIZE=4 PET_NNODES=2 PET_NODE_RANK=1");
        node.explain("--nproc 2").worker_has(1, "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1");
        node.explain("python x.py").warns("WORLD_SIZE is already 4");
        let nested = node.run("--nproc 2 trainit printenv TRAINIT_JOB_WORLD_SIZE").succeeded();
        assert_eq!(nested, "4\n4\n");
        node.vars(TORCHRUN).explain("").has_facts(json!({"num_nodes": 1, "rank": 1}));
    }
    let alone = job().vars(RUNPOD).vars("NUM_NODES=1 NODE_RANK=0 RANK=0 WORLD_SIZE=2");
    alone.explain("").has_facts(json!({"num_nodes": 1})).has_no_warning();
}

#[test]
fn a_node_without_devices_is_still_a_node() {
    let cpus = job().vars(MOSAICML).vars("WORLD_SIZE=3 LOCAL_WORLD_SIZE=0");
    cpus.explain("").has_facts(json!({"num_nodes": 3}));
    let master = job().vars(ASCEND).vars("RANK=0 WORLD_SIZE=16 LOCAL_WORLD_SIZE=0 LOCAL_RANK=-1");
    master.explain("").has_facts(json!({"node_rank": null})).warns("without NPUs");
}

#[test]
fn what_is_no_cluster_stays_one_node() {
    for variables in [
        "RUNPOD_POD_ID=p NUM_NODES=1 NODE_RANK=0",
        "MOSAICML_PLATFORM=false",
        "MOSAICML_PLATFORM=true",
        "DET_TASK_ID=t DET_TASK_TYPE=NOTEBOOK",
        "_CONDOR_SLOT=slot1 _CONDOR_JOB_AD=/ad",
        "BEAKER_REPLICA_RANK=0 BEAKER_REPLICA_COUNT=1",
        "MLP_ROLE=worker MLP_ROLE_INDEX=0 MLP_WORKER_NUM=1 MLP_WORKER_0_HOST=a",
        "BT_GROUP_SIZE=1 BT_NODE_RANK=0",
        "MINDX_TASK_ID=j",
    ] {
        let explained = job().vars(variables).explain("").has_facts(json!({"num_nodes": 1}));
        explained.exports("RANK=").has_no_warning();
    }
    let shard = job().vars("BEAKER_REPLICA_RANK=2 BEAKER_REPLICA_COUNT=4").explain("");
    shard.has_facts(json!({"num_nodes": 1})).warns("leader selection");
}

#[test]
fn a_missing_piece_is_named() {
    for (variables, missing) in [
        ("PRIMARY_ADDR=a NUM_NODES=2", "NODE_RANK"),
        ("MOSAICML_PLATFORM=true NODE_RANK=1", "NUM_NODES"),
        ("MLP_ROLE=WORKER MLP_ROLE_INDEX=1 MLP_WORKER_NUM=2", "MLP_WORKER_0_HOST"),
        ("LEPTON_JOB_WORKER_INDEX=1 LEPTON_JOB_TOTAL_WORKERS=2", "LEPTON_SUBDOMAIN"),
        ("DSTACK_NODE_RANK=1 DSTACK_NODES_NUM=2", "DSTACK_MASTER_NODE_IP"),
        ("DET_TASK_ID=t DET_TASK_TYPE=TRIAL", "rendezvous.json"),
        ("MF_WORLD_SIZE=2 MF_MASTER_ADDR=a", "MF_WORKER_REPLICA_INDEX"),
        ("BEAKER_REPLICA_RANK=1 BEAKER_LEADER_REPLICA_HOSTNAME=a", "BEAKER_REPLICA_COUNT"),
        ("BT_GROUP_SIZE=2 BT_NODE_RANK=1", "BT_LEADER_ADDR"),
        ("_CONDOR_NPROCS=2 _CONDOR_PROCNO=1", "_CONDOR_JOB_AD"),
        ("MINDX_TASK_ID=j MASTER_ADDR=m RANK=1", "WORLD_SIZE"),
    ] {
        let explained = job().vars(variables).explain("").exports("JAX_PROCESS_ID=").warns(missing);
        assert_ne!(explained.plan["job"]["num_nodes"], 1, "{variables}");
    }
}

#[test]
fn contradictions_start_nothing() {
    for (variables, blamed) in [
        (&format!("{RUNPOD} NODE_RANK=2")[..], "NODE_RANK"),
        (&format!("{MOSAICML} WORLD_SIZE=12 LOCAL_WORLD_SIZE=8"), "LOCAL_WORLD_SIZE"),
        ("MLP_ROLE=WORKER MLP_ROLE_INDEX=2 MLP_WORKER_ALL_HOSTS=a,b", "MLP_ROLE_INDEX"),
        ("MLP_ROLE=WORKER MLP_ROLE_INDEX=0 MLP_WORKER_NUM=3 MLP_WORKER_ALL_HOSTS=a", "_NUM"),
        ("DSTACK_NODE_RANK=0 DSTACK_NODES_NUM=3 DSTACK_NODES_IPS=a,b", "DSTACK_NODES_NUM"),
        ("MF_WORLD_SIZE=2 MF_WORKER_REPLICA_INDEX=1", "MF_WORKER_REPLICA_INDEX"),
        ("_CONDOR_NPROCS=two _CONDOR_PROCNO=0", "_CONDOR_NPROCS"),
    ] {
        job().vars(variables).refused("", &[blamed]);
    }
    job()
        .vars("DET_TASK_ID=t")
        .file(
            "/run/determined/info/rendezvous.json",
            r#"{"container_addrs":["a"],"container_rank":1}"#,
        )
        .refused("", &["rendezvous.json", "container_rank"]);
}

#[test]
fn a_volcengine_index_counts_within_its_role() {
    let task = |role: &str| {
        job()
            .vars("MLP_CHIEF_NUM=1 MLP_CHIEF_0_HOST=c MLP_CHIEF_0_PORT=7 MLP_PS_ALL_HOSTS=p")
            .vars(&format!("MLP_WORKER_ALL_HOSTS=a,b MLP_ROLE={role} MLP_ROLE_INDEX=0"))
            .explain("")
    };
    task("worker").exports("RANK=1 WORLD_SIZE=3 MASTER_ADDR=c MASTER_PORT=7");
    task("PS").has_facts(json!({"role": "ps", "node_rank": null}));
}

#[test]
fn a_list_that_cannot_name_every_node_gives_no_hosts() {
    let dstack = job().vars("DSTACK_NODE_RANK=2 DSTACK_NODES_NUM=3 DSTACK_MASTER_NODE_IP=a");
    for list in ["a\n\nc", "a\nb\n", "a\na\nc"] {
        let explained = dstack.clone().env("DSTACK_NODES_IPS", list).explain("");
        explained.has_facts(json!({"hosts": null})).exports("RANK=2 WORLD_SIZE=3 MASTER_ADDR=a");
    }
    let slot = job().on("b").vars("_CONDOR_NPROCS=2 _CONDOR_PROCNO=1 _CONDOR_JOB_AD=/ad");
    for (slots, coordinator) in [("s@a,s@b", "a"), ("s1@b,s2@b", "b"), ("s@b,s@a", ""), ("s@a", "")]
    {
        let explained =
            slot.clone().file("/ad", format!("RemoteHosts = \"{slots}\"\n")).explain("");
        explained.has_facts(json!({"num_nodes": 2})).exports(&format!("MASTER_ADDR={coordinator}"));
    }
}

#[test]
fn a_local_metaflow_run_may_meet_on_loopback() {
    job()
        .vars("MF_PARALLEL_NUM_NODES=2 MF_PARALLEL_NODE_INDEX=1 MF_PARALLEL_MAIN_IP=127.0.0.1")
        .explain("--export torch")
        .exports("RANK=1 MASTER_ADDR=127.0.0.1")
        .has_no_warning();
}
