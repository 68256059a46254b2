//! A `TF_CONFIG` that something else has set.

use super::VARIABLE;
use super::document::{Document, FirstTask};
use crate::base::json::Json;
use crate::detect::tf_config;
use crate::framework::{Context, Lack};
use crate::job::{Cluster, Input, Job, Known, Role};

/// A supplied `TF_CONFIG` stays byte for byte, even where TensorFlow will choke on it.
pub fn warnings(supplied: &Input, context: &Context) -> Vec<String> {
    let json = supplied.json().unwrap_or(Json::Null);
    let is_sparse = tf_config::is_sparse(&json);
    let groups = json.get("cluster").and_then(Json::members).map_or(&[][..], Vec::as_slice);
    let own_type = json.get("task").and_then(|task| task.get("type")).and_then(Json::as_str);
    let raw = context.host.raw(VARIABLE).unwrap_or_default().to_string_lossy();

    let mut faults = Vec::new();
    if own_type == Some("master") || groups.iter().any(|(name, _)| name == "master") {
        faults.push(
            "has a master, which TensorFlow 2's strategies reject; set TRAINIT_TF_CHIEF=chief \
             (--tf-chief) to rename it",
        );
    }
    if !is_sparse && groups.iter().any(|(_, tasks)| tasks.items() == Some(&[])) {
        faults.push(
            "has an empty list, which crashes TensorFlow; remove it, or set TRAINIT_TF_CHIEF \
             (--tf-chief) to have it rewritten",
        );
    }
    if !raw.trim_start().starts_with('{') && json != Json::Null {
        faults.push(
            "is wrapped in quotes or marks that TensorFlow won't read; remove them, or set \
             TRAINIT_TF_CHIEF (--tf-chief) to have it rewritten",
        );
    }
    if !is_sparse && misplaces_process(supplied, context.job) {
        faults.push(
            "is already set and stays so, though it does not describe this process's place in the \
             job; unset it",
        );
    }
    faults.iter().map(|fault| format!("{VARIABLE} {fault}")).collect()
}

fn misplaces_process(supplied: &Input, job: &Job) -> bool {
    let supplied_task = tf_config::read(supplied).ok().and_then(|layer| layer.task);
    let is_other_task = supplied_task.is_some() && supplied_task != job.task;
    job.processes() > Some(1) && (job.cluster.is_none() || is_other_task)
}

/// The supplied `TF_CONFIG`, with its first training task called `first`.
pub fn rename(supplied: &Input, first: FirstTask) -> Result<String, Lack> {
    let layer = tf_config::read(supplied).map_err(|error| error.to_string())?;
    let json = supplied.json().unwrap_or(Json::Null);
    let Some(cluster) = layer.cluster.value() else {
        // Without the whole cluster, only the task's own name can change.
        let mut members = json.members().cloned().unwrap_or_default();
        for (key, value) in &mut members {
            if key == "task" && layer.role.get() == Some(Role::Chief) {
                *value = Json::object([("type", first.name().into()), ("index", 0.into())]);
            }
        }
        return Ok(Json::Object(members).to_string());
    };
    let document = Document::new(Cluster::clone(cluster), Some(first));
    let task = match layer.task {
        Some(task) => Some(document.task_json(document.renamed(cluster, task))),
        None => json.get("task").cloned(),
    };
    Ok(document.render(task, &layer.tf.extras))
}
