//! Reading a job's hosts, channels and hyperparameters from SageMaker's files or its variables.

use super::{hosts, reserved};
use crate::base::error::Result;
use crate::base::json::{Json, Members};
use crate::base::text;
use crate::host::Host;
use crate::job::{Input, Layer, Need, SageMakerConfig};

pub const RESOURCES: &str = "/opt/ml/input/config/resourceconfig.json";
const HYPERPARAMETERS: &str = "/opt/ml/input/config/hyperparameters.json";
const CHANNELS: &str = "/opt/ml/input/config/inputdataconfig.json";

/// `file` is `RESOURCES`.
pub fn read_files(host: &Host, file: &Input, config: &mut SageMakerConfig) -> Result<Layer> {
    let hyperparameters = host.file(HYPERPARAMETERS)?;
    let mut params = None;
    if let Some(input) = &hyperparameters {
        params = Some(input.fact(reserved::split_off(decoded(input.json_members()?), config)));
    }
    if let Some(channels) = host.file(CHANNELS)? {
        config.channels = channels.json_members()?;
    }

    let resources = file.json()?;
    let cure = r#"give {"current_host": "algo-1", "hosts": ["algo-1", ...]}"#;
    let Some(current) = resources.get("current_host").and_then(Json::as_str) else {
        return Err(file.fault("current_host is missing", cure));
    };
    let names = resources.get("hosts").ok_or_else(|| file.fault("hosts is missing", cure))?;
    let names = file.strings_in(names, "hosts")?;
    let mut layer =
        hosts::layer(file, names, Some(&Input::new(&file.name, current.trim())), config)?;
    // The files are this machine's own, even where mpirun has brought another's variables.
    layer.own_names.push(config.current_host.clone());
    hosts::keep_training_groups(&mut layer, file, &resources, config)?;

    if let Some(variable) = host.var("SM_CURRENT_HOST")
        && !variable.text.eq_ignore_ascii_case(&config.current_host)
    {
        layer.warnings.push(format!(
            "SM_CURRENT_HOST says {}, but {RESOURCES} says {current}, which trainit follows",
            variable.text
        ));
    }
    if hyperparameters.is_some_and(|input| input.text.trim().is_empty()) {
        let warning = format!("{HYPERPARAMETERS} is empty; write {{}} there if the job has none");
        layer.warnings.push(warning);
    }
    config.resources = resources.members().cloned().unwrap_or_default();
    layer.data_mut().params = params;
    Ok(layer)
}

pub fn read_variables(host: &Host, config: &mut SageMakerConfig) -> Result<Layer> {
    config.reserved = host.parse("SM_FRAMEWORK_PARAMS", Input::json_members)?.unwrap_or_default();
    let mut params = None;
    if let Some(input) = host.var("SM_HPS") {
        params = Some(input.fact(reserved::split_off(input.json_members()?, config)));
    }
    let channels = match host.var("SM_CHANNELS") {
        Some(list) => names_in(&list)?,
        None => host.with_prefix("SM_CHANNEL_").map(|(name, _)| name.to_lowercase()).collect(),
    };
    config.channels = channels.into_iter().map(|name| (name, Json::Object(Vec::new()))).collect();

    let current = host.var("SM_CURRENT_HOST");
    let mut layer = Layer::default();
    if let Some(list) = host.var("SM_HOSTS") {
        let names = names_in(&list)?;
        let names = names.iter().map(String::as_str).collect();
        layer = hosts::layer(&list, names, current.as_ref(), config)?;
        layer.set_missing(Need::NodeRank, "SM_CURRENT_HOST");
    } else {
        layer.set_missing(Need::NumNodes, "SM_HOSTS");
        config.current_host = current.map(|current| current.text).unwrap_or_default();
    }
    layer.data_mut().params = params;
    Ok(layer)
}

/// A JSON list, or the names that someone typed in its place.
fn names_in(list: &Input) -> Result<Vec<String>> {
    if !list.text.starts_with(['[', '{', '"']) {
        return Ok(text::items(&list.text).map(str::to_owned).collect());
    }
    let json = match list.json() {
        Ok(json) => json,
        // Python prints a list with single quotes.
        Err(error) => Json::parse(&list.text.replace('\'', "\"")).map_err(|_| error)?,
    };
    Ok(list.strings_in(&json, "it")?.into_iter().map(str::to_owned).collect())
}

/// SageMaker stores each hyperparameter as a string, which usually holds JSON.
fn decoded(mut hyperparameters: Members) -> Members {
    for (_, value) in &mut hyperparameters {
        if let Some(Ok(json)) = value.as_str().map(Json::parse) {
            *value = json;
        }
    }
    hyperparameters
}
