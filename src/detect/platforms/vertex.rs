//! Vertex AI custom training, where a pool's number is its role.

use super::{add_meta, locations};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::{Cluster, Input, Layer, Role, Task};

const INPUTS: [(&str, &str); 3] = [
    ("training", "AIP_TRAINING_DATA_URI"),
    ("validation", "AIP_VALIDATION_DATA_URI"),
    ("test", "AIP_TEST_DATA_URI"),
];
const OUTPUTS: [(&str, &str); 3] = [
    ("model", "AIP_MODEL_DIR"),
    ("checkpoints", "AIP_CHECKPOINT_DIR"),
    ("logs", "AIP_TENSORBOARD_LOG_DIR"),
];

pub fn is_job_wide(variable: &str) -> bool {
    variable == "CLOUD_ML_JOB_ID"
        || INPUTS.iter().chain(&OUTPUTS).any(|(_, name)| *name == variable)
}

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    let Some(id) = host.text("CLOUD_ML_JOB_ID") else { return Ok(None) };
    let mut layer = Layer { id: Some(id), ..Layer::default() };
    if let Some(spec) = host.var("CLUSTER_SPEC") {
        read_cluster_spec(host, &spec, &mut layer)?;
    }
    add_meta(host, &mut layer, "CLOUD_ML_", &["PROJECT_ID", "REGION", "TRIAL_ID"]);
    let data = layer.data_mut();
    data.inputs = locations(host, &INPUTS);
    data.outputs = locations(host, &OUTPUTS);
    Ok(Some(layer))
}

fn read_cluster_spec(host: &Host, spec: &Input, layer: &mut Layer) -> Result<()> {
    let json = spec.json()?;
    let Some(cluster) = json.get("cluster") else {
        return Err(spec.fault("it has no cluster", "correct the JSON"));
    };
    layer.set_cluster(spec.fact(Cluster::parse(spec, cluster, role_of)?))?;
    if let Some(task) = json.get("task") {
        layer.set_task(spec, task, role_of)?;
    }
    // A Reduction Server runs Google's image, and never trains.
    if host.has("RANK")
        && !spec.text.contains("reductionserver")
        && let Some(world_size) = host.var("WORLD_SIZE").and_then(|size| size.text.parse().ok())
    {
        let_later_pools_train(layer, world_size)?;
    }
    if let Some(environment) = json.get("environment") {
        layer.tf.extras.push(("environment".into(), environment.clone()));
    }
    Ok(())
}

/// For PyTorch, `RANK` runs on through the later pools, and `WORLD_SIZE` counts them.
fn let_later_pools_train(layer: &mut Layer, world_size: usize) -> Result<()> {
    let Some(listed) = layer.cluster.clone() else { return Ok(()) };
    if listed.value.trainer_count() >= world_size {
        return Ok(());
    }
    let mut cluster = Cluster::clone(&listed.value);
    let mut task = layer.task;
    for role in [Role::Ps, Role::Evaluator] {
        if cluster.trainer_count() >= world_size {
            break;
        }
        if let Some(own) = &mut task
            && own.role == role
        {
            *own = Task { role: Role::Worker, index: cluster.worker.len() + own.index };
        }
        let pool = if role == Role::Ps { &mut cluster.ps } else { &mut cluster.evaluator };
        cluster.worker.append(pool);
    }
    if cluster.trainer_count() != world_size {
        return Ok(());
    }
    *layer = Layer {
        id: layer.id.take(),
        role: task.map(|task| listed.with(task.role)),
        role_index: task.map(|task| listed.with(task.index)),
        ..Layer::default()
    };
    layer.traits.outranks_frameworks = true;
    layer.set_cluster(listed.with(cluster))?;
    layer.take_place_in_cluster()
}

fn role_of(pool: &str) -> Option<Role> {
    match pool.to_ascii_lowercase().as_str() {
        "workerpool0" => Some(Role::Chief),
        "workerpool1" => Some(Role::Worker),
        "workerpool2" => Some(Role::Ps),
        "workerpool3" => Some(Role::Evaluator),
        other => Role::parse(other),
    }
}
