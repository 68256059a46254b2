//! The options for what the worker gets: its command, its arguments and its variables.

use crate::base::error::Result;
use crate::cli::flags::Flags;
use crate::cli::spec::Value::Required;
use crate::cli::spec::{Given, Spec, Variable, set};
use crate::framework::{Exports, FirstTask};
use crate::plan::EnvFile;

pub static SPECS: [Spec; 6] = [
    Spec::new(
        "command",
        Required("CMD"),
        "What runs when there is no command, or only SageMaker's train: shell words or a JSON \
         list.",
        set_default_command,
    ),
    Spec::new(
        "export",
        Required("LIST"),
        "Framework variables: auto (default), none, or any of tf, torch, jax, dmlc and sagemaker, \
         with or without auto.",
        add_exports,
    )
    .choices(Exports::names)
    .for_ranks(),
    Spec::new(
        "tf-chief",
        Required("NAME"),
        "What TF_CONFIG calls the first training task: chief, master or worker. Rewrites a \
         supplied one too.",
        |flags, given| {
            let name = given.pick([FirstTask::Chief, FirstTask::Master, FirstTask::Worker])?;
            set(&mut flags.plan.tf_chief, Some(name))
        },
    )
    .choices(|| vec!["chief", "master", "worker"])
    .for_ranks(),
    Spec::new(
        "args",
        Required("LIST"),
        "Any of tf-flags (append the cluster as flags), params (append the hyperparameters) and \
         expand (replace any %{NAME}).",
        |flags, given| {
            let names = given.choices()?;
            flags.plan.args.tf_flags |= names.contains(&"tf-flags");
            flags.plan.args.params |= names.contains(&"params");
            flags.plan.args.expand |= names.contains(&"expand");
            Ok(())
        },
    )
    .choices(|| vec!["tf-flags", "params", "expand", "none"]),
    Spec::new("env-file", Required("PATH"), "Where the env file goes, or none.", |flags, given| {
        let is_none = given.input().text.eq_ignore_ascii_case("none");
        let place = if is_none { EnvFile::None } else { EnvFile::At(given.absolute_path()) };
        set(&mut flags.plan.env_file, place)
    }),
    Spec::new(
        "pass-env",
        Required("GLOB"),
        "Pass the job, and the variables that match, to the ranks that mpirun starts. Repeatable.",
        |flags, given| {
            flags.plan.pass_env.extend(given.items());
            Ok(())
        },
    )
    .variable(Variable::List(',')),
];

fn set_default_command(flags: &mut Flags, given: &Given) -> Result<()> {
    let has_command = !flags.plan.command.is_empty() && flags.plan.command != ["train"];
    // An image's faulty default is no reason to refuse `docker run IMAGE bash`.
    if given.is_variable && has_command {
        flags.plan.default_command = Vec::new();
    } else {
        flags.plan.default_command = given.command()?;
    }
    Ok(())
}

fn add_exports(flags: &mut Flags, given: &Given) -> Result<()> {
    flags.plan.export.asked.extend(given.choices()?);
    let Some(exports) = Exports::from_names(&flags.plan.export.asked) else {
        return Err(given.input().fault("none can't go with other names", "give one or the other"));
    };
    flags.plan.export = exports;
    Ok(())
}
