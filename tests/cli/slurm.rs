//! Slurm: which processes are tasks, their hosts, their GPUs and their ports.

use serde_json::json;

use crate::support::job;
use crate::support::variables::{SBATCH, srun};

#[test]
fn slurm_shells_arrays_and_resubmitted_scripts_are_no_steps() {
    let alone = json!({"num_nodes": 1, "rank": null});
    job().vars("SLURM_JOB_ID=7 SLURM_NTASKS=4").explain("").has_facts(alone.clone());
    for interactive in ["4294967290", "-6"] {
        job()
            .vars(&srun(1, 0))
            .env("SLURM_STEP_ID", interactive)
            .explain("")
            .has_facts(alone.clone());
    }
    job()
        .vars(SBATCH)
        .vars("SLURM_JOB_NODELIST=n1 SLURM_ARRAY_TASK_ID=5")
        .explain("")
        .has_facts(alone)
        .exports("RANK=");
    let resubmitted =
        job().vars(&srun(2, 0)).vars("SLURM_JOB_ID=8 SLURM_JOB_NODELIST=n[5-6] SLURMD_NODENAME=n5");
    resubmitted.explain("").has_facts(json!({"role": "launcher", "hosts": ["n5", "n6"]}));
}

#[test]
fn slurm_ports_differ_between_steps_and_jobs_and_stay_below_32768() {
    let port = |id: usize, step: usize| {
        let explained = job()
            .vars(&srun(2, 1))
            .vars(&format!("SLURM_JOB_ID={id} SLURM_STEP_ID={step}"))
            .explain("");
        let port = explained.plan["job"]["coordinator_port"].as_u64().unwrap();
        assert_eq!(explained.tf_config(0)["cluster"]["worker"][1], format!("n1:{}", port + 2));
        port
    };
    let mut ports: Vec<_> =
        (48_000..48_004).flat_map(|id| (0..5).map(move |step| port(id, step))).collect();
    ports.sort_unstable();
    assert!(
        ports.windows(2).all(|pair| pair[1] - pair[0] >= 32)
            && ports[0] > 1024
            && ports[19] < 32_700,
        "{ports:?}"
    );
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#20776
#[test]
fn srun_inside_salloc_is_a_step() {
    job().vars(&srun(2, 3)).vars("SLURM_JOB_NAME=interactive").explain("").exports("RANK=3");
}

#[test]
fn a_script_that_a_step_submitted_is_no_task() {
    let script = job().vars(&srun(2, 0)).vars(SBATCH);
    for evidence in ["SLURM_GTIDS=0", "SLURM_STEP_NODELIST=n2"] {
        let facts = json!({"role": "launcher", "hosts": ["n1", "n2"], "rank": null});
        script.clone().vars(evidence).explain("").has_facts(facts);
    }
    script.vars("SLURM_GTIDS=0,1").explain("").has_facts(json!({"rank": 0}));
    job().vars(&srun(1, 0)).vars("SLURM_GTIDS=0").explain("").has_facts(json!({"rank": 0}));
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#14896
/// and tensorflow/tensorflow#49956
#[test]
fn a_node_list_is_neither_cut_nor_unpadded() {
    for (list, first) in [("linux[1,2]", "linux1"), ("n[009-010]", "n009")] {
        let task = job().vars(&srun(1, 0)).vars(&format!(
            "SLURM_JOB_NODELIST={list} SLURM_STEP_NODELIST={list} SLURMD_NODENAME={first}"
        ));
        task.explain("").exports(&format!("MASTER_ADDR={first}"));
    }
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#17228
#[test]
fn under_an_arbitrary_distribution_the_coordinator_is_rank_0s_host() {
    let task = job()
        .vars(&srun(1, 0))
        .vars("SLURM_PROCID=1 SLURM_DISTRIBUTION=arbitrary SLURM_HOSTFILE=/order");
    task.explain("").exports("MASTER_ADDR=").warns("SLURM_HOSTFILE");
    task.clone()
        .file("/order", "n2\nn1\n")
        .explain("")
        .exports("MASTER_ADDR=n2 RANK=1 NODE_RANK=1");
    task.file("/order", "n1\nn2\n").explain("").exports("MASTER_ADDR=");
}

/// Another tool got this wrong: pytorch/ignite#3259
#[test]
fn a_local_rank_may_name_an_invisible_gpu() {
    let task = job().vars(&srun(4, 3)).vars("CUDA_VISIBLE_DEVICES=3");
    task.explain("").exports("LOCAL_RANK=3 JAX_LOCAL_DEVICE_IDS=0").warns("names no GPU");
}

/// Another tool got this wrong: jax-ml/jax#16788
#[test]
fn a_task_is_not_taken_for_a_gpu() {
    job()
        .vars(&srun(1, 1))
        .vars("CUDA_VISIBLE_DEVICES=0,1")
        .explain("")
        .exports("JAX_LOCAL_DEVICE_IDS=0,1");
}
