//! A job of one node: when that is worth a warning, and when it is not.

use serde_json::json;

use crate::support::job;
use crate::support::variables::{TORCHRUN, open_mpi, srun};

#[test]
fn one_node_among_signs_of_more_gets_a_warning() {
    for sign in [
        "NNODES=4",
        "NNODES=1:4",
        "NUM_NODES=2",
        "NODE_RANK=1",
        "WORLD_SIZE=16",
        "RANK=3",
        "SLURM_JOB_NUM_NODES=2",
        "ACME_NODE_COUNT=2",
        "ACME_NUM_HOSTS=2",
        "ACME_WORKER_NUM=2",
        "ACME_MACHINE_RANK=1",
        "ACME_NODE_INDEX=1",
        "ACME_RANK=1",
        "SLURM_PROCID=1",
        "JAX_PROCESS_ID=1",
        "num_machines=2",
    ] {
        for options in ["", "--nproc 2"] {
            job().vars(sign).explain(options).has_facts(json!({"num_nodes": 1})).warns(sign);
        }
        for chosen in ["--num-nodes 1", "--platform local"] {
            job().vars(sign).explain(chosen).has_no_warning();
        }
    }
    job().sagemaker(1, 1, "{}").vars("NNODES=2").explain("").warns("NNODES=2");
}

#[test]
fn an_ordinary_machine_or_one_node_job_stays_quiet() {
    let step = "SLURM_STEP_NODELIST=n1 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=2 \
                SLURM_STEP_TASKS_PER_NODE=2 SLURM_JOB_NUM_NODES=2";
    for variables in [
        "NODE_VERSION=22 NUM_WORKERS=8 LORA_RANK=16 QLORA_RANK=8 MAX_NODES=9 NUMA_NODE_COUNT=2",
        "CI_NODE_TOTAL=4 CI_NODE_INDEX=2 CIRCLE_NODE_TOTAL=4 PYTEST_XDIST_WORKER_COUNT=4",
        "NNODES=1 NODE_RANK=0 RANK=0 WORLD_SIZE=8 NPROC_PER_NODE=8",
        "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_JOB_NUM_NODES=2",
        "JOB_COMPLETION_INDEX=3 AWS_BATCH_JOB_ID=j AWS_BATCH_JOB_ARRAY_INDEX=3",
        "BATCH_TASK_INDEX=3 BATCH_TASK_COUNT=4 BATCH_NODE_COUNT=4 BATCH_NODE_INDEX=3",
        &format!("{TORCHRUN} ROLE_RANK=1 ROLE_WORLD_SIZE=2"),
        &format!("{} OMPI_COMM_WORLD_NODE_RANK=1 PMIX_RANK=1", open_mpi(1, 2, 1, 2)),
        &format!("{} {step}", srun(2, 1)),
    ] {
        job().vars(variables).explain("").has_facts(json!({"num_nodes": 1})).has_no_warning();
    }
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#18137 and jax-ml/jax#30073
#[test]
fn a_pod_or_a_few_slurm_variables_make_no_cluster() {
    for variables in [
        "KUBERNETES_SERVICE_HOST=10.96.0.1 KUBERNETES_PORT=tcp://10.96.0.1:443",
        "SLURM_JOB_ID=7 SLURM_NTASKS=4",
    ] {
        job()
            .vars(variables)
            .explain("")
            .has_facts(json!({"platforms": ["local"]}))
            .has_no_warning();
    }
}
