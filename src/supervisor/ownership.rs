//! Whose each of trainit's descendants is. A stop reaches the processes of some owners only.

use crate::base::process::Pid;
use crate::process_tree::readers;
use crate::process_tree::table::{Channel, Process, ProcessId, ProcessSnapshot};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    /// The workers, and all that they start.
    Attempt,
    /// The `--on-failure` command, and what it leaves running.
    Hook,
    /// What a set-up script or an entrypoint started before the first attempt.
    SetUp,
    /// It reads trainit's own output, and must outlive the last line.
    Nobody,
}

#[derive(Debug, Default)]
pub struct Ownership {
    /// The set-up's processes that were there at the start.
    daemons: Vec<ProcessId>,
    /// The process groups that belong to no attempt.
    groups: Vec<(Pid, Owner)>,
    own_outputs: Vec<Channel>,
}

impl Ownership {
    pub fn new(daemons: &[(ProcessId, Pid)], own_outputs: Vec<Channel>) -> Self {
        Self {
            daemons: daemons.iter().map(|(id, _)| *id).collect(),
            groups: daemons.iter().map(|(_, group)| (*group, Owner::SetUp)).collect(),
            own_outputs,
        }
    }

    /// Whether anything but an attempt may have processes.
    pub fn has_other_owners(&self) -> bool {
        !self.daemons.is_empty() || !self.groups.is_empty()
    }

    /// A new child leads a group of its own number, so any earlier group of that number is gone.
    pub fn note_child(&mut self, pid: Pid, owner: Owner) {
        self.groups.retain(|(group, _)| *group != pid);
        if owner != Owner::Attempt {
            self.groups.push((pid, owner));
        }
    }

    /// trainit has no child left, so no other owner has a process.
    pub fn forget_all(&mut self) {
        self.daemons.clear();
        self.groups.clear();
    }

    /// The processes of `owners`. `workers` are the attempt's, those that have ended too.
    pub fn select(
        &mut self,
        snapshot: ProcessSnapshot,
        owners: &[Owner],
        workers: &[Pid],
    ) -> ProcessSnapshot {
        let ProcessSnapshot::Table(table) = snapshot else { return snapshot };
        // An empty group's number may be given to a process of an attempt.
        self.groups.retain(|(group, _)| table.with_ended().any(|it| it.group == *group));
        let readers = readers::of_output(&table, &self.own_outputs, workers);
        let is_left_out = |root: &Process| !owners.contains(&self.owner_of(root, &readers));
        ProcessSnapshot::Table(table.without(is_left_out))
    }

    /// `root` is a child of trainit. All below it have the same owner.
    fn owner_of(&self, root: &Process, readers: &[ProcessId]) -> Owner {
        if readers.contains(&root.id()) {
            return Owner::Nobody;
        }
        if self.daemons.contains(&root.id()) {
            return Owner::SetUp;
        }
        let known = self.groups.iter().find(|(group, _)| *group == root.group);
        known.map_or(Owner::Attempt, |(_, owner)| *owner)
    }
}
