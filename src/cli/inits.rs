//! tini's and dumb-init's defaults and variables, as trainit's options.

use std::ffi::OsStr;

use super::values::Given;
use crate::base::env::Environment;
use crate::detect::LOCAL;
use crate::detect::nesting::PRIVATE_VARIABLE;

pub fn tini_defaults(env: &Environment) -> Vec<Given> {
    let default = |long, value| Given::of(long, "tini's default", value);
    let mut defaults = plain_init(env, default);
    // For tini, any value of this variable means yes, even 0.
    let is_group = env.contains_key(OsStr::new("TINI_KILL_PROCESS_GROUP"));
    defaults.push(default(if is_group { "group" } else { "single-child" }, ""));
    let verbosity = env.get(OsStr::new("TINI_VERBOSITY"));
    let verbosity = verbosity.and_then(|level| level.to_str()?.trim().parse::<u8>().ok());
    let log_options: &[_] = match verbosity {
        Some(0) => &["quiet"],
        Some(1) | None => &[],
        Some(2) => &["verbose"],
        Some(3..) => &["verbose", "verbose"],
    };
    defaults.extend(log_options.iter().map(|long| default(long, "")));
    defaults
}

/// `given` are the user's own options.
pub fn dumb_init_defaults(env: &Environment, given: &[&Given]) -> Vec<Given> {
    let default = |long, value| Given::of(long, "dumb-init's default", value);
    let has_value =
        |name: &str, value: &str| env.get(OsStr::new(name)).is_some_and(|set| set == value);
    let mut defaults = plain_init(env, default);
    let asks_for_single_child = given.iter().any(|given| given.spec.long == "single-child");
    if has_value("DUMB_INIT_SETSID", "0") || asks_for_single_child {
        defaults.push(default("single-child", ""));
    } else {
        defaults.push(default("group", ""));
        for rewrite in ["TSTP:STOP", "TTIN:STOP", "TTOU:STOP"] {
            defaults.push(default("rewrite", rewrite));
        }
    }
    if has_value("DUMB_INIT_DEBUG", "1") {
        defaults.push(default("verbose", ""));
    }
    defaults
}

/// What tini and dumb-init share. Neither reads a platform, writes a file, advises on GPUs, or
/// waits for what its child left.
fn plain_init(
    env: &Environment,
    default: impl Fn(&'static str, &'static str) -> Given,
) -> Vec<Given> {
    let mut defaults =
        vec![default("leftovers", "leave"), default("env-file", "none"), default("export", "auto")];
    // Beneath another trainit, `--platform=local` would take the outer one's job from the worker.
    if !env.contains_key(OsStr::new(PRIVATE_VARIABLE)) {
        defaults.push(default("platform", LOCAL));
    }
    defaults
}
