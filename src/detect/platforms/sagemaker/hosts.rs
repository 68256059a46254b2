//! SageMaker's hosts in rank order, and which of them train.

use super::reserved;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::base::text;
use crate::job::address::find_by_name;
use crate::job::{HostSlots, Input, Layer, Need, SageMakerConfig};

/// A layer with the hosts that `list` names. Ranks follow the names sorted as text, so `algo-10`
/// comes before `algo-2`.
pub fn layer(
    list: &Input,
    names: Vec<&str>,
    current: Option<&Input>,
    config: &mut SageMakerConfig,
) -> Result<Layer> {
    let mut hosts =
        names.into_iter().map(|name| list.host_from(name)).collect::<Result<Vec<_>>>()?;
    hosts.sort_unstable();
    let HostSlots { hosts, slots: None } = hosts.into_iter().collect() else {
        return Err(list.fault("a host is listed twice", "list each host once"));
    };
    let mut layer = Layer::default();
    if let Some(current) = current {
        let Some(rank) = find_by_name(&hosts, &current.text) else {
            let what = if current.name == list.name { "current_host" } else { &current.name };
            let name = text::quoted(&current.text);
            let problem = format!("{what} is {name}, which is not among the hosts");
            return Err(list.fault(problem, "name one of them"));
        };
        config.current_host.clone_from(&hosts[rank]);
        layer.node_rank = Some(current.fact(rank));
    } else if hosts.is_empty() {
        return Err(list.fault("names no host", r#"give ["algo-1", ...]"#));
    }
    config.all_hosts.clone_from(&hosts);
    layer.set_hosts(list.fact(hosts));
    Ok(layer)
}

/// In a cluster of several instance groups, keeps only the hosts of those that train. They stay in
/// the file's order, as the toolkit has them.
pub fn keep_training_groups(
    layer: &mut Layer,
    file: &Input,
    resources: &Json,
    config: &SageMakerConfig,
) -> Result<()> {
    let groups = resources.get("instance_groups").and_then(Json::items).unwrap_or_default();
    let chosen = training_group_names(resources, config);
    if groups.is_empty() || chosen.is_empty() {
        return Ok(());
    }
    let mut hosts = Vec::new();
    for group in groups {
        if group.get("instance_group_name").is_some_and(|name| chosen.contains(&name)) {
            let names = group.get("hosts").unwrap_or(&Json::Null);
            for name in file.strings_in(names, "a group's hosts")? {
                hosts.push(file.host_from(name)?);
            }
        }
    }
    if hosts.is_empty() {
        return Err(file.fault(
            "it has none of the groups in sagemaker_distribution_instance_groups",
            "correct their names",
        ));
    }
    let hosts = hosts.into_iter().collect::<HostSlots>().hosts;
    layer.node_rank = find_by_name(&hosts, &config.current_host).map(|rank| file.fact(rank));
    layer.set_hosts(file.fact(hosts));
    if layer.node_rank.is_none() {
        layer.add_gap(
            Need::Role,
            "this host is not in sagemaker_distribution_instance_groups; add its group, or set \
             TRAINIT_EXPORT=sagemaker",
        );
    }
    Ok(())
}

fn training_group_names<'a>(resources: &'a Json, config: &'a SageMakerConfig) -> Vec<&'a Json> {
    match reserved::get(config, "sagemaker_distribution_instance_groups").and_then(Json::items) {
        Some(names) => names.iter().collect(),
        None if reserved::is_distributed(config) => {
            resources.get("current_group_name").into_iter().collect()
        }
        None => Vec::new(),
    }
}
