//! The training time that faults cost a real job. `losses.py` does the work.

use std::process::Command;

use crate::Bench;
use crate::torchrun::{e2e_home, installed};

pub fn compare(bench: &Bench) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bench/losses.py");
    let mut command = Command::new(installed("python"));
    command.env("PYTHONPATH", e2e_home().join("nvrx")).arg(script).arg(&bench.trainit);
    assert!(command.status().unwrap().success());
}
