//! Kubernetes: Indexed Jobs, JobSets and Kubeflow's operators.

use serde_json::json;

use crate::support::job;
use crate::support::variables::open_mpi;

/// Another tool got this wrong: kubernetes/kubernetes#106009
#[test]
fn an_indexed_pod_is_not_told_the_size() {
    job()
        .indexed_pod(1)
        .explain("")
        .exports("RANK= WORLD_SIZE= TF_CONFIG=")
        .warns("TRAINIT_NUM_NODES");
}

#[test]
fn an_indexed_job_is_given_its_size_or_its_hosts() {
    let pod = job().indexed_pod(1);
    pod.explain("").exports("RANK= TF_CONFIG=").warns("TRAINIT_NUM_NODES");
    let hosts = ["train-0.peers.ml.svc.cluster.local", "train-1.peers.ml.svc.cluster.local"];
    pod.explain("--num-nodes 2")
        .has_facts(json!({"hosts": hosts}))
        .exports("RANK=1 WORLD_SIZE=2")
        .has_no_warning();
    pod.explain("--hosts other-[0-1].x,train-[0-1].x").exports("RANK=3 MASTER_ADDR=other-0.x");
    job()
        .indexed_pod(2)
        .refused("--hosts train-[0-1].peers", &["JOB_COMPLETION_INDEX", "out of range"]);
}

#[test]
fn numbers_that_restart_in_each_slice_or_job_are_pointed_out() {
    let worker = job().vars(
        "TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=c,d MEGASCALE_NUM_SLICES=2 MEGASCALE_SLICE_ID=1 \
         MEGASCALE_COORDINATOR_ADDRESS=a",
    );
    for (per_slice, name) in [
        ("JAX_COORDINATOR_ADDRESS=a:1 JAX_NUM_PROCESSES=2 JAX_PROCESS_ID=1", "JAX_PROCESS_ID"),
        ("PET_MASTER_ADDR=a PET_NNODES=2 PET_NODE_RANK=1", "PET_NODE_RANK"),
    ] {
        let explained = worker.clone().vars(per_slice).explain("");
        explained.has_facts(json!({"num_nodes": 4, "node_rank": 3})).warns(name);
    }
    let pod = |name: &str| {
        let hosts = format!("10.0.0.9 {name}.set.ml.svc.cluster.local {name}\n");
        job().on(name).vars("JOB_COMPLETION_INDEX=0").file("/etc/hosts", hosts)
    };
    pod("set-workers-0-0").explain("--num-nodes 2").has_no_warning();
    pod("set-workers-1-0").explain("--num-nodes 2").warns("JobSet");
    let listed = pod("set-workers-1-0").explain("--hosts set-workers-[0-1]-0.set");
    listed.exports("RANK=1").has_no_warning();
}

#[test]
fn a_pytorchjob_is_read_in_each_of_its_shapes() {
    let no_master = job().vars("PET_NNODES=3");
    no_master.explain("").exports("RANK=").warns("PET_NODE_RANK");
    no_master.clone().on("b").explain("--hosts a,b").has_facts(json!({"platforms": ["local"]}));
    no_master.indexed_pod(1).explain("").exports("RANK=1 WORLD_SIZE=3").has_no_warning();
    job().vars("PET_NNODES=2:4").explain("").has_facts(json!({"num_nodes": null}));
    job().vars("PET_NNODES=1").explain("").has_facts(json!({"platforms": ["local"]}));

    for rank in 0..3 {
        let pod = job().vars(&format!(
            "MASTER_ADDR=m WORLD_SIZE=3 RANK={rank} PET_NODE_RANK={rank} PET_NNODES=2:2 \
             PET_RDZV_ENDPOINT=w:1 PET_RDZV_BACKEND=c10d"
        ));
        pod.explain("torchrun x.py").has_facts(json!({"num_nodes": null})).has_no_warning();
    }

    let pod = job().vars("MASTER_ADDR=m WORLD_SIZE=16 RANK=1 PET_NODE_RANK=1 PET_NNODES=2");
    pod.explain("torchrun x.py").exports("WORLD_SIZE=16").has_no_warning();
    pod.explain("python x.py").warns("WORLD_SIZE is already 16");
}

/// Another tool got this wrong: kubeflow/trainer#1790
#[test]
fn a_world_size_that_counts_pods_is_multiplied() {
    let pod = job().vars("MASTER_ADDR=m WORLD_SIZE=2 RANK=1 CUDA_VISIBLE_DEVICES=0,1,2,3");
    pod.explain("--nproc gpu").exports("RANK=4 WORLD_SIZE=8").worker_has(3, "RANK=7");
}

#[test]
fn every_sparse_tf_config_passes_through() {
    let configs = [
        r#"{"cluster":{"worker":{"0":"w:1"},"ps":null},"task":{"type":"worker","index":0}}"#,
        r#"{"cluster":{"worker":{},"ps":["p1:1"]},"task":{"type":"ps","index":1}}"#,
        r#"{"cluster":{"worker":{},"ps":[]},"task":{"type":"chief","index":0}}"#,
        r#"{"sparseCluster":{"worker":{"3":"w:1"},"ps":[]},"task":{"type":"worker","index":3}}"#,
    ];
    for config in configs {
        job()
            .env("TF_CONFIG", config)
            .explain("")
            .has_facts(json!({"num_nodes": null}))
            .exports(&format!("TF_CONFIG={config} RANK="))
            .has_no_warning();
    }
}

#[test]
fn only_open_mpi_4_starts_on_a_launcher_that_is_listed_last() {
    let rank = |name: &str, rank: usize| {
        job()
            .on(name)
            .vars("KUBERNETES_SERVICE_HOST=10.96.0.1 OMPI_MCA_orte_default_hostfile=/h")
            .vars(&open_mpi(rank, 2, 0, 1))
            .file("/h", "j-node-0\nj-launcher-0\n")
    };
    for (node, name) in ["j-launcher-0", "j-node-0"].into_iter().enumerate() {
        let explained = rank(name, node).vars("OMPI_MCA_orte_hnp_uri=1.0").explain("");
        explained.exports(&format!("NODE_RANK={node} MASTER_ADDR=j-launcher-0"));
    }
    rank("j-launcher-0", 1).explain("").exports("NODE_RANK=1 MASTER_ADDR=j-node-0");
}
