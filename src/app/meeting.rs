//! Meeting the other nodes before the plan is made, where the ranks depend on them.

use log::warn;

use super::Step;
use super::linking::{self, Membership};
use crate::base::error::Error;
use crate::cli::Config;
use crate::job::{Basis, Fact};
use crate::link::Link;
use crate::plan::{Plan, PlanInputs};
use crate::runtime::{ExitBarrier, LinkDriver, SignalSource};
use crate::supervisor::TimedPause;

/// What a meeting leaves for the rest of the run.
#[derive(Default)]
pub struct Met {
    pub link: Option<LinkDriver>,
    /// For torchrun's nodes that have no link.
    pub barrier: Option<ExitBarrier>,
    /// The warnings that were logged before the wait, since they may explain it.
    pub warnings: Vec<String>,
}

pub fn is_needed(config: &Config) -> bool {
    config.assigns_ranks() || config.sums_workers()
}

/// Puts what the meeting has settled into `inputs`.
pub fn hold(
    inputs: &mut PlanInputs,
    config: &Config,
    pause: Option<TimedPause>,
    signals: &mut SignalSource,
) -> Step<Met> {
    if config.assigns_ranks() {
        if let Some(rank) = &inputs.options.detect.stated.node_rank {
            let problem = format!("--assign-ranks can't go with {}", rank.source);
            return Err(Error::new(problem, "drop one of them").into());
        }
        // Any rank gives the job's shape.
        set_rank(inputs, 0);
    }
    let mut plan = Plan::new(inputs, None)?;
    let mut met = Met::default();
    let mut has_met: fn(&Link) -> bool = |link| link.index().is_some();
    if config.sums_workers() {
        has_met = |link| link.placement().is_some();
        plan.check_before_start(inputs);
        for warning in &plan.warnings {
            warn!("{warning}");
        }
        met.warnings.clone_from(&plan.warnings);
    }

    let linked = linking::membership(&plan, inputs, config, pause)?;
    let stays_linked = linked.is_some();
    let membership = match linked {
        Some(membership) => membership,
        None if config.sums_workers() => Membership::for_meeting(&plan, inputs, config, pause)?,
        None => return Ok(met),
    };
    let address = membership.address().to_owned();
    let Some(driver) = membership.meet(&inputs.host, has_met, signals)? else {
        warn!(
            "PyTorch is already using {address}, so this node waits for no other, and takes each \
             to have {} workers; check that no node has another launcher, or an earlier run",
            plan.workers.len()
        );
        return Ok(met);
    };
    if config.assigns_ranks() {
        set_rank(inputs, driver.link.index().unwrap_or_default());
    }
    if config.sums_workers()
        && let Some(placement) = driver.link.placement()
    {
        inputs.options.placement = Some(placement);
        if let Some(nodes) = &mut inputs.options.detect.stated.num_nodes {
            nodes.value = placement.nodes;
        }
    }
    if stays_linked {
        met.link = Some(driver);
    } else {
        met.barrier = Some(driver.into_exit_barrier());
    }
    Ok(met)
}

pub fn set_rank(inputs: &mut PlanInputs, rank: usize) {
    inputs.options.detect.stated.node_rank =
        Some(Fact::read(rank, "--assign-ranks").based_on(Basis::Stated));
}
