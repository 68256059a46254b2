//! How torchrun's nodes find each other and their ranks.

use super::flags::CommandLine;
use super::{DEFAULT, RUN_THE_REAL_ONE, as_flag, machine};
use crate::base::env::Environment;
use crate::base::error::{Error, Result};
use crate::cli::Flags;
use crate::cli::values::{self, Given};
use crate::job::Input;
use crate::sys::files::unique_suffix;

const LOOPBACK: &str = "127.0.0.1";
const STATIC_PORT: &str = "29500";
const C10D_PORT: &str = "29400";

pub fn translate(
    line: &CommandLine,
    env: &Environment,
    options: &mut Flags,
    flags: &mut Vec<Given>,
) -> Result<()> {
    let one = Input::new(DEFAULT, "1");
    let nodes = line.get("nnodes").unwrap_or(&one);
    let is_alone = values::fixed_node_count(nodes)?.value == 1;
    flags.push(as_flag("num-nodes", nodes));

    let standalone = line.switch("standalone")?;
    if let (Some(standalone), false) = (standalone, is_alone) {
        let problem = format!("{} can't go with {}={}", standalone.name, nodes.name, nodes.text);
        return Err(Error::new(problem, "drop one of them"));
    }
    if standalone.is_none() && line.get("nnodes").is_none() {
        options.plan.warnings.extend(machine::platforms_nodes(env).map(|nodes| {
            format!(
                "{} has {} nodes, but without --nnodes this one trains alone; run trainit --nproc \
                 gpu python SCRIPT to use them all, or add --standalone",
                nodes.source, nodes.value
            )
        }));
    }

    let is_static = standalone.is_none() && is_static(line)?;
    let has_address = line.get("rdzv-endpoint").or(line.get("master-port")).is_some();
    // torchrun makes up an id wherever it was told nothing of where to meet.
    let is_anonymous = standalone.is_some() || is_static && is_alone && !has_address;
    let id = match line.get("rdzv-id") {
        _ if is_anonymous => unique_suffix(),
        Some(id) => id.text.clone(),
        None => "none".to_owned(),
    };
    options.set_variables.push(("TORCHELASTIC_RUN_ID", id));

    if is_static && !is_anonymous {
        fixed_ranks(line, is_alone, options, flags);
    } else if is_alone {
        flags.push(Given::of("coordinator-host", DEFAULT, LOOPBACK));
        flags.push(Given::of(
            "coordinator-port",
            "a free port",
            &machine::free_port()?.to_string(),
        ));
    } else {
        assigned_ranks(line, flags)?;
    }
    flags.extend(line.get("rdzv-id").map(|id| as_flag("link-name", id)));
    Ok(())
}

/// c10d takes no notice of `--node-rank`, so scripts often give every node the same.
fn assigned_ranks(line: &CommandLine, flags: &mut Vec<Given>) -> Result<()> {
    let endpoint = line.get("rdzv-endpoint").ok_or_else(|| {
        Error::new(
            "the nodes have nowhere to meet",
            "give --rdzv-endpoint HOST, naming one of them",
        )
    })?;
    flags.push(Given::of("coordinator-port", DEFAULT, C10D_PORT));
    flags.push(as_flag("coordinator-host", endpoint));
    flags.push(Given::of("assign-ranks", &endpoint.name, ""));
    if let Some(settings) = line.get("rdzv-conf") {
        let mut pairs = settings.text.split(',').filter_map(|pair| pair.split_once('='));
        let timeout = pairs.rfind(|(key, _)| key.trim() == "join_timeout");
        flags.extend(timeout.map(|(_, time)| Given::of("wait-peers", &settings.name, time)));
    }
    Ok(())
}

fn is_static(line: &CommandLine) -> Result<bool> {
    match line.get("rdzv-backend") {
        None => Ok(true),
        Some(backend) if ["static", "c10d"].contains(&backend.text.as_str()) => {
            Ok(backend.text == "static")
        }
        Some(backend) => Err(backend
            .fault(
                "trainit has no such backend",
                "give c10d, with one of the nodes as the endpoint",
            )
            .or_else_try(RUN_THE_REAL_ONE)),
    }
}

fn fixed_ranks(line: &CommandLine, is_alone: bool, options: &mut Flags, flags: &mut Vec<Given>) {
    let or_default = |long, input: Option<&Input>, default| {
        input.map_or_else(|| Given::of(long, DEFAULT, default), |input| as_flag(long, input))
    };
    let (endpoint, rank) = (line.get("rdzv-endpoint"), line.get("node-rank"));
    // The port first, since one in the endpoint wins.
    flags.push(or_default("coordinator-port", line.get("master-port"), STATIC_PORT));
    flags.push(or_default("coordinator-host", endpoint.or(line.get("master-addr")), LOOPBACK));
    flags.push(or_default("node-rank", rank, "0"));
    if let (Some(endpoint), None, false) = (endpoint, rank, is_alone) {
        options.plan.warnings.push(format!(
            "{} assigns no rank with the static backend, so this is node 0; give each node its \
             --node-rank, or add --rdzv-backend c10d",
            endpoint.name
        ));
    }
}
