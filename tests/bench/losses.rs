//! The training time that faults cost a real job. `losses.py` does the work.

use std::process::Command;

use crate::Bench;
use crate::torchrun::installed;

pub fn compare(bench: &Bench) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/losses.py");
    let status = Command::new(installed("python")).arg(script).arg(&bench.trainit).status();
    assert!(status.unwrap().success());
}
