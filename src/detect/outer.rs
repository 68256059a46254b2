//! The layer of an outer trainit, and its place among the others.

use std::rc::Rc;

use super::LOCAL;
use super::platforms::tf_config;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::base::text;
use crate::detect::nesting::{LayerMark, Outer};
use crate::host::Host;
use crate::job::{
    Fact, Input, Known, Layer, Layout, Named, RankLauncher, Starts, VARIABLE_PREFIX, variable_name,
};

/// Orders the layers. The outer trainit has weighed those that it saw against its options, so it
/// comes after them, and before any that began since.
pub fn arrange(
    host: &Host,
    outer: Option<&Outer>,
    found: Vec<(LayerMark, Layer)>,
) -> Result<Vec<Layer>> {
    let known = outer.map(Outer::layers).unwrap_or_default();
    // A job that was submitted from another inherits its variables.
    let is_another_job =
        found.iter().any(|(mark, _)| known.iter().any(|old| old.is_of_another_job(mark)));
    let outer = match outer {
        Some(outer) if !is_another_job => outer,
        _ => return Ok(found.into_iter().map(|(_, layer)| layer).collect()),
    };

    // On another host the same platform looks different, since files and variables are missing.
    let has_moved = found.iter().any(|(mark, layer)| !known.contains(mark) && layer.spans_hosts());
    let mut layers = vec![data_layer(host)?];
    let mut new_layers = Vec::new();
    for (mark, mut layer) in found {
        let was_seen_elsewhere = has_moved
            && layer.started_by.is_none()
            && known.iter().any(|old| old.platform == mark.platform);
        if known.contains(&mark) || was_seen_elsewhere {
            // The outer trainit has given these.
            layer.warnings.clear();
            layers.push(layer);
        } else {
            new_layers.push(layer);
        }
    }
    layers.push(fact_layer(host, outer)?);
    layers.extend(new_layers);
    Ok(layers)
}

/// The outer trainit's inputs, outputs and hyperparameters. This layer is outermost, since a
/// platform that is still in view has them under their original names.
fn data_layer(host: &Host) -> Result<Layer> {
    let mut layer = Layer::default();
    let platforms = host.var("TRAINIT_JOB_PLATFORMS").map(|list| list.text).unwrap_or_default();
    layer.platforms =
        text::items(&platforms).filter(|name| *name != LOCAL).map(str::to_owned).collect();
    let named =
        |kind: &str| -> Named { host.with_prefix(&format!("{VARIABLE_PREFIX}{kind}")).collect() };
    let data = layer.data_mut();
    data.inputs = named("INPUT_");
    data.outputs = named("OUTPUT_");
    data.meta = named("META_")
        .into_iter()
        .map(|(name, value)| (name.to_ascii_lowercase(), value))
        .collect();
    if let Some(params) = host.var("TRAINIT_JOB_PARAMS") {
        data.params = Some(params.fact(params.json_members()?));
    }
    Ok(layer)
}

/// One of the outer trainit's facts, from its `TRAINIT_JOB_*` variable.
fn inherit<T>(
    host: &Host,
    outer: &Outer,
    name: &str,
    parse: fn(&Input) -> Result<Fact<T>>,
) -> Result<Option<Fact<T>>> {
    let Some(basis) = outer.basis_of(name) else { return Ok(None) };
    let fact = host.parse(&format!("{VARIABLE_PREFIX}{}", variable_name(name)), parse)?;
    Ok(fact.map(|fact| fact.based_on(basis)))
}

/// What the outer trainit knew of the nodes and ranks.
fn fact_layer(host: &Host, outer: &Outer) -> Result<Layer> {
    let number = |name| inherit(host, outer, name, Input::index);
    let text = |name| inherit(host, outer, name, |input| Ok(input.fact(input.text.clone())));

    let mut layer = Layer::default();
    if outer.marks.get("cluster").is_some()
        && let Some(config) = &outer.tf_config
        && let Some(config) = Input::variable("TF_CONFIG", config)
    {
        layer = tf_config::read(&config)?;
    }
    if let Some(hosts) = inherit(host, outer, "hosts", |list| Ok(list.fact(list.host_list()?)))? {
        layer.set_hosts(hosts);
    }
    layer.id = text("id")?;
    layer.num_nodes = inherit(host, outer, "num_nodes", Input::node_count)?.or(layer.num_nodes);
    layer.node_rank = number("node_rank")?;
    layer.role = inherit(host, outer, "role", Input::role)?;
    layer.role_index = number("role_index")?;
    layer.coordinator_host = text("coordinator_host")?;
    layer.coordinator_port = inherit(host, outer, "coordinator_port", Input::port)?;
    layer.world_size = inherit(host, outer, "world_size", Input::count)?;
    layer.rank = number("rank")?;
    layer.local_rank = number("local_rank")?;
    layer.num_gpus = number("num_gpus")?;
    read_private_facts(outer, &mut layer);
    if layer.is_launcher() {
        layer.traits.launching_node = layer.node_rank.get();
    }
    Ok(layer)
}

/// The facts that no public variable has.
fn read_private_facts(outer: &Outer, layer: &mut Layer) {
    let private = |key| outer.marks.get(key).map(Json::plain);
    let starts = private("starts").unwrap_or_default();
    let starts = Starts::ALL.into_iter().find(|kind| kind.name() == starts);
    layer.started_by = match (private("launcher"), starts) {
        (Some(name), Some(starts)) => RankLauncher::exact(&name, starts),
        _ => None,
    };
    layer.local_size =
        private("local_size").and_then(|size| Input::new("the outer trainit", &size).count().ok());
    if let Some(slots) = private("slots").and_then(|slots| Layout::parse_counts(&slots))
        && layer.hosts.value().is_some_and(|hosts| hosts.len() == slots.len())
    {
        layer.slots = Some(Rc::from(slots));
    }
    layer.listing.listed_for_mpirun = private("listed_for_mpirun").is_some();
}
