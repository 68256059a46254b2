//! torchrun's command line. The end-to-end tests compare it with the real one.

mod rendezvous;

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::variables::srun;
use crate::support::{Finished, Job, binary, finish, free_port, job};

fn installed() -> Job {
    let job = job().script("bin/python", "#!/bin/sh\nprintf '%s\\n' \"$*\"\n");
    symlink(binary(), job.path("bin/torchrun")).unwrap();
    let path = format!("{}:/usr/bin:/bin", job.path("bin").display());
    job.env("PATH", path)
}

fn torchrun(job: &Job, arguments: &str) -> Finished {
    finish(job.command(&format!("bin/torchrun --root . --hostname here {arguments}")))
}

fn plan(job: &Job, arguments: &str) -> Value {
    serde_json::from_str(&torchrun(job, &format!("--explain=json {arguments}")).succeeded())
        .unwrap()
}

/// What each real worker finds in `variables`, sorted.
fn seen(job: &Job, options: &str, variables: &str) -> Vec<String> {
    let output = torchrun(job, &format!("{options} --no-python sh -c 'echo {variables}'"));
    let mut lines: Vec<_> = output.succeeded().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
fn each_spelling_of_a_static_job_gives_the_same_ranks() {
    let variables = "PET_NNODES=2 PET_NPROC_PER_NODE=2 PET_NODE_RANK=1 PET_MASTER_ADDR=a \
                     PET_MASTER_PORT=7";
    let spellings = [
        ("", "--nnodes 2 --nproc-per-node 2 --node-rank 1 --master-addr a --master-port 7"),
        ("", "--nnodes=2:2 --nproc_per_node=2 --node_rank=1 --master_addr=a --master_port=7"),
        ("", "--nnode 2 --nproc 2 --node 1 --master-a a --master-p 7"),
        ("", "--nnodes 2 --nproc-per-node 2 --node-rank 1 --rdzv-endpoint a:7 --rdzv-conf="),
        (variables, ""),
        ("PET_NNODES=9 PET_MASTER_PORT=7", "--nnodes 2 --nproc 2 --node-rank 1 --master-addr a"),
        (
            "RANK=9 WORLD_SIZE=10 MASTER_ADDR=stale MASTER_PORT=1 TRAINIT_NPROC=5",
            "--nnodes 2 --nproc 2 --node-rank 1 --master-addr a --master-port 7",
        ),
    ];
    for (variables, options) in spellings {
        let planned = torchrun(&installed().vars(variables), &format!("--print-env {options} x"));
        let planned = planned.succeeded();
        for variable in ["GROUP_RANK='1'", "WORLD_SIZE='4'", "MASTER_ADDR='a'", "MASTER_PORT='7'"] {
            assert!(planned.contains(variable), "{variables} {options}: {planned}");
        }
    }
}

#[test]
fn the_script_runs_as_under_torchrun() {
    let commands = [
        ("", "train.py --nnodes 3 -m", "-u train.py --nnodes 3 -m"),
        ("", "-m package.train x", "-u -m package.train x"),
        ("PET_MODULE=1", "package.train", "-u -m package.train"),
        ("PET_MODULE=0", "-- train.py", "-u train.py"),
        ("", "--run-path --no-python /train.py", "-u /train.py"),
        ("", "--no_python echo 'device=${local_rank}'", "device=0"),
        (
            "",
            "--no-python echo '$local_rank $local_ranks $$local_rank'",
            "0 $local_ranks $local_rank",
        ),
        ("", "--no-python echo '%$local_rank ${local_rank $rank $'", "%0 ${local_rank $rank $"),
        ("", "-m train -- --depth=12 -- x", "-u -m train --depth=12 -- x"),
        ("", "train.py -- -- x", "-u train.py -- x"),
        ("", "-- train.py -- x", "-u train.py -- x"),
        ("PYTHON_EXEC=basename", "--no-python echo plain", "plain"),
        ("PYTHON_EXEC=/bin/echo", "-m train", "-u -m train"),
    ];
    for (variables, arguments, expected) in commands {
        assert_eq!(torchrun(&installed().vars(variables), arguments).succeeded().trim(), expected);
    }
}

#[test]
fn python_is_that_of_the_environment_that_holds_the_program() {
    let interpreter = |job: &Job| plan(job, "train.py")["workers"][0]["argv"][0].clone();
    let job = installed().script("other/python3", "").env("PATH", "other");
    assert_eq!(interpreter(&job), "python3");
    let job = job.file("pyvenv.cfg", "");
    assert_eq!(interpreter(&job), json!(job.path("bin/python")));
}

#[test]
fn a_lone_node_gets_a_free_port_unless_it_names_one() {
    let facts = "$MASTER_ADDR $MASTER_PORT $TORCHELASTIC_RUN_ID $ROLE_NAME";
    let lines = [
        "",
        "--standalone --master-port 29500",
        "--rdzv-backend c10d --rdzv-id none",
        "--master-port 0",
        "--rdzv-backend etcd-v2 --rdzv-endpoint a:2379",
        "--standalone --nnodes 1:4",
        "--nnodes 1:4 --rdzv-backend c10d --rdzv-endpoint localhost:0",
    ];
    for options in lines {
        let line = seen(&installed(), options, facts).remove(0);
        assert!(line.starts_with("127.0.0.1 ") && !line.contains("29500"), "{line}");
    }
    assert_eq!(seen(&installed(), "--master-port 7", facts), ["127.0.0.1 7 none default"]);
    let named = "--master-port 7 --rdzv-id run --role trainer";
    assert_eq!(seen(&installed(), named, facts), ["127.0.0.1 7 run trainer"]);
}

#[test]
fn auto_means_the_gpus_or_else_the_cpus() {
    let count = |job: &Job, word| {
        plan(job, &format!("--nproc-per-node {word} x"))["workers"].as_array().unwrap().len()
    };
    let cpus: usize = job().shell("nproc").succeeded().trim().parse().unwrap();
    let with_gpus = installed().vars("CUDA_VISIBLE_DEVICES=0");
    assert_eq!(["gpu", "cpu"].map(|word| count(&with_gpus, word)), [1, cpus]);
    assert_eq!(count(&installed().env("CUDA_VISIBLE_DEVICES", ""), "auto"), cpus);
    assert_eq!(count(&with_gpus, "auto"), 1);
}

#[test]
fn other_makers_accelerators_are_counted_by_pytorch_or_else_by_their_files() {
    let workers = |job: &Job, word| seen(job, &format!("--nproc-per-node {word}"), "x").len();
    let with_pytorch = || installed().script("bin/python", "#!/bin/sh\necho banner; echo 5\n");
    assert_eq!(workers(&with_pytorch(), "xpu"), 5);
    assert_eq!(workers(&with_pytorch().file("/dev/dri/renderD128", ""), "auto"), 5);
    let cpus = workers(&installed(), "cpu");
    assert_eq!(workers(&installed().file("/dev/dri/renderD128", ""), "auto"), cpus);
    for device in ["/dev/davinci0", "/dev/accel/accel0"] {
        assert_eq!(workers(&with_pytorch().file(device, ""), "auto"), 5);
        let job = installed().file(device, "").file("/dev/davinci_manager", "");
        let run = torchrun(&job, "--nproc-per-node auto --no-python echo x");
        assert_eq!(run.said(&["give a number"]).succeeded(), "x\n");
    }
}

#[test]
fn a_virtual_local_rank_gives_each_worker_one_gpu() {
    let facts = "$RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES";
    let options = "--nproc-per-node 2 --virtual-local-rank";
    assert_eq!(seen(&installed(), options, facts), ["0 0 0", "1 0 1"]);
    let masked = |mask| installed().env("CUDA_VISIBLE_DEVICES", mask);
    assert_eq!(seen(&masked("5, 3"), options, facts), ["0 0 5", "1 0 3"]);
    torchrun(&masked("5"), &format!("{options} x")).failed(125, &["--nproc-per-node"]);
}

#[test]
fn several_srun_tasks_on_a_node_are_pointed_out() {
    let explained = |per_node| {
        let job = installed().vars(&srun(per_node, 0));
        torchrun(&job, "--explain --nnodes 2 --rdzv-backend c10d --rdzv-endpoint n1 x").succeeded()
    };
    assert!(explained(2).contains("srun --ntasks-per-node 1"));
    assert!(!explained(1).contains("--ntasks-per-node"));
}

#[test]
fn flags_for_logs_that_trainit_does_not_write_cost_only_a_warning() {
    for flag in ["--event-log-handler", "--logs-specs", "--duplicate_stdout_filters"] {
        let run = torchrun(&installed(), &format!("{flag} console --no-python echo trained"));
        assert_eq!(run.said(&[flag, "has no effect"]).succeeded(), "trained\n");
    }
}

#[test]
fn the_platform_does_not_shape_the_job_but_training_alone_on_it_is_pointed_out() {
    let task = installed().vars(&srun(1, 1));
    let alone = torchrun(&task, "--no-python printenv WORLD_SIZE");
    assert_eq!(alone.said(&["has 2 nodes", "trainit --nproc gpu"]).succeeded(), "1\n");
    assert_eq!(torchrun(&task, "--standalone --no-python true").stderr, "");
}

#[test]
fn beneath_trainit_it_gets_the_job_as_torchrun_does() {
    let inner = "bin/torchrun --print-env --nproc-per-node 2 x";
    let planned = installed().run(&format!("--hosts a,b --node-rank 1 {inner}")).succeeded();
    assert!(planned.contains("GROUP_RANK='1'") && planned.contains("WORLD_SIZE='4'"), "{planned}");
}

#[test]
fn restarts_are_counted_as_torchrun_counts_them() {
    let script = "echo $TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS; exit 3";
    let run =
        |job: &Job, options| torchrun(job, &format!("{options} --no-python sh -c '{script}'"));
    assert_eq!(run(&installed(), "").failed(3, &[]).stdout, "0/0\n");
    assert_eq!(run(&installed(), "--max_restarts=1").failed(3, &[]).stdout, "0/1\n1/1\n");
    assert_eq!(run(&installed().vars("PET_MAX_RESTARTS=1"), "").stdout, "0/1\n1/1\n");
}

#[test]
fn the_log_flags_choose_local_ranks_and_streams_and_lose_no_output() {
    // The options, and the lines on stdout and on stderr.
    let choices = [
        ("", "0 1", "e0 e1"),
        ("-r 3", "", ""),
        ("-r 0:3", "1", "e1"),
        ("-r 2", "0 1", ""),
        ("-r 1", "", "e0 e1"),
        ("-r 3 -t 1:3", "[default1]:1", "[default1]:e1"),
        ("-t 1 --role gpu7:", "[gpu7:0]:0 [gpu7:1]:1", "e0 e1"),
        ("--local_ranks_filter 1", "1", "e1"),
        ("-t 3 --local-ranks-filter 0", "[default0]:0", "[default0]:e0"),
    ];
    let sorted = |text: &str| {
        let mut lines: Vec<_> = text.lines().collect();
        lines.sort();
        lines.join(" ")
    };
    for (options, stdout, stderr) in choices {
        let job = installed();
        let worker = "--no-python sh -c 'echo $RANK; echo e$RANK >&2'";
        let run = torchrun(&job, &format!("-q --nproc 2 --log_dir logs {options} {worker}"));
        assert_eq!([sorted(&run.stdout), sorted(&run.stderr)], [stdout, stderr], "{options}");
        let logs = [0, 1].map(|rank| sorted(&job.read(&format!("logs/attempt-0/rank-{rank}.log"))));
        assert_eq!(logs, ["0 e0", "1 e1"]);
    }
    let template = "${role_name}|$rank|$host: ";
    let job = installed().env("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE", template);
    assert_eq!(seen(&job, "-t 3 --role 'a ' --log-dir logs", "x"), ["a |0|$host: x"]);
    let job = installed();
    let said = torchrun(&job, "-r 3 --no-python echo kept").stderr;
    let directory = said.split("the logs go to ").nth(1).unwrap().trim();
    assert_eq!(
        std::fs::read_to_string(format!("{directory}/attempt-0/rank-0.log")).unwrap(),
        "kept\n"
    );
}

#[test]
fn with_c10d_the_link_gives_each_node_a_rank() {
    let (job, port) = (installed(), free_port());
    let line = format!(
        "bin/torchrun --nnodes 3 --nproc 2 --node-rank 0 --rdzv-backend c10d --rdzv-id run \
         --rdzv-endpoint 127.0.0.1:7 --link-port {port} --no-python \
         sh -c 'echo $RANK/$WORLD_SIZE $MASTER_ADDR:$MASTER_PORT'"
    );
    let printed = job.shell(&format!("({line} & {line} & {line}; wait) | sort")).succeeded();
    assert_eq!(printed, String::from_iter((0..6).map(|rank| format!("{rank}/6 127.0.0.1:7\n"))));
    let alone = line.replace("--no-python", "--rdzv-conf join_timeout=0.1 --no-python");
    job.shell(&alone).failed(125, &["after 100ms", "node 1"]);
}

#[test]
fn a_set_up_script_changes_nothing_of_the_command_line() {
    let job = installed().file("setup", "export GREETING=hello").vars("MASTER_PORT=1");
    let facts = "$GREETING $MASTER_PORT $TORCHELASTIC_RUN_ID $WORLD_SIZE";
    assert_eq!(seen(&job, "--source setup --master-port 7", facts), ["hello 7 none 1"]);
}

#[test]
fn what_it_cannot_do_is_refused_with_what_to_use() {
    let faults = [
        ("--nnodes 2 --rdzv-backend etcd", "c10d"),
        ("--nnodes 2 --rdzv-backend c10d --rdzv-conf store_type=file", "over TCP"),
        ("--nnodes 2 --rdzv-backend c10d --rdzv-conf is_host=maybe", "is_host"),
        ("--nnodes 4:2", "MIN:MAX"),
        ("--tee 4", "0 to 3"),
        ("--redirects 0:1,x", "0 to 3"),
        ("--local-ranks-filter a", "like 0,1"),
        ("--numa-binding sockets", "did you mean socket"),
        ("--standalone --nnodes 2", "drop one"),
        ("-m --no-python", "drop one"),
        ("--nproc-per-node xpu", "gpu, cpu or auto"),
        ("--nnodes 2 --node-rank 2", "--nnodes has 2"),
        ("--nnodes --standalone", "no value"),
        ("--standalon3", "did you mean --standalone"),
    ];
    for (options, cure) in faults {
        let refused = torchrun(&installed(), &format!("{options} train.py"));
        assert_eq!(refused.failed(125, &[cure]).stdout, "");
    }
    torchrun(&installed().vars("PET_NNODES=x"), "train.py").failed(125, &["PET_NNODES"]);
    torchrun(&installed(), "").failed(125, &["no script"]);
}

#[test]
fn the_program_that_pip_and_cargo_install_is_the_same() {
    let program = env!("CARGO_BIN_EXE_trainit-torchrun");
    let run = |arguments: &str| finish(job().command(&format!("{program} {arguments}")));
    assert_eq!(run("--nproc-per-node 2 --no-python printenv WORLD_SIZE").succeeded(), "2\n2\n");
    assert!(run("--help").succeeded().contains("Usage: trainit-torchrun"));
}

#[test]
fn plain_trainit_takes_four_of_its_flags_and_says_what_to_type_for_the_rest() {
    job()
        .explain("--nnodes 2 --nproc_per_node 2 --node-rank 1 --master-addr a --master-port 7 x")
        .exports("RANK=2 WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=7");
    job().refused("--nnodes 1:4", &["fixed size", "torch.distributed.run"]);
    job().refused("--standalone", &["trainit-torchrun", "drop it"]);
    job().refused("-m", &["trainit-torchrun", "python -m"]);
    let job = job().file("train.py", "");
    job.run("train.py").failed(127, &["write python before it", "trainit-torchrun"]);
    job.run("./train.py").failed(126, &["write python before it"]);
}
