//! Any torchrun command line is translated or refused, and the script's arguments are its own.

use std::ffi::OsString;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::base::env::Environment;
use crate::base::template;
use crate::cli::torchrun::flags::FLAGS;
use crate::cli::{self, Resolved};
use crate::job::{Placement, Share, variable_name};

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
            let mut expected: Vec<_> = script().map(OsString::from).collect();
            if expected.get(1).is_some_and(|word| word == "--") {
                expected.remove(1);
            }
            prop_assert!(by_flags.plan.command.ends_with(&expected));
            let shape = |options: &Resolved| {
                let stated = &options.plan.detect.stated;
                [&stated.num_nodes, &stated.node_rank].map(|fact| fact.as_ref().map(|fact| fact.value))
            };
            prop_assert_eq!(shape(&by_flags), shape(&by_variables));
        }
    }
}

/// A piece of a template, and what it becomes.
fn piece() -> impl Strategy<Value = (&'static str, &'static str)> {
    select(vec![
        ("$rank ", "7 "),
        ("${rank}", "7"),
        ("$$", "$"),
        ("rank", "rank"),
        ("$ranks ", "$ranks "),
        ("${rank ", "${rank "),
        ("${}", "${}"),
        ("$ ", "$ "),
        ("{é}", "{é}"),
    ])
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn each_piece_of_a_template_is_filled_by_itself(pieces in vec(piece(), 0..6)) {
        let (text, expected): (String, String) = pieces.into_iter().unzip();
        prop_assert_eq!(template::substitute(text.as_bytes(), &[("rank", "7")]), expected.as_bytes());
    }

    #[test]
    fn placements_give_each_rank_once(nodes in vec((1..9usize, "[ab]"), 1..9)) {
        let shares: Vec<_> = nodes.iter().map(|(workers, role)| Share { workers: *workers, role }).collect();
        let placements = Placement::of_all(&shares);
        let ranks = placements.iter().flat_map(|it| it.first_rank..it.first_rank + it.workers);
        prop_assert!(ranks.eq(0..placements[0].world_size));
        for (share, own) in shares.iter().zip(&placements) {
            let alike = placements.iter().filter(|it| shares[it.node_rank].role == share.role);
            let ranks = alike.flat_map(|it| it.first_role_rank..it.first_role_rank + it.workers);
            prop_assert!(ranks.eq(0..own.role_world_size));
            prop_assert_eq!(own.world_size, placements[0].world_size);
        }
    }
}
