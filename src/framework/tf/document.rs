//! Writing a cluster and a task as the text of `TF_CONFIG`.

use crate::base::json::{Json, Members};
use crate::job::{Address, Cluster, Role, Task};

/// What the first training task is called.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FirstTask {
    Chief,
    Master,
    Worker,
}

impl FirstTask {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Chief => "chief",
            Self::Master => "master",
            Self::Worker => "worker",
        }
    }
}

/// A cluster with all its ports and its final names.
pub struct Document {
    pub cluster: Cluster,
    chief_name: &'static str,
    /// Written once, since it is the same for all the workers and may be long.
    pub(super) cluster_json: String,
}

impl Document {
    pub(super) fn new(mut cluster: Cluster, first: Option<FirstTask>) -> Self {
        if let Some(first) = first {
            let mut trainers = std::mem::take(&mut cluster.chief);
            trainers.append(&mut cluster.worker);
            if first != FirstTask::Worker && !trainers.is_empty() {
                cluster.chief.push(trainers.remove(0));
            }
            cluster.worker = trainers;
        }
        let chief_name = if first == Some(FirstTask::Master) { "master" } else { "chief" };
        let mut groups = vec![
            (chief_name, &cluster.chief),
            ("worker", &cluster.worker),
            ("ps", &cluster.ps),
            ("evaluator", &cluster.evaluator),
            ("scheduler", &cluster.scheduler),
        ];
        groups.extend(cluster.others.iter().map(|(name, tasks)| (name.as_str(), tasks)));
        // An empty list crashes TensorFlow.
        groups.retain(|(_, tasks)| !tasks.is_empty());
        let as_list = |tasks: &[Address]| Json::array(tasks.iter().map(Address::to_string));
        let cluster_json =
            Json::object(groups.into_iter().map(|(name, tasks)| (name, as_list(tasks))))
                .to_string();
        Self { cluster, chief_name, cluster_json }
    }

    /// What has become of a task of `original`, the cluster before its first task was renamed.
    pub(super) fn renamed(&self, original: &Cluster, task: Task) -> Task {
        match original.position(task) {
            Some(position) => self.cluster.trainer_at(position),
            None => task,
        }
    }

    pub(super) fn task_json(&self, task: Task) -> Json {
        let name = if task.role == Role::Chief { self.chief_name } else { task.role.name() };
        Json::object([("type", name.into()), ("index", task.index.into())])
    }

    pub(super) fn render(&self, task: Option<Json>, extras: &Members) -> String {
        let mut text = format!(r#"{{"cluster":{}"#, self.cluster_json);
        if let Some(task) = task {
            text += &format!(r#","task":{task}"#);
        }
        for (key, value) in extras {
            text += &format!(",{}:{value}", Json::from(key.as_str()));
        }
        text + "}"
    }
}
