//! Azure ML and Batch AI.

use serde_json::json;

use crate::support::job;
use crate::support::variables::open_mpi;

const BATCH_AI_TASKS: &str = "AZ_BATCHAI_MOUNT_ROOT=/m \
                              AZ_BATCHAI_WORKER_HOSTS=10.0.0.4:2223,10.0.0.5:2222 \
                              AZ_BATCHAI_PS_HOSTS=10.0.0.4:2222";

#[test]
fn batch_ai_gives_its_directories_and_gpus() {
    for gpus in ["AZ_BATCHAI_NUM_GPUS=4", "AZ_BATCHAI_NUM_GPUS_PER_NODE=4"] {
        let variables = "AZ_BATCHAI_MOUNT_ROOT=/m AZ_BATCHAI_INPUT_a=/i \
                         AZ_BATCHAI_OUTPUT_MODEL=/o AZ_BATCHAI_PREV_OUTPUT_MODEL=/p";
        let facts = json!({"num_gpus": 4, "inputs": {"a": "/i"}, "outputs": {"MODEL": "/o"}, "meta": {"mount_root": "/m", "prev_output_model": "/p"}});
        job()
            .vars(variables)
            .vars(gpus)
            .explain("")
            .has_facts(facts)
            .exports("TRAINIT_JOB_INPUT_A=/i TRAINIT_JOB_META_MOUNT_ROOT=/m");
    }
}

#[test]
fn batch_ai_tells_ps_from_worker_only_where_it_can() {
    let task =
        |index: usize| job().vars(BATCH_AI_TASKS).env("AZ_BATCHAI_TASK_INDEX", index.to_string());
    task(1).explain("").has_facts(json!({"role": "worker", "node_rank": 1})).has_no_warning();
    task(0).on("10.0.0.4").explain("").exports("TF_CONFIG= RANK=").warns("TRAINIT_ROLE");
    assert_eq!(
        task(0).explain("--role ps").tf_config(0)["task"],
        json!({"type": "ps", "index": 0})
    );
    task(2).refused("", &["AZ_BATCHAI_TASK_INDEX", "out of range"]);
}

#[test]
fn batch_ai_workers_may_share_a_node_and_need_no_ps() {
    let job = job().vars(
        "AZ_BATCHAI_MOUNT_ROOT=/m AZ_BATCHAI_WORKER_HOSTS=a:1,a:2,b:1,b:2 AZ_BATCHAI_PS_HOSTS= \
         AZ_BATCHAI_TASK_INDEX=3",
    );
    let explained = job
        .explain("")
        .has_facts(json!({"hosts": ["a", "b"], "node_rank": 1}))
        .exports("RANK=3 WORLD_SIZE=4 LOCAL_RANK=1");
    assert_eq!(explained.tf_config(0)["cluster"], json!({"worker": ["a:1", "a:2", "b:1", "b:2"]}));
}

/// Another tool got this wrong: microsoftarchive/BatchAI#15 and yahoo/TensorFlowOnSpark#386
#[test]
fn a_cluster_may_lack_ps_and_be_given_a_chief() {
    let task =
        job().vars("AZ_BATCHAI_WORKER_HOSTS=a:1,b:1 AZ_BATCHAI_PS_HOSTS= AZ_BATCHAI_TASK_INDEX=1");
    let config = task.explain("--tf-chief chief").tf_config(0);
    assert_eq!(config["cluster"], json!({"chief": ["a:1"], "worker": ["b:1"]}));
    assert_eq!(config["task"], json!({"type": "worker", "index": 0}));
}

#[test]
fn azure_ml_names_an_input_once() {
    let twice = job().vars("AZUREML_RUN_ID=r AZURE_ML_INPUT_data=/d AZURE_ML_INPUT_DATA=/d");
    twice.explain("").exports("TRAINIT_JOB_INPUT_DATA=/d").has_no_warning();
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#13639,
/// and deepspeedai/DeepSpeed#826 for the address
#[test]
fn not_every_azure_node_is_node_0() {
    let rank = job()
        .vars("AZUREML_RUN_ID=r AZ_BATCH_MASTER_NODE=10.0.0.4:6000 PATH=")
        .vars(&open_mpi(2, 4, 0, 2));
    // Port 6000 is the Batch service's own.
    rank.explain("").exports("NODE_RANK=1 MASTER_ADDR=10.0.0.4 MASTER_PORT=29500");
}
