//! What a stop makes of a program's name, and of a script's text.

use std::time::Duration;

use crate::base::signal::Signal;
use crate::process_tree::table::{Kind, Script};
use crate::process_tree::{programs, script};

fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

fn skim(text: &str) -> Script {
    script::skim(text, &words("bash entrypoint.sh"))
}

#[test]
fn the_program_counts_and_not_a_word_in_its_arguments() {
    let cases = [
        ("/usr/bin/bash", "./train", Kind::Shell),
        ("/bin/busybox", "busybox sh run", Kind::Shell),
        ("", "-bash", Kind::Shell),
        ("/usr/bin/timeout", "timeout 5 bash", Kind::Wrapper),
        ("/opt/uv", "uv --project here run train.py", Kind::Wrapper),
        ("/usr/bin/python3", "python3 -u /sdk/gcloud.py storage cp", Kind::Copier),
        ("/usr/bin/python3", "python3 -m azure.cli", Kind::Copier),
        ("/usr/bin/python3", "python3 /opt/bin/accelerate launch train.py", Kind::Wrapper),
        ("/usr/bin/python3", "python3 -m accelerate.commands.launch train.py", Kind::Wrapper),
        ("/usr/bin/python3", "python3 /opt/bin/accelerate test", Kind::Other),
        ("/opt/uv", "uv pip install run", Kind::Other),
        ("/app/script", "./script", Kind::Other),
        ("/usr/bin/python3", "python3 -m script", Kind::Other),
        ("/usr/bin/python3", "python3 train.py --sync rsync bash", Kind::Other),
        ("", "python3 sh", Kind::Other),
    ];
    for (executable, line, kind) in cases {
        assert_eq!(programs::kind(executable, &words(line)), kind, "{line}");
    }
}

#[test]
fn each_copying_tool_in_the_manual_is_known() {
    let (_, list) = include_str!("../../docs/stop-rules.md").split_once("The tools are").unwrap();
    let tools: Vec<_> = list.split('.').next().unwrap().split('`').skip(1).step_by(2).collect();
    assert!(tools.contains(&"aws") && tools.contains(&"zstd"));
    for tool in tools {
        assert_eq!(programs::kind("", &words(tool)), Kind::Copier, "{tool}");
    }
}

#[test]
fn a_sleep_is_timed_by_its_arguments() {
    let time = |line| programs::sleep_time(&words(line));
    assert_eq!(time("/bin/sleep .5"), Some(Duration::from_millis(500)));
    assert_eq!(time("busybox sleep 1m 30s"), Some(Duration::from_secs(90)));
    for line in ["sleep infinity", "sleep nan", "sleep -1", "sleep 1e300d", "tail 1", ""] {
        assert_eq!(time(line), None, "{line}");
    }
}

#[test]
fn a_trap_is_found_however_it_is_written() {
    let trapping = [
        "trap stop TERM",
        "trap 'kill $p' SIGINT SIGTERM EXIT # both",
        "set -e; trap : 2 15; run",
        "trap '\n  kill $p\n' term",
    ];
    for text in trapping {
        assert!(skim(text).traps.contains(Signal::TERM), "{text}");
    }
    for text in ["trap 'kill -TERM $p' EXIT", "# trap stop TERM", "kill -s TERM $p"] {
        assert!(!skim(text).traps.contains(Signal::TERM), "{text}");
    }
}

#[test]
fn a_wait_in_a_trap_is_told_from_the_scripts_own() {
    for text in ["trap wait EXIT", "trap '\n  wait\n' EXIT", "end() {\n  echo ${x}\n  wait\n}"] {
        assert!(skim(text).trap_may_wait, "{text}");
    }
    for text in ["trap '\n  up\n' EXIT\nwait", "end() { up; }\ntrap end EXIT\ntrain & wait"] {
        assert!(!skim(text).trap_may_wait, "{text}");
    }
}

#[test]
fn options_are_found_in_the_script_and_on_its_command_line() {
    for text in ["set -euo pipefail", "set -o pipefail -o errexit", "while sleep 5; do :; done"] {
        assert!(skim(text).stops_at_failure, "{text}");
    }
    for text in ["set -uo pipefail", "set +e", "echo -e x", "while :; do sleep 5; done"] {
        assert!(!skim(text).stops_at_failure, "{text}");
    }
    assert!(script::skim("", &words("bash --norc -ex run")).stops_at_failure);
    assert!(!script::skim("", &words("bash run -e")).stops_at_failure);
    assert!(skim("set -em").controls_jobs && !skim("python -m train").controls_jobs);
}
