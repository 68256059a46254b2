//! `TF_CONFIG`.

mod builder;
mod document;
mod supplied;

pub use builder::Builder;
pub use document::{Document, FirstTask};

use super::{Context, Lack, Pairs, Set, dmlc};
use crate::job::Known;

pub const VARIABLE: &str = "TF_CONFIG";

pub(super) const SET: Set =
    Set { name: "tf", identity: &[], addresses: &[], others: &[VARIABLE], is_automatic, build };

/// `--tf-chief` rewrites a supplied `TF_CONFIG`, whatever `--export` says.
pub(super) fn is_to_be_renamed(context: &Context) -> bool {
    context.tf.first_task.is_some() && context.host.has(VARIABLE)
}

fn is_automatic(context: &Context) -> bool {
    context.host.has(VARIABLE) || (!context.job.is_alone() && !dmlc::has_scheduler(context))
}

fn build(context: &Context, warnings: &mut Vec<String>) -> Result<Pairs, Lack> {
    // A supplied TF_CONFIG describes the node, so it suits none of several workers.
    let is_split = context.fans_out && context.job.local_size.get() > Some(1);
    let config = match (context.host.var(VARIABLE), context.tf.first_task) {
        (Some(supplied), None) if !is_split => {
            warnings.extend(supplied::warnings(&supplied, context));
            return Ok(Vec::new());
        }
        (Some(supplied), Some(first)) if !is_split => supplied::rename(&supplied, first)?,
        _ => context.tf.config_for(context.job)?,
    };
    Ok(vec![(VARIABLE, config)])
}
