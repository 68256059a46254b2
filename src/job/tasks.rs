//! Giving a job its cluster, and finding this process's task in it.

use std::rc::Rc;

use super::{
    Address, Cluster, Fact, HostSlots, Input, Job, Known, Need, RankLauncher, Role, Starts, Task,
};
use crate::base::error::{Error, Result};
use crate::base::json::Json;
use crate::base::{limits, text};

const TASK_CURE: &str = r#"give the task as {"type": "worker", "index": 0}"#;

impl Job {
    pub fn set_cluster(&mut self, cluster: Fact<Cluster>) -> Result<()> {
        if let Some(twice) = cluster.value.shared_address() {
            return Err(Error::new(
                format!("{} lists {twice} twice", cluster.source),
                "give each task a port of its own",
            ));
        }
        let nodes: HostSlots =
            cluster.value.trainers().map(|address| address.host.clone()).collect();
        let has_shared_host = nodes.slots.is_some();
        if has_shared_host {
            self.started_by = RankLauncher::exact(&cluster.source, Starts::Tasks);
            self.world_size = Some(cluster.with(cluster.value.trainer_count()));
        }
        if !nodes.hosts.is_empty() {
            self.set_hosts(cluster.with(nodes.hosts));
        }
        self.cluster = Some(cluster.map(Rc::new));
        self.traits.distributed = true;
        Ok(())
    }

    /// Takes a list with one entry a process, of which this is number `index`. Ports are ignored.
    pub fn set_numbered_hosts(&mut self, list: &Input, index: Fact<usize>) -> Result<()> {
        let addresses = list.addresses()?.into_iter();
        let worker = addresses.map(|address| Address { port: None, ..address }).collect();
        self.set_cluster(list.fact(Cluster { worker, ..Cluster::default() }))?;
        self.role = Some(index.derive(Role::Worker));
        self.role_index = Some(index);
        self.take_place_in_cluster()
    }

    /// Reads `{"type": …, "index": …}`, which is part of `input`.
    pub fn set_task(
        &mut self,
        input: &Input,
        task: &Json,
        role_of: impl Fn(&str) -> Option<Role>,
    ) -> Result<()> {
        let Some(task_type) = task.get("type").and_then(Json::as_str) else {
            return Err(input.fault("the task has no type", TASK_CURE));
        };
        self.role_index = task_index(input, task)?;
        self.role = match role_of(task_type) {
            Some(role) if role != Role::Launcher => Some(input.fact(role)),
            _ => None,
        };
        if self.role.is_none() {
            self.note_type_without_role(input, task_type)?;
        }
        self.take_place_in_cluster()
    }

    fn note_type_without_role(&mut self, input: &Input, task_type: &str) -> Result<()> {
        let quoted = text::quoted(task_type);
        if let Some(cluster) = self.cluster.value()
            && !cluster.others.iter().any(|(name, _)| name == task_type)
        {
            let problem = format!("the task's type {quoted} is not in the cluster");
            return Err(input.fault(problem, "name one of the cluster's jobs"));
        }
        let gap = format!(
            "{} gives the task the type {quoted}, which trainit has no role for; set TRAINIT_ROLE",
            input.name
        );
        self.add_gap(Need::Role, gap);
        Ok(())
    }

    /// Fills in the rest of this process's identity from whichever part is known.
    pub fn take_place_in_cluster(&mut self) -> Result<()> {
        if self.task.is_some() || self.is_launcher() {
            return Ok(());
        }
        let Some(cluster) = self.cluster.clone() else { return Ok(()) };
        let Some(task) = self.implied_task(&cluster.value) else { return Ok(()) };
        let Task { role, index } = task.value;
        if !cluster.value.contains(task.value) {
            let problem = format!(
                "{} makes this {} {index}, which is out of range: {} lists {} of those",
                task.source,
                role.name(),
                cluster.source,
                cluster.value.group(role).len()
            );
            let cure = "indexes count from 0 within each role; correct the index or the list";
            return Err(Error::new(problem, cure));
        }
        self.task = Some(task.value);
        self.role.get_or_insert(task.derive(role));
        self.role_index.get_or_insert(task.derive(index));
        self.set_ranks_of_task(&cluster.value, &task)
    }

    fn has_one_trainer_per_node(&self, cluster: &Cluster) -> bool {
        self.num_nodes.get() == Some(cluster.trainer_count())
    }

    /// The task that this process's role, index or node rank leaves no doubt about.
    fn implied_task(&self, cluster: &Cluster) -> Option<Fact<Task>> {
        if let Some(index) = &self.role_index {
            return Some(index.with(Task { role: self.role.get()?, index: index.value }));
        }
        if let Some(role) = &self.role
            && (role.value == Role::Chief || cluster.group(role.value).len() <= 1)
        {
            return Some(role.with(Task { role: role.value, index: 0 }));
        }
        if let Some(node) = &self.node_rank
            && self.has_one_trainer_per_node(cluster)
            && self.role.get().is_none_or(Role::trains)
        {
            return Some(node.with(cluster.trainer_at(node.value)));
        }
        None
    }

    /// Sets the node rank of a task that trains, and its ranks too where trainers share hosts.
    fn set_ranks_of_task(&mut self, cluster: &Cluster, task: &Fact<Task>) -> Result<()> {
        let Some(position) = cluster.position(task.value) else { return Ok(()) };
        let own_host = cluster.trainers().nth(position).map_or("", |address| &address.host);
        let hosts = self.hosts.value().map_or(&[][..], |hosts| hosts);
        if let Some(node) = hosts.iter().position(|host| host.eq_ignore_ascii_case(own_host)) {
            let node_rank = self.node_rank.get_or_insert(task.derive(node));
            if node_rank.value != node {
                let problem = format!(
                    "{} says node {}, but {} {} runs on {own_host}",
                    node_rank.source,
                    node_rank.value,
                    task.value.role.name(),
                    task.value.index
                );
                return Err(Error::new(problem, "make them agree"));
            }
        }
        if !self.has_one_trainer_per_node(cluster) {
            let is_here = |address: &&Address| address.host.eq_ignore_ascii_case(own_host);
            let local_rank = cluster.trainers().take(position).filter(is_here).count();
            let local_size = cluster.trainers().filter(is_here).count();
            self.rank = Some(task.derive(position));
            self.local_rank = Some(task.derive(local_rank));
            self.local_size = Some(task.derive(local_size));
        }
        Ok(())
    }
}

fn task_index(input: &Input, task: &Json) -> Result<Option<Fact<usize>>> {
    let Some(index) = task.get("index") else { return Ok(None) };
    match index.plain().trim().parse() {
        Ok(index) if index <= limits::PROCESSES => Ok(Some(input.fact(index))),
        _ => Err(input.fault("the task's index is not a whole number from 0", TASK_CURE)),
    }
}
