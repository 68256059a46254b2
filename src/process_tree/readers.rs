//! Who reads trainit's own output, as the `tee` of `exec > >(tee log); exec trainit ...` does.

use super::table::{Channel, Process, ProcessId, ProcessTable};
use crate::base::process::Pid;

/// The children of trainit that must outlive its last line: each reads one of `outputs`, directly
/// or down a pipeline, or has such a reader below it.
///
/// `outputs` are the channels of trainit's stdout and stderr. A worker is never among the result,
/// and neither is an orphan in a worker's process group.
pub fn of_output(table: &ProcessTable, outputs: &[Channel], workers: &[Pid]) -> Vec<ProcessId> {
    let mut candidates = table.roots();
    candidates.retain(|root| !workers.contains(&root.pid) && !workers.contains(&root.group));

    let mut channels = outputs.to_vec();
    let mut readers = Vec::new();
    while let Some(index) = candidates.iter().position(|root| reads_any(table, root, &channels)) {
        let reader = candidates.remove(index);
        readers.push(reader.id());
        for process in table.subtree(reader) {
            channels.extend(process.outputs.iter().cloned());
        }
    }
    readers
}

/// Whether the stdin of `top`, or of a process below it, is one of `channels`.
fn reads_any(table: &ProcessTable, top: &Process, channels: &[Channel]) -> bool {
    let mut inputs = table.subtree(top).into_iter().filter_map(Process::input);
    inputs.any(|input| channels.contains(input))
}
