//! Platforms without a test file of their own, and damaged or missing input on any platform.

use serde_json::json;

use crate::support::job;
use crate::support::variables::{open_mpi, srun};

#[test]
fn torque_tasks_that_would_share_a_rank_are_refused() {
    let task = |slot: usize| {
        job()
            .vars("PBS_JOBID=9.head PBS_NODENUM=1 PBS_TASKNUM=5 PBS_NUM_NODES=2 PBS_NUM_PPN=4")
            .env("PBS_VNODENUM", slot.to_string())
    };
    task(4).explain("").has_facts(json!({"node_rank": 1}));
    task(5).refused("", &["PBS_VNODENUM", "pbsdsh -u"]);
    // mpirun's daemon may have any slot.
    task(5).vars(&open_mpi(5, 8, 1, 4)).explain("").has_facts(json!({"rank": 5}));
}

#[test]
fn polyaxon_gives_its_descriptions_unless_switched_off() {
    let job = job().vars(
        r#"POLYAXON_EXPERIMENT_INFO={"project_name":"p","experiment_name":"p.3","experiment_group_name":null} POLYAXON_LOG_LEVEL=INFO
           POLYAXON_REFS_OUTPUTS_PATHS={"jobs":["/j"]} POLYAXON_PARAMS={"lr":1.10,"big":1E5} POLYAXON_CLUSTER={"master":["m:1"],"ps":[]}"#,
    );
    let meta = json!({"project_name": "p", "experiment_name": "p.3", "log_level": "INFO", "refs_outputs_paths": r#"{"jobs":["/j"]}"#});
    job.explain("").has_facts(json!({"id": "p.3", "meta": meta})).exports(
        r#"TRAINIT_JOB_PARAM_LR=1.10 TRAINIT_JOB_PARAMS={"lr":1.10,"big":1E5} TF_CONFIG="#,
    );
    for switch in ["true", "1", " Yes\r"] {
        job.clone()
            .env("POLYAXON_NO_OP", switch)
            .env("POLYAXON_CLUSTER", "{")
            .explain("")
            .has_facts(json!({"platforms": ["local"]}));
    }
    job.env("POLYAXON_NO_OP", "false").explain("").has_facts(json!({"platforms": ["polyaxon"]}));
}

#[test]
fn bad_input_starts_nothing_and_is_named() {
    let cluster = r#"POLYAXON_CLUSTER={"master":["m:1"]}"#;
    let faults = [
        (r#"TF_CONFIG={"cluster":"#, ["TF_CONFIG", "invalid JSON"]),
        ("TF_CONFIG=[1]", ["TF_CONFIG", "not a JSON object"]),
        (r#"TF_CONFIG={"cluster":{"worker":["a:99999"]}}"#, ["TF_CONFIG", "port"]),
        (r#"TF_CONFIG={"cluster":{"worker":["a:1","a:1"]}}"#, ["TF_CONFIG", "twice"]),
        (
            r#"TF_CONFIG={"cluster":{"worker":["a:1"]},"task":{"type":"wroker","index":0}}"#,
            ["TF_CONFIG", "wroker"],
        ),
        (
            r#"TF_CONFIG={"cluster":{"worker":["a:1"]},"task":{"type":"worker","index":-1}}"#,
            ["TF_CONFIG", "index"],
        ),
        (
            &format!(r#"{cluster} POLYAXON_TASK_INFO={{"type":"worker","index":0}}"#),
            ["POLYAXON_TASK_INFO", "out of range"],
        ),
        (&format!("{cluster} POLYAXON_PARAMS={{"), ["POLYAXON_PARAMS", "invalid JSON"]),
        (r#"SM_HOSTS=["a","b"] SM_CURRENT_HOST=c"#, ["SM_CURRENT_HOST", "not among"]),
        (r#"SM_HOSTS=["a" SM_CURRENT_HOST=a"#, ["SM_HOSTS", "invalid JSON"]),
        ("AZ_BATCHAI_MOUNT_ROOT=/m AZ_BATCHAI_NUM_GPUS=two", ["AZ_BATCHAI_NUM_GPUS", "two"]),
        (
            "SKYPILOT_NODE_RANK=0 SKYPILOT_NODE_IPS=a,b SKYPILOT_NUM_NODES=3",
            ["SKYPILOT_NUM_NODES", "agree"],
        ),
        ("VC_WORKER_HOSTS=a,b", ["VC_WORKER_HOSTS", "TRAINIT_NODE_RANK"]),
        (
            &format!("{} SLURM_STEP_TASKS_PER_NODE=3,3", srun(2, 0)),
            ["SLURM_STEP_TASKS_PER_NODE", "agree"],
        ),
    ];
    for (variables, words) in faults {
        job().vars(variables).refused("", &words);
    }
}

#[test]
fn input_with_one_plain_meaning_is_accepted() {
    let hosts = [
        "\u{feff}[\"a\", \"b\"]\r\n",
        "['a', 'b']",
        "a, b",
        r#"'["a","b"]'"#,
        r#""[\"a\",\"b\"]""#,
    ];
    for list in hosts {
        job()
            .env("SM_HOSTS", list)
            .env("SM_CURRENT_HOST", " \"B\"\r")
            .explain("")
            .has_facts(json!({"hosts": ["a", "b"], "node_rank": 1}));
    }
    let config = r#" {"cluster": {"Worker": [" a:1", "grpc://b:1"], "ps": null}, "task": {"type": "WORKER", "index": "1"}} "#;
    job()
        .env("TF_CONFIG", config)
        .explain("")
        .has_facts(json!({"hosts": ["a", "b"], "node_rank": 1}));
}

#[test]
fn a_missing_piece_is_named_and_never_means_one_node() {
    let incomplete = [
        (
            r#"POLYAXON_EXPERIMENT_INFO={} POLYAXON_CLUSTER= POLYAXON_TASK_INFO={"type":"worker","index":1}"#,
            "POLYAXON_CLUSTER",
        ),
        (r#"POLYAXON_CLUSTER={"master":["a:1"],"worker":["b:1"]}"#, "POLYAXON_TASK_INFO"),
        (r#"TF_CONFIG={"task":{"type":"worker","index":1}}"#, "cluster in TF_CONFIG"),
        ("AZ_BATCHAI_MOUNT_ROOT=/m AZ_BATCHAI_PS_HOSTS=a:1", "AZ_BATCHAI_WORKER_HOSTS"),
        ("AWS_BATCH_JOB_ID=j AWS_BATCH_JOB_NODE_INDEX=1", "AWS_BATCH_JOB_NUM_NODES"),
        ("SKYPILOT_NODE_RANK=1", "SKYPILOT_NODE_IPS"),
        ("TPU_WORKER_HOSTNAMES=a,b", "TPU_WORKER_ID"),
        (r#"SM_HOSTS=["a","b"]"#, "SM_CURRENT_HOST"),
    ];
    for (variables, missing) in incomplete {
        let explained =
            job().vars(variables).explain("").exports("RANK= JAX_PROCESS_ID=").warns(missing);
        assert_ne!(explained.plan["job"]["num_nodes"], 1, "{variables}");
        job().vars(variables).refused("--export torch", &[missing]);
    }
}

#[test]
fn platforms_without_a_reader_of_their_own_work_as_the_manual_says() {
    let stated = "--num-nodes 2 --node-rank 1 --coordinator-host";
    let pai_dlc = "MASTER_ADDR=a MASTER_PORT=23456 RANK=1 WORLD_SIZE=2 NPROC_PER_NODE=2";
    let model_arts = "MA_NUM_HOSTS=2 VC_TASK_INDEX=1 VC_WORKER_HOSTS=j-worker-0.j,j-worker-1.j";
    let clearml = "MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 RANK=1 NODE_RANK=1 WORLD_SIZE=2";
    // Modal gives IPv6 addresses.
    for (variables, options, first) in [
        (pai_dlc, String::new(), "a"),
        (model_arts, String::new(), "j-worker-0.j"),
        (clearml, format!("{stated} 10.0.0.1"), "10.0.0.1"),
        ("", format!("{stated} fdaa:1::2"), "fdaa:1::2"),
    ] {
        let explained = job().vars(variables).explain(&format!("{options} --nproc 2"));
        explained.worker_has(1, &format!("RANK=3 WORLD_SIZE=4 MASTER_ADDR={first}"));
    }
    job()
        .vars(clearml)
        .vars("RANK=2 WORLD_SIZE=4")
        .refused(&format!("{stated} 10.0.0.1 --nproc 2"), &["whatever set RANK put several"]);
}

#[test]
fn names_that_collide_get_a_warning_and_no_variable() {
    let job = job().sagemaker(1, 1, r#"{"a-b":"1","a_b":"2","c":"3"}"#);
    job.explain("").exports("TRAINIT_JOB_PARAM_A_B= TRAINIT_JOB_PARAM_C=3").warns("a-b, a_b");
}

#[test]
fn every_vertex_pool_that_rank_runs_through_trains() {
    let pools =
        json!({"workerpool0": ["a:1"], "workerpool1": ["b:1"], "workerpool2": ["c:1", "d:1"]});
    let jobs = json!({"chief": ["a:1"], "worker": ["b:1"], "ps": ["c:1", "d:1"]});
    let tasks = [(0, "chief", 0), (1, "worker", 0), (2, "ps", 0), (2, "ps", 1)];
    for (rank, (pool, name, index)) in tasks.into_iter().enumerate() {
        let task = json!({"type": format!("workerpool{pool}"), "index": index});
        let node = job()
            .vars(&format!("CLOUD_ML_JOB_ID=1 MASTER_ADDR=a WORLD_SIZE=4 RANK={rank}"))
            .env("CLUSTER_SPEC", json!({"cluster": pools, "task": task}).to_string());
        let facts = json!({"hosts": ["a", "b", "c", "d"], "node_rank": rank});
        node.explain("").has_facts(facts.clone()).has_no_warning();
        let config = json!({"cluster": jobs, "task": {"type": name, "index": index}});
        node.env("TF_CONFIG", config.to_string()).explain("").has_facts(facts);
    }
}

/// Another tool got this wrong: Lightning-AI/pytorch-lightning#10216
#[test]
fn large_lsf_jobs_are_read_from_the_rank_file() {
    let script = job()
        .vars("LSB_JOBID=7 LSB_HOSTS= LSB_DJOB_RANKFILE=/ranks")
        .file("/ranks", "b\nb\na\na\n");
    script.explain("").has_facts(json!({"hosts": ["b", "a"], "role": "launcher"}));
}
