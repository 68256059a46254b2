//! SageMaker's variables, hyperparameters and toolkit.

use crate::support::job;

#[test]
fn sagemakers_lesser_variables_are_set_too() {
    let plain = job().sagemaker(1, 1, "{}").explain("");
    assert_eq!(plain.var(0, "SM_FRAMEWORK_MODULE"), Some(""));
    plain.exports("SM_NUM_NEURONS=0 SM_DISTRIBUTION_INSTANCE_GROUPS=[] SM_TOPOLOGY=");
    job()
        .sagemaker(1, 1, r#"{"sagemaker_mpi_enabled":"true"}"#)
        .vars("SAGEMAKER_TRAINING_MODULE=m:main")
        .file("/dev/neuron0", "")
        .file("/sys/devices/virtual/neuron_device/neuron0/core_count", "2\n")
        .explain("")
        .exports(r#"SM_DISTRIBUTION_INSTANCE_GROUPS=["homogeneousCluster"]"#)
        .exports("SM_NUM_NEURONS=2 SM_FRAMEWORK_MODULE=m:main");
}

#[test]
fn sagemaker_scripts_get_the_toolkits_variables_from_the_files_alone() {
    let job = job().sagemaker(
        2,
        2,
        r#"{"batch-size":"32","opt":"\"adam\"","amp":"true","sagemaker_program":"\"train.py\""}"#,
    );
    let variables = r#"SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-2 SM_CHANNEL_TRAIN=/opt/ml/input/data/train SM_MODEL_DIR=/opt/ml/model
        SM_HP_BATCH-SIZE=32 SM_HP_AMP=true SM_HPS={"amp":true,"batch-size":32,"opt":"adam"} SM_USER_ENTRY_POINT=train.py"#;
    job.explain("").exports(variables);
    job.explain("--export none").exports("SM_HOSTS=");
    job.clone().sagemaker(2, 2, "\n").explain("").warns("hyperparameters.json is empty");
    job.env("SM_MODEL_DIR", "/mine")
        .explain("")
        .exports("SM_MODEL_DIR=/mine TRAINIT_JOB_OUTPUT_MODEL=/mine");
}

/// Another tool got this wrong: aws/amazon-sagemaker-examples#522
#[test]
fn a_custom_sagemaker_image_gets_the_variables() {
    let resources = r#"{"current_host":"algo-1","hosts":["algo-1"]}"#;
    job()
        .file("/opt/ml/input/config/resourceconfig.json", resources)
        .explain("")
        .exports("SM_CURRENT_HOST=algo-1 SM_MODEL_DIR=/opt/ml/model");
}

/// Another tool got this wrong: aws/sagemaker-training-toolkit#128
/// and aws/sagemaker-python-sdk#5317
#[test]
fn hyperparameters_are_neither_split_nor_left_quoted() {
    let job = job().sagemaker(1, 1, r#"{"key":"a b","k":"\"x\"","lr":"1e-5","zip":"007"}"#);
    assert_eq!(
        job.explain("--args params x").argv()[1..],
        ["-k", "x", "--key", "a b", "--lr", "1e-5", "--zip", "007"]
    );
}

#[test]
fn a_command_that_runs_mpirun_gets_no_identity_to_pass_on() {
    let none = "RANK= WORLD_SIZE= JAX_PROCESS_ID= TF_CONFIG= SM_CURRENT_HOST=algo-1";
    for mode in ["mpi", "distributed_dataparallel", "pytorch_ddp"] {
        let node = job().sagemaker(2, 1, &format!(r#"{{"sagemaker_{mode}_enabled":"true"}}"#));
        node.explain("/usr/local/bin/train").exports(none).has_no_warning();
        node.explain("python x.py train").exports("RANK=0");
    }
    let node = job().sagemaker(2, 1, "{}");
    node.explain("/usr/local/bin/train").exports("RANK=0");
    node.explain("horovodrun -np 2 python x.py").exports(none);
}
