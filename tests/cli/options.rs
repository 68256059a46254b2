//! Flags, their variables, and the log.

use serde_json::json;

use crate::support::variables::srun;
use crate::support::{binary, job};

#[test]
fn the_flag_beats_its_variable_and_the_worker_sees_neither() {
    let job = job().vars("TRAINIT_NUM_GPUS=nonsense TRAINIT_COORDINATOR_PORT=7 TRAINIT_LOG=info");
    let env = job.dump("--num-gpus 2 probe dump")["env"].take();
    let names = [
        "TRAINIT_JOB_NUM_GPUS",
        "TRAINIT_JOB_COORDINATOR_PORT",
        "TRAINIT_NUM_GPUS",
        "TRAINIT_COORDINATOR_PORT",
        "TRAINIT_LOG",
    ];
    assert_eq!(json!(names.map(|name| &env[name])), json!(["2", "7", null, null, "info"]));
    job.refused("", &["TRAINIT_NUM_GPUS", "nonsense"]);
}

#[test]
fn a_switch_is_not_on_merely_for_being_set() {
    for (value, output) in
        [("0", "x\n"), ("", "x\n"), ("False", "x\n"), (" ON\r", "[0] x\n"), ("1", "[0] x\n")]
    {
        assert_eq!(job().env("TRAINIT_LABEL", value).run("echo x").succeeded(), output);
    }
    job().env("TRAINIT_LABEL", "maybe").refused("", &["TRAINIT_LABEL"]);
    assert!(job().env("TRAINIT_EXPLAIN", "JSON").run("x").succeeded().starts_with('{'));
}

#[test]
fn near_misses_are_pointed_out_and_service_links_are_not() {
    for (typed, meant) in [
        ("TRAINIT_NUMNODES", "TRAINIT_NUM_NODES"),
        ("trainit_grace", "TRAINIT_GRACE"),
        ("TRAINIT_NNODES", "TRAINIT_NUM_NODES"),
    ] {
        job().env(typed, "2").explain("").warns(typed).warns(meant);
    }
    job()
        .vars(
            "TRAINIT_PORT=tcp://10.0.0.3:80 TRAINIT_COORDINATOR_PORT=tcp://10.0.0.3:80 \
             TRAINIT_SERVICE_HOST=x",
        )
        .explain("")
        .has_no_warning();
    job().refused("--nprocs 2", &["did you mean --nproc"]);
}

#[test]
fn faulty_options_are_refused_with_the_cure() {
    let faults = [
        ("--grace soon", "30s"),
        ("--hosts ''", "no value"),
        ("--node-rank --label", "no value"),
        ("--nproc 0", "gpu"),
        ("--leftovers kill", "stop, wait, leave"),
        ("-r TERM", "FROM:TO"),
        ("-r KILL:TERM", "never forwarded"),
        ("-p TREM", "not a signal"),
        ("-e 256", "255"),
        ("-g -c", "drop one"),
        ("--exec --grace 1", "--grace"),
        ("--exec --nproc 2", "--nproc"),
        ("--hosts @missing", "missing"),
        ("--hosts a:1,b:1", "ports"),
        ("--root missing", "--root"),
    ];
    for (options, cure) in faults {
        job().refused(options, &[cure]);
    }
}

#[test]
fn help_and_version_work_whatever_the_variables() {
    let broken = job().vars("TRAINIT_GRACE=x TF_CONFIG={");
    let version = broken.run("--version").succeeded();
    assert!(version.starts_with(concat!("trainit ", env!("CARGO_PKG_VERSION"))));
    let help = broken.run("-h").succeeded();
    assert!(help.contains("--wait-peers DURATION") && help.contains("TRAINIT_FOO_BAR"));
}

#[test]
fn help_opens_with_examples_and_fits_a_screen() {
    let help = job().run("--help").succeeded();
    assert!(help.starts_with("Examples:\n") && help.lines().count() <= 24, "{help}");
    let all = job().run("--help=all").succeeded();
    assert!(all.contains("--parent-death") && all.contains("--nproc-per-node"));
    let torchrun = job().run("--help=torchrun").succeeded();
    assert!(
        [help, all, torchrun].iter().flat_map(|page| page.lines()).all(|line| line.len() <= 80)
    );
}

#[test]
fn a_build_that_is_not_static_says_so() {
    let is_dynamic = job().shell("ldd $TRAINIT").stdout.contains("libc.so");
    assert_eq!(job().run("--version").succeeded().contains("not static"), is_dynamic);
    assert_eq!(job().run("--install .").stderr.contains("not static"), is_dynamic);
}

#[test]
fn looking_starts_and_writes_nothing() {
    for look in ["--explain", "--explain=json", "--print-env"] {
        let job = job().file("setup", "touch sourced");
        assert!(
            !job.run(&format!(
                "{look} --env-file env --report report --source setup touch started"
            ))
            .succeeded()
            .is_empty()
        );
        assert_eq!(job.path("").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn a_local_job_logs_nothing_and_a_platforms_one_line() {
    assert_eq!(job().vars("RUST_LOG=trace").run("true").stderr, "");
    let task = job().vars(&srun(1, 1)).vars("TRAINIT_COORDINATOR_PORT=7");
    assert_eq!(
        task.run("true").stderr,
        "trainit: slurm: node 1 of 2, rank 1 of 2, coordinator n1:7\n"
    );
    assert_eq!(task.run("-q true").stderr, "");
    assert_eq!(task.clone().vars("TRAINIT_LOG=WARN").run("true").stderr, "");
    assert_eq!(task.run("-v true").said(&["started"]).stdout, "");
}

#[test]
fn a_value_cannot_forge_a_line_and_unused_variables_never_show() {
    let job = job().vars("SECRET=hunter2 POLYAXON_AUTH_TOKEN=hunter2 POLYAXON_JOB_INFO={}");
    let forged = "x\ntrainit: forged\x1b[2K";
    let refused = job
        .clone()
        .env("TF_CONFIG", forged)
        .run("true")
        .failed(125, &[r"x\ntrainit: forged\u{1b}"]);
    assert_eq!(refused.stderr.lines().count(), 1);
    assert!(
        !job.clone()
            .env("POLYAXON_RUN_OUTPUTS_PATH", forged)
            .run("--explain")
            .succeeded()
            .contains("\ntrainit")
    );
    for options in [
        "--explain",
        "--explain=json",
        "--print-env",
        "--pass-env SECRET --explain=json",
        "-vv --report /dev/stdout false",
    ] {
        let finished = job.run(options);
        assert!(
            !finished.stdout.is_empty() && !format!("{finished:?}").contains("hunter2"),
            "{finished:?}"
        );
    }
}

#[test]
fn install_leaves_a_copy_that_anyone_can_run() {
    let job = job();
    job.shell(&format!("umask 077; {} --install new/bin", binary())).succeeded();
    assert_eq!(
        (job.mode("new/bin/trainit"), job.shell("new/bin/trainit echo ran").succeeded().as_str()),
        (0o755, "ran\n")
    );
    job.run("--install /dev/null/bin").failed(125, &["/dev/null/bin"]);
}

#[test]
fn a_worker_cannot_read_the_token_in_its_parents_variables() {
    let job = job().vars("TRAINIT_LINK_TOKEN=sesame-open");
    let variables = job.run("sh -c 'cat /proc/$PPID/environ /proc/$$/environ'").succeeded();
    assert!(variables.contains("TRAINIT_LINK_TOKEN=") && !variables.contains("sesame"));
}
