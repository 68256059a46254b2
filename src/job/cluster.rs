//! Tasks by role, as TensorFlow, Polyaxon, Vertex AI and MXNet list them.

use std::collections::HashSet;

use super::address::Address;
use super::input::Input;
use super::role::Role;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::base::{limits, text};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cluster {
    pub chief: Vec<Address>,
    pub worker: Vec<Address>,
    pub ps: Vec<Address>,
    pub evaluator: Vec<Address>,
    pub scheduler: Vec<Address>,
    /// Jobs that have no role here, such as a `dispatcher`.
    pub others: Vec<(String, Vec<Address>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Task {
    pub role: Role,
    pub index: usize,
}

impl Cluster {
    const ROLES: [Role; 5] =
        [Role::Chief, Role::Worker, Role::Ps, Role::Evaluator, Role::Scheduler];

    /// Reads `{"worker": ["host:port", …], …}`, which is part of `input`.
    pub fn parse(
        input: &Input,
        json: &Json,
        role_of: impl Fn(&str) -> Option<Role>,
    ) -> Result<Self> {
        let cure = r#"give {"worker": ["host:port", ...], ...}"#;
        let groups =
            json.members().ok_or_else(|| input.fault("the cluster is not a JSON object", cure))?;
        let mut cluster = Self::default();
        for (name, list) in groups.iter().filter(|(_, list)| *list != Json::Null) {
            let Json::Array(items) = list else {
                return Err(input.fault(format!("{} is not a list", text::quoted(name)), cure));
            };
            if items.len() > limits::HOSTS {
                return Err(input.fault(format!("over the limit of {} hosts", limits::HOSTS), cure));
            }
            let mut addresses =
                items.iter().map(|item| address(input, item)).collect::<Result<_>>()?;
            match role_of(name).and_then(|role| cluster.group_mut(role)) {
                Some(group) => group.append(&mut addresses),
                None => cluster.others.push((name.clone(), addresses)),
            }
        }
        if cluster.chief.len() > 1 {
            return Err(input.fault("more than one chief or master", "list the others as workers"));
        }
        Ok(cluster)
    }

    pub fn group(&self, role: Role) -> &[Address] {
        match role {
            Role::Chief => &self.chief,
            Role::Worker => &self.worker,
            Role::Ps => &self.ps,
            Role::Evaluator => &self.evaluator,
            Role::Scheduler => &self.scheduler,
            Role::Launcher => &[],
        }
    }

    fn group_mut(&mut self, role: Role) -> Option<&mut Vec<Address>> {
        match role {
            Role::Chief => Some(&mut self.chief),
            Role::Worker => Some(&mut self.worker),
            Role::Ps => Some(&mut self.ps),
            Role::Evaluator => Some(&mut self.evaluator),
            Role::Scheduler => Some(&mut self.scheduler),
            Role::Launcher => None,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Task, &Address)> {
        Self::ROLES.into_iter().flat_map(|role| {
            self.group(role)
                .iter()
                .enumerate()
                .map(move |(index, address)| (Task { role, index }, address))
        })
    }

    /// The chief, then the workers.
    pub fn trainers(&self) -> impl Iterator<Item = &Address> + Clone {
        self.chief.iter().chain(&self.worker)
    }

    pub fn trainer_count(&self) -> usize {
        self.chief.len() + self.worker.len()
    }

    /// A task's place among the trainers.
    pub fn position(&self, task: Task) -> Option<usize> {
        match task.role {
            Role::Chief => Some(0),
            Role::Worker => Some(self.chief.len() + task.index),
            _ => None,
        }
    }

    pub fn trainer_at(&self, position: usize) -> Task {
        match position.checked_sub(self.chief.len()) {
            Some(index) => Task { role: Role::Worker, index },
            None => Task { role: Role::Chief, index: 0 },
        }
    }

    /// The same cluster with `count` processes for each trainer, on consecutive ports.
    pub fn fanned_out(&self, count: usize) -> Result<Self, String> {
        let mut trainers = Vec::with_capacity(self.trainer_count() * count);
        for address in self.trainers() {
            for local_rank in 0..count as u16 {
                let port = match address.port {
                    Some(port) => Some(port.checked_add(local_rank).ok_or("the ports pass 65535")?),
                    None => None,
                };
                trainers.push(Address { host: address.host.clone(), port });
            }
        }
        let worker = trainers.split_off(self.chief.len());
        let cluster = Self { chief: trainers, worker, ..self.clone() };
        match cluster.shared_address() {
            Some(twice) => Err(format!("two tasks would listen at {twice}")),
            None => Ok(cluster),
        }
    }

    /// A host and port that two tasks have.
    pub(super) fn shared_address(&self) -> Option<&Address> {
        let mut seen = HashSet::new();
        let mut addresses = self.all().map(|(_, address)| address);
        addresses
            .find(|address| address.port.is_some() && !seen.insert((&address.host, address.port)))
    }

    pub(super) fn contains(&self, task: Task) -> bool {
        let listed = self.group(task.role).len();
        match task.role {
            // Batch AI calls worker 0 the master without listing one.
            Role::Chief if listed == 0 => task.index == 0 && !self.worker.is_empty(),
            // TensorFlow's estimators keep the evaluator out of the cluster.
            Role::Evaluator if listed == 0 => true,
            _ => task.index < listed,
        }
    }
}

/// `"host:port"`, or MXJob's `{"url": "host", "port": 9091}`.
fn address(input: &Input, item: &Json) -> Result<Address> {
    match (item.as_str(), item.get("url"), item.get("port")) {
        (Some(text), ..) => input.address_from(text),
        (_, Some(host), Some(port)) => {
            input.address_from(&format!("{}:{}", host.plain(), port.plain()))
        }
        _ => Err(input.fault(
            format!("{} is not an address", text::shorten(&item.to_string(), 60)),
            r#"give "host:port""#,
        )),
    }
}
