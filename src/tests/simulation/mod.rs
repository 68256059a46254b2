//! The real supervisor and link, on simulated machines and in simulated time.
//!
//! A `Scenario` says what the programs do and what befalls the nodes. The `world` plays it and
//! writes a `History` of what really happened. The `referee` judges trainit against that history.
//! Only `adapter` knows how to drive the supervisor and the link.

mod adapter;
mod cases;
mod generate;
mod history;
mod kernel;
mod network;
mod random;
mod referee;
mod scale;
mod scenario;
mod sensors;
mod world;

/// A mutation test needs only the first failure, and the test harness would run on after it.
fn heed_fail_fast() {
    if std::env::var_os("FAIL_FAST").is_some() {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(1);
        }));
    }
}
