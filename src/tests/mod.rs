//! Tests that need the inside of the crate. `make fuzz` runs the random ones for much longer.

mod any_input;
mod checkpoints;
mod disk;
mod evidence;
mod goodput;
mod hosts;
mod import_circles;
mod layers;
mod link;
mod memory;
mod process_tree;
mod programs;
mod setup;
mod simulation;
mod supervisor;
mod time_limit;
mod torchrun;
mod values;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn config() -> Config {
    let default = Config::default();
    let is_chosen = std::env::var_os("PROPTEST_RNG_SEED").is_some();
    Config {
        rng_seed: if is_chosen { default.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        ..default
    }
}
