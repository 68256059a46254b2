//! The options that show something, and start no job.

use crate::cli::config::Action;
use crate::cli::spec::Value::{Optional, Required};
use crate::cli::spec::{Spec, Value, Variable, set};

pub static SPECS: [Spec; 8] = [
    Spec::new(
        "explain",
        Optional("json"),
        "Show the job, each fact beside its source, and what would start.",
        |flags, given| {
            let action = if given.asks_for_json()? { Action::ExplainJson } else { Action::Explain };
            set(&mut flags.action, action)
        },
    )
    .choices(|| vec!["json", "text"]),
    Spec::new(
        "check",
        Value::None,
        "Check this machine's set-up, and compare it with the other nodes'. The status is 1 if a \
         check fails.",
        |flags, _| set(&mut flags.action, Action::Check),
    ),
    Spec::new("print-env", Value::None, "Show the env file's text.", |flags, _| {
        set(&mut flags.action, Action::PrintEnv)
    }),
    Spec::new("root", Required("DIR"), "Read the platform's files under DIR.", |flags, given| {
        set(&mut flags.plan.root, Some(given.directory()?))
    }),
    Spec::new(
        "hostname",
        Required("NAME"),
        "Use this host name, and match no address.",
        |flags, given| set(&mut flags.plan.hostname, Some(given.input().text)),
    ),
    Spec::new(
        "install",
        Required("DIR"),
        "Copy this binary to DIR, as an init container does.",
        |flags, given| set(&mut flags.action, Action::Install(given.absolute_path())),
    )
    .variable(Variable::None),
    Spec::new(
        "help",
        Optional("FORM"),
        "Show the common options. FORM is all, torchrun, man, markdown, or bash, zsh or fish for \
         completions.",
        |flags, given| {
            let form = if given.is_switch() { "text" } else { given.choice()? };
            set(&mut flags.action, Action::Help(form))
        },
    )
    .short('h')
    .variable(Variable::None)
    .choices(|| vec!["text", "all", "torchrun", "man", "markdown", "bash", "zsh", "fish"]),
    Spec::new("version", Value::None, "Show the version.", |flags, _| {
        set(&mut flags.action, Action::Version)
    })
    .short('V')
    .variable(Variable::None),
];
