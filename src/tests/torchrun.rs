//! Any torchrun command line is translated or refused, and the script's arguments are its own.

use std::ffi::OsString;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::base::env::Environment;
use crate::cli::torchrun::flags::FLAGS;
use crate::cli::{self, Resolved};
use crate::job::variable_name;

fn setting() -> impl Strategy<Value = (&'static str, String)> {
    let value =
        "[0-3]|[0-3]:[0-3](,[0-3]:[0-3])?|c10d|gpu|a:[0-9]|join_timeout=[0-9x]|[-:,=a ]{0,4}";
    (select(FLAGS.iter().map(|flag| flag.long).collect::<Vec<_>>()), value)
}

fn parse(words: impl Iterator<Item = String>, env: &Environment) -> Option<Resolved> {
    cli::parse(&cli::with_name("torchrun".into(), words.map(OsString::from).collect()), env).ok()
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn flags_and_their_variables_agree(
        settings in vec(setting(), 0..4),
        arguments in vec("--nnodes|-m|--|[a-z =-]{0,4}", 0..4),
    ) {
        let script = || ["train.py".to_owned()].into_iter().chain(arguments.clone());
        let flags = settings.iter().map(|(long, value)| format!("--{long}={value}"));
        let variables = settings.iter().map(|(long, value)| {
            (format!("PET_{}", variable_name(long)).into(), value.into())
        });
        let by_variables = parse(script(), &variables.collect());
        // Only a variable can switch a switch off, so the flags may be refused alone.
        if let Some(by_flags) = parse(flags.chain(script()), &Environment::new()) {
            let by_variables = by_variables.unwrap();
            prop_assert_eq!(&by_flags.plan.command, &by_variables.plan.command);
            prop_assert!(by_flags.plan.command.ends_with(&script().map(OsString::from).collect::<Vec<_>>()));
            let shape = |options: &Resolved| {
                let stated = &options.plan.detect.stated;
                [&stated.num_nodes, &stated.node_rank].map(|fact| fact.as_ref().map(|fact| fact.value))
            };
            prop_assert_eq!(shape(&by_flags), shape(&by_variables));
        }
    }
}
