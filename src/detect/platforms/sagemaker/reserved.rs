//! The hyperparameters that are meant for SageMaker's toolkit, and not for the user's program.

use crate::base::json::{Json, Members};
use crate::base::text;
use crate::job::SageMakerConfig;

const DISTRIBUTIONS: [&str; 7] = [
    "mpi",
    "parameter_server",
    "distributed_dataparallel",
    "pytorch_ddp",
    "pytorch_xla_multi_worker",
    "multi_worker_mirrored_strategy",
    "torch_distributed",
];

/// Moves the reserved hyperparameters into `config`, and returns the user's.
pub fn split_off(hyperparameters: Members, config: &mut SageMakerConfig) -> Members {
    let (reserved, users): (Members, Members) =
        hyperparameters.into_iter().partition(|(name, _)| {
            name.starts_with("sagemaker_")
                || ["_tuning_objective_metric", "default_user_module_name"].contains(&name.as_str())
        });
    config.reserved.extend(reserved);
    users
}

pub fn get<'a>(config: &'a SageMakerConfig, name: &str) -> Option<&'a Json> {
    config.reserved.iter().find(|(key, _)| key == name).map(|(_, value)| value)
}

pub fn is_distributed(config: &SageMakerConfig) -> bool {
    DISTRIBUTIONS.iter().any(|name| is_enabled(config, name))
}

pub fn is_enabled(config: &SageMakerConfig, distribution: &str) -> bool {
    let switch = get(config, &format!("sagemaker_{distribution}_enabled"));
    switch.is_some_and(|value| text::boolean(value.plain().trim()) == Some(true))
}
