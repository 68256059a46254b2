//! trainit: PID 1 for ML training containers. See `docs/architecture.md` for how the parts fit.
#![cfg_attr(not(test), no_main)]
// The test harness has its own entry point, so it calls little of this.
#![cfg_attr(test, allow(dead_code))]

mod app;
mod base;
mod cli;
mod detect;
mod framework;
mod host;
mod job;
mod link;
mod mpi;
mod plan;
mod process_tree;
mod report;
mod runtime;
mod setup;
mod supervisor;
mod sys;
#[cfg(test)]
mod tests;
mod training;

use app::main;
