//! Several workers on a node.

use nix::libc::{SIGTERM, SIGUSR1};
use serde_json::{Value, json};

use crate::support::variables::{SBATCH, TF_CONFIG, TORCHRUN, open_mpi, srun};
use crate::support::{Job, Place, job};

#[test]
fn each_worker_gets_what_torchrun_would_give_it() {
    let expected = "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 GROUP_RANK=1 \
                    GROUP_WORLD_SIZE=2 ROLE_RANK=3 ROLE_WORLD_SIZE=4 ROLE_NAME=default
        MASTER_ADDR=a TORCHELASTIC_RUN_ID=trainit TORCHELASTIC_USE_AGENT_STORE= OMP_NUM_THREADS=1 \
                    PYTHONUNBUFFERED=1 TORCH_NCCL_ASYNC_ERROR_HANDLING=1
        JAX_PROCESS_ID=3 JAX_LOCAL_DEVICE_IDS=1 PET_NNODES= CUDA_VISIBLE_DEVICES=4,5";
    let node = job().on("b").vars("TRAINIT_HOSTS=a,b CUDA_VISIBLE_DEVICES=4,5");
    let explained = node
        .explain("--nproc gpu x %{TRAINIT_JOB_RANK}")
        .worker_has(1, expected)
        .has_facts(json!({"world_size": 4, "rank": null}));
    assert_eq!(explained.argv(), ["x", "2"]);
    assert_eq!(
        explained.tf_config(1),
        json!({"cluster": {"worker": ["a:2222", "a:2223", "b:2222", "b:2223"]}, "task": {"type": "worker", "index": 3}})
    );
    node.vars("OMP_NUM_THREADS=8").explain("--nproc 2").exports("OMP_NUM_THREADS=8");
    job().explain("--nproc 1").exports("RANK=0 LOCAL_RANK=0 OMP_NUM_THREADS= TF_CONFIG=");
}

#[test]
fn an_operators_per_node_values_are_replaced_and_that_is_logged() {
    for pod in 0..2 {
        let finished = job()
            .vars(&format!("MASTER_ADDR=m WORLD_SIZE=2 RANK={pod} LOCAL_WORLD_SIZE=2"))
            .run("--nproc 2 sh -c 'echo $RANK/$WORLD_SIZE'");
        let mut ranks: Vec<_> = finished
            .said(&["replaces the preset"])
            .succeeded()
            .lines()
            .map(str::to_owned)
            .collect();
        ranks.sort();
        assert_eq!(ranks, [pod * 2, pod * 2 + 1].map(|rank| format!("{rank}/4")));
    }
    let ranks = job().vars("RANK=1").run("--nproc 2 printenv RANK").succeeded();
    assert!(["0\n1\n", "1\n0\n"].contains(&ranks.as_str()), "{ranks}");
    let config = job().env("TF_CONFIG", TF_CONFIG).explain("--nproc 2").tf_config(1);
    assert_eq!(
        json!([config["cluster"]["worker"], config["task"]]),
        json!([["m:2", "a:2", "a:3", "b:3", "b:4"], {"type": "worker", "index": 4}])
    );
}

#[test]
fn the_env_file_holds_nothing_of_a_single_worker() {
    let text =
        job().vars("MASTER_ADDR=m WORLD_SIZE=2 RANK=0").run("--nproc 2 --print-env").succeeded();
    assert!(
        text.contains("export WORLD_SIZE='4'")
            && !text.contains(" RANK=")
            && !text.contains("JOB_RANK="),
        "{text}"
    );
}

#[test]
fn gpu_counts_what_is_visible() {
    let count = |job: Job| job.explain("--nproc gpu").plan["workers"].as_array().unwrap().len();
    let nvidia = || {
        ["nvidia2", "nvidia5", "nvidia7", "nvidiactl", "nvidia-uvm"]
            .iter()
            .fold(job(), |job, name| job.file(&format!("/dev/{name}"), ""))
    };
    let amd = || {
        ["kfd", "dri/card0", "dri/renderD128", "dri/renderD129"]
            .iter()
            .fold(job(), |job, name| job.file(&format!("/dev/{name}"), ""))
    };
    let masks = [
        ("0,1", 2),
        ("GPU-a1, GPU-b2", 2),
        ("0,1,-1,2", 2),
        ("MIG-a,MIG-b,MIG-c,MIG-d", 4),
        ("0,1,2,3,4", 3),
        ("", 1),
        ("-1", 1),
        ("0,1gpu, 2\r", 3),
        ("0,7,1", 1),
    ];
    for (mask, workers) in masks {
        assert_eq!(count(nvidia().env("CUDA_VISIBLE_DEVICES", mask)), workers, "{mask}");
    }
    // The driver shows none for these, as tests/gpu checks.
    for mask in ["3", "3,0", "0,1,1", "GPU-a,GPU-a", "\"0,1\"", ",0", "GPU-"] {
        let explained = nvidia().env("CUDA_VISIBLE_DEVICES", mask).explain("--nproc gpu");
        explained.has_facts(json!({"num_gpus": 0})).warns("no visible GPU (CUDA_VISIBLE_DEVICES)");
    }
    assert_eq!(
        [count(nvidia()), count(nvidia().vars("ROCR_VISIBLE_DEVICES=")), count(amd())],
        [3, 3, 2]
    );
    assert_eq!(count(job().vars("ROCR_VISIBLE_DEVICES=0,1,2 HIP_VISIBLE_DEVICES=0,1")), 2);
    job()
        .file("/dev/dri/renderD128", "")
        .explain("--nproc gpu")
        .has_facts(json!({"num_gpus": 0}))
        .warns("no visible GPU");
}

#[test]
fn workers_are_never_multiplied() {
    job().vars(TORCHRUN).refused("--nproc 2", &["torchrun"]);
    job().vars(TORCHRUN).on("a").refused("--nproc 2 --hosts a,b", &["torchrun"]);
    job().vars(&srun(2, 0)).refused("--nproc 2", &["srun"]);
    job().vars(&srun(2, 0)).refused("--nproc 2 --num-nodes 1", &["srun"]);
    job().vars(&open_mpi(0, 4, 0, 2)).refused("--nproc gpu", &["mpirun"]);
    job().vars(SBATCH).refused("--nproc 2", &["launcher"]);
    job().run("--nproc 2 torchrun x.py").failed(125, &["torchrun"]);
    job().indexed_pod(1).refused("--nproc 2", &["TRAINIT_NUM_NODES"]);
    job()
        .vars("MASTER_ADDR=m NODE_RANK=1 WORLD_SIZE=2")
        .refused("--nproc 2", &["TRAINIT_NUM_NODES"]);
}

#[test]
fn the_first_failure_stops_the_others_and_gives_the_status() {
    let mut live =
        job().start(Place::Subreaper, "--nproc 4 --label --report report probe serve {rank}");
    let [mut done, mut other, mut failing, mut another] =
        ["0", "1", "2", "3"].map(|rank| live.probe(rank));
    done.tell("exit 0");
    done.expect_end();
    live.signal(SIGUSR1);
    [&mut other, &mut failing, &mut another]
        .into_iter()
        .for_each(|worker| worker.expect_signal(SIGUSR1));
    failing.run(r"err No space left\n");
    failing.tell("exit 42");
    [&mut other, &mut another].into_iter().for_each(|worker| worker.expect_signal(SIGTERM));
    // The platform's own signal, which they have in effect had.
    live.signal(SIGTERM);
    other.run("await-looks");
    [other, another].iter_mut().for_each(|worker| worker.tell("exit 1"));
    let job = live.job.clone();
    live.finish().failed(42, &["rank 2 exited with status 42", "first on this node"]);
    let report: Value = serde_json::from_str(&job.read("report")).unwrap();
    assert_eq!(
        json!([report["outcome"], report["worker"]["rank"], report["worker"]["stderr_tail"]]),
        json!(["failed", 2, ["No space left"]])
    );
}

#[test]
fn after_an_outside_stop_no_exit_hurries_another_worker() {
    let mut live = job().start(
        Place::Subreaper,
        r#"--nproc 2 sh -c 'trap : TERM; "$PROBE" serve {rank}; exit $?'"#,
    );
    let [(mut quick, mut quicks_loader), (mut slow, mut slows_loader)] =
        ["0", "1"].map(|rank| live.trainer(rank));
    live.signal(SIGTERM);
    [&mut quick, &mut slow].into_iter().for_each(|worker| worker.expect_signal(SIGTERM));
    quick.tell("exit 5");
    quicks_loader.expect_end();
    slow.run("await-looks");
    slows_loader.run("ping");
    slow.tell("exit 0");
    live.finish().failed(5, &["stopped by SIGTERM"]);
}

#[test]
fn a_command_that_cannot_start_for_one_worker_stops_the_rest() {
    let job = job().script("worker-0", "#!/bin/sh\nexec sleep 1000").file("worker-1", "");
    job.run("--nproc 2 ./worker-%{TRAINIT_JOB_RANK}").failed(126, &["worker-1"]);
}

#[test]
fn even_with_no_option_a_siblings_failure_waits_for_a_save() {
    let worker = "[ $RANK = 1 ] && { until [ -e begun ]; do sleep 0.02; done; exit 3; }
        for _ in $(seq 9); do head -c 1M /dev/zero; touch begun; sleep 0.1; done >weights
        exec sleep 1000";
    let job = job().file("worker", worker);
    job.run("--nproc 2 sh worker").failed(3, &["letting the save to", "weights finish"]);
    assert_eq!(job.read("weights").len(), 9 << 20);
}
