//! Azure ML. Its PyTorch, MPI and TensorFlow variables are read by those inner layers.

use std::collections::HashMap;

use super::{add_meta, azure_nodes, mpi, parse_first};
use crate::base::error::Result;
use crate::base::json::{Json, Members};
use crate::host::Host;
use crate::job::{Fact, Input, Known, Layer, Named};

pub fn is_present(host: &Host) -> bool {
    host.has("AZUREML_RUN_ID")
}

pub fn is_job_wide(variable: &str) -> bool {
    let starts = ["AZURE_ML_INPUT_", "AZURE_ML_OUTPUT_", "AZUREML_PARAMETER_", "AZUREML_SWEEP_"];
    starts.iter().any(|start| variable.starts_with(start))
        || ["AZUREML_RUN_ID", "AZUREML_NODE_COUNT"].contains(&variable)
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !is_present(host) {
        return Ok(None);
    }
    let mut layer = azure_nodes::layer(host)?;
    layer.id = host.text("AZUREML_RUN_ID");
    layer.set_num_nodes(host.parse("AZUREML_NODE_COUNT", Input::node_count)?)?;
    if layer.num_nodes.is_none() {
        layer.num_nodes = nodes_by_ranks(host)?;
    }
    layer.node_rank = host.parse("NODE_RANK", Input::index)?.or(layer.node_rank);
    if layer.node_rank.get() == Some(0) && layer.num_nodes.is_none() && !host.has("WORLD_SIZE") {
        // NODE_RANK is set in jobs of one node too.
        layer.node_rank = None;
    }
    if layer.coordinator_host.is_none() {
        let names = ["MASTER_IP", "AZ_BATCHAI_MPI_MASTER_NODE"];
        layer.coordinator_host = parse_first(host, &names, Input::host)?;
    }

    add_meta(
        host,
        &mut layer,
        "AZUREML_",
        &["EXPERIMENT_ID", "ARM_PROJECT_NAME", "ARM_WORKSPACE_NAME"],
    );
    let data = layer.data_mut();
    data.inputs = once_each(host.with_prefix("AZURE_ML_INPUT_").collect());
    data.outputs = once_each(host.with_prefix("AZURE_ML_OUTPUT_").collect());
    data.params = hyperparameters(host);
    Ok(Some(layer))
}

fn hyperparameters(host: &Host) -> Option<Fact<Members>> {
    let variables =
        host.with_prefix("AZUREML_PARAMETER_").chain(host.with_prefix("AZUREML_SWEEP_"));
    let mut params = Members::new();
    for (name, text) in once_each(variables.collect()) {
        params.push((name, Json::from(&*text.value.to_string_lossy())));
    }
    if params.is_empty() {
        return None;
    }
    Some(Fact::read(params, "AZUREML_PARAMETER_* and AZUREML_SWEEP_*"))
}

/// Azure ML starts the same number of MPI ranks on every node.
fn nodes_by_ranks(host: &Host) -> Result<Option<Fact<usize>>> {
    let Some(Layer { world_size: Some(world), local_size: Some(local), .. }) =
        mpi::detect_rank(host)?
    else {
        return Ok(None);
    };
    if !world.value.is_multiple_of(local.value) {
        return Ok(None);
    }
    Ok(Some(world.derive(world.value / local.value)))
}

/// Drops the upper-case copy that Azure ML adds of a name.
fn once_each(mut named: Named) -> Named {
    let originals = named.iter().filter(|(name, _)| **name != name.to_ascii_uppercase());
    let copies: HashMap<_, _> =
        originals.map(|(name, fact)| (name.to_ascii_uppercase(), fact.value.clone())).collect();
    named.retain(|name, fact| copies.get(name) != Some(&fact.value));
    named
}
