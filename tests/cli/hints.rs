//! The line that names the option that was probably wanted, or the cure for a failure.

use crate::setup::{FULL_DISK, HOLDING, on_own_machine};
use crate::support::{Job, has_program, job, skip};

#[test]
fn a_worker_count_that_only_torchrun_would_read_is_pointed_out() {
    job().vars("PET_NPROC_PER_NODE=4").explain("python x.py").warns("--nproc 4");
    job().vars("PET_NPROC_PER_NODE=auto").explain("python x.py").warns("--nproc gpu");
    for command in ["torchrun x.py", "--nproc 4 python x.py", "bash run.sh"] {
        job().vars("PET_NPROC_PER_NODE=4").explain(command).has_no_warning();
    }
}

#[test]
fn one_process_on_several_gpus_gets_one_line() {
    let job = job().vars("TRAINIT_NUM_GPUS=2");
    assert_eq!(job.run("true").said(&["2 GPUs", "--nproc gpu"]).stderr.lines().count(), 1);
    for arguments in ["--nproc 1 true", "--export auto true", "--num-gpus 1 true", "sh"] {
        assert!(!job.run(arguments).stderr.contains("GPUs"), "{arguments}");
    }
}

/// What trainit says of `command` when its output is watched, goes to a file, and goes to a pipe.
fn said_in_each_way(job: &Job, before: &str, command: &str) -> [String; 3] {
    ["--label {} 2>&1", "{} 2>log; cat log", "{} 2>&1"].map(|form| {
        let output =
            job.shell(&format!("{before} $TRAINIT {}", form.replace("{}", command))).stdout;
        let own = output.lines().filter(|line| line.starts_with("trainit: "));
        own.filter(|line| !line.contains("last words")).collect()
    })
}

#[test]
fn the_hint_about_rank_follows_only_a_failure_for_want_of_it() {
    if !has_program("python3") {
        return;
    }
    let job = job()
        .file("needs.py", "import os\nos.environ['LOCAL_RANK']\n")
        .file("library.py", "import needs\n")
        .file("broken.py", "import no_such_module\nimport os\nos.environ.get('RANK')\n")
        .file("silent.py", "raise SystemExit(1)\n")
        .file("needs.sh", "set -u\necho $MASTER_ADDR\n");
    for (command, is_hinted) in [
        ("python3 needs.py", [true, true, true]),
        ("python3 library.py", [true, true, false]),
        ("sh needs.sh", [true, true, false]),
        ("python3 broken.py", [false; 3]),
        ("python3 silent.py", [false; 3]),
        ("python3 missing.py", [false; 3]),
        ("--export jax python3 needs.py", [false; 3]),
    ] {
        let said = said_in_each_way(&job, "", command);
        assert_eq!(said.each_ref().map(|it| it.contains("--nproc gpu")), is_hinted, "{said:?}");
    }
}

#[test]
fn an_earlier_jobs_error_in_the_same_log_is_not_this_ones() {
    let job = job().file("log", "KeyError: 'RANK'\n");
    job.shell("$TRAINIT false 2>>log");
    assert!(!job.read("log").contains("--nproc"), "{}", job.read("log"));
}

#[test]
fn the_limit_on_open_files_is_the_workers_own_and_is_named_only_for_that_error() {
    if !has_program("python3") {
        return;
    }
    let job = job()
        .file("opens.py", "files = [open('/dev/null') for _ in range(999)]\n")
        .file("logs.py", "import sys\nprint('Too many open files', file=sys.stderr)\n1 / 0\n");
    let [watched, in_file, _] =
        said_in_each_way(&job, "ulimit -Sn 99;", "--nproc 2 python3 opens.py");
    for said in [watched, in_file] {
        assert!(said.contains("limit on open files is 99; run ulimit -n"), "{said}");
    }
    let said = said_in_each_way(&job, "ulimit -Sn 99;", "python3 logs.py");
    assert!(!said.concat().contains("ulimit"), "{said:?}");
}

#[test]
fn two_tracebacks_that_are_mixed_in_one_file_still_get_their_cure() {
    let mixed = "Traceback (most recent call last):\nTraceback (most recent call last):\n  \
                 File \"a.py\", line 1, in <module>\n^^  File \"a.py\", line 1, in <module>\n\
                 OSError: [Errno 24] Too many open files: '/dev/null'\n";
    let job = job().file("mixed", mixed);
    job.shell("ulimit -Sn 99; $TRAINIT sh -c 'cat mixed >&2; exit 1' 2>log");
    assert!(job.read("log").contains("run ulimit -n"), "{}", job.read("log"));
}

#[test]
fn a_cure_is_named_only_if_the_machine_agrees_with_the_error() {
    const SMALL_SHM: &str = "mount -t tmpfs -o size=64m none /dev/shm;";
    const NO_SHM: &str = "unable to allocate shared memory(shm) for file </torch_1>";
    const NO_SPACE: &str = "No space left on device";
    const PORT_TAKEN: &str = "port: 777, name: EADDRINUSE, message: address already in use";
    let holding = format!("{HOLDING} 777");
    for (before, error, cure) in [
        (SMALL_SHM, NO_SHM, "--shm-size"),
        (SMALL_SHM, "CUDA out of memory", ""),
        ("", NO_SHM, ""),
        ("ulimit -Sl 64;", "ibv_create_cq() failed: Cannot allocate memory", "memlock=-1"),
        ("ulimit -Sl 64;", "Cannot allocate memory", ""),
        (&holding, PORT_TAKEN, "another port with --coordinator-port"),
        ("", PORT_TAKEN, ""),
        (FULL_DISK, NO_SPACE, "/full is full"),
        (FULL_DISK, &format!("{NO_SPACE}: 'full/new/model.pt'"), "/full is full"),
        (FULL_DISK, &format!("{NO_SPACE}: 'model.pt'"), ""),
    ] {
        let script = format!(
            r#"{before} $TRAINIT --nproc 1 --coordinator-port 777 --label --report report \
            sh -c 'echo "$ERROR" >&2; exit 1'"#
        );
        let job = job().env("ERROR", error);
        let Some(finished) = on_own_machine(&job, "", &script) else { return };
        let last_line = finished.stderr.lines().last().unwrap();
        assert_eq!(last_line.contains("its last words"), cure.is_empty(), "{error}: {last_line}");
        assert!(last_line.contains(cure), "{error}: {last_line}");
        assert!(job.read("report").contains(cure));
    }
}

#[test]
fn with_the_error_unseen_only_what_the_machine_shows_is_named() {
    let small = "mount -t tmpfs -o size=64m none /dev/shm;";
    let left_earlier =
        format!("{small} truncate -s 1G /dev/shm/torch_1; touch -d 2020-01-01 /dev/shm/*;");
    let holding = format!("{HOLDING} 777");
    for (before, worker, cure) in [
        (small, "truncate -s 1G /dev/shm/torch_1_2_0; exit 1", "--shm-size"),
        (small, "exit 1", ""),
        (&left_earlier, "exit 1", ""),
        (&holding, "exit 1", "port 777 is in use"),
        (&holding, "exit 2", ""),
    ] {
        let script = format!("{before} $TRAINIT --nproc 1 --coordinator-port 777 sh -c '{worker}'");
        let Some(finished) = on_own_machine(&job(), "", &script) else { return };
        let lines = finished.said(&[cure]).stderr.lines().count();
        assert_eq!(lines, if cure.is_empty() { 1 } else { 2 }, "{worker}");
    }
}

#[test]
fn a_dead_mount_costs_only_the_hint() {
    // No server ever answers for this filesystem.
    let script = r#"mkdir dead; exec 7<>/dev/fuse
        mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0 none dead || exit 77
        $TRAINIT --label sh -c 'echo "No space left on device" >&2; exit 3'"#;
    if std::fs::File::options().read(true).write(true).open("/dev/fuse").is_err() {
        return skip("/dev/fuse can't be opened");
    }
    let Some(finished) = on_own_machine(&job(), "", script) else { return };
    if finished.status == Some(77) {
        return skip("FUSE can't be mounted");
    }
    finished.failed(3, &["its last words: No space left on device"]);
}
