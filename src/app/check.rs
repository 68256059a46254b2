//! `--check`: every check of the set-up, with no worker started.

use std::fmt::Write;

use super::Step;
use super::linking::{self, Membership};
use crate::base::error::Result;
use crate::base::text;
use crate::cli::Config;
use crate::job::Known;
use crate::link::messages::Inventory;
use crate::plan::{Plan, PlanInputs};
use crate::runtime::SignalSource;
use crate::setup::{Check, Finding, inventory};

/// The exit status if a check fails.
const FAILED: u8 = 1;
const OTHER_NODES: &str = "other nodes";

/// Returns the exit status.
pub fn run(inputs: &PlanInputs, config: &Config, print: fn(&[u8]) -> Result<()>) -> Result<u8> {
    let mut plan = Plan::new(inputs, None)?;
    let mut own = plan.check_everything(inputs);
    let mut facts = inventory::of_node(&plan.job, &inputs.host);
    for (subject, value) in &facts {
        own.push(Check::new(subject, Finding::Sound(value.clone())));
    }
    // These come first, since they may explain why the others never come.
    print(render(&own).as_bytes())?;

    if inputs.options.nproc.is_some() && !config.sums_workers() {
        facts.insert("workers".to_owned(), plan.workers.len().to_string());
    }
    let compared = match compare(&plan, inputs, config, facts) {
        Ok(checks) => checks,
        Err(report) => match report.error() {
            Some(error) => vec![Check::new(OTHER_NODES, Finding::Fault(error.to_string()))],
            None => return Ok(report.outcome.status),
        },
    };
    print(render(&compared).as_bytes())?;
    let is_fault = |check: &Check| matches!(check.finding, Finding::Fault(_));
    Ok(if own.iter().chain(&compared).any(is_fault) { FAILED } else { 0 })
}

/// Meets the other nodes where a real run would, which also shows that they can reach that port.
fn compare(
    plan: &Plan,
    inputs: &PlanInputs,
    config: &Config,
    facts: Inventory,
) -> Step<Vec<Check>> {
    let job = &plan.job;
    let only = |finding| Ok(vec![Check::new(OTHER_NODES, finding)]);
    if job.num_nodes.get() == Some(1) {
        return Ok(Vec::new());
    }
    if job.role.get().is_some_and(|role| !role.trains()) {
        return only(Finding::Unknown("only the nodes that train are compared".to_owned()));
    }
    if inputs.options.nproc.is_none() && !job.has_one_process_per_node() {
        match job.local_rank.get() {
            Some(0) => {}
            Some(_) => return only(Finding::Unknown("local rank 0 compares them".to_owned())),
            None => return only(Finding::Unknown("this process's node is unknown".to_owned())),
        }
    }
    let membership = match linking::membership(plan, inputs, config, None)? {
        Some(membership) => membership,
        None => match Membership::for_meeting(plan, inputs, config, None) {
            Ok(membership) => membership,
            Err(error) => return only(Finding::Unknown(error.to_string())),
        },
    };
    let address = membership.address().to_owned();
    let mut signals = SignalSource::new()?;
    let driver = membership.for_check(facts).meet(
        &inputs.host,
        |it| it.differences().is_some(),
        &mut signals,
    )?;
    let Some(link) = driver.as_ref().map(|driver| &driver.link) else {
        let problem = format!("a PyTorch job is using {address}");
        return only(Finding::fault(problem, "end it, or give all nodes another port"));
    };
    let mut checks = Vec::new();
    for difference in link.differences().unwrap_or_default() {
        let fault = Finding::fault(&difference.text, "make it the same on every node");
        checks.push(Check::new(&difference.subject, fault));
    }
    if checks.is_empty() {
        let nodes = link.placement().map_or(0, |placement| placement.nodes);
        return only(Finding::Sound(format!("all {nodes} have met at {address}, and are alike")));
    }
    Ok(checks)
}

fn render(checks: &[Check]) -> String {
    let mut page = String::new();
    for Check { subject, finding } in checks {
        let (verdict, details) = match finding {
            Finding::Sound(details) => ("ok", details),
            Finding::Note(details) => ("note", details),
            Finding::Fault(details) => ("FAILED", details),
            Finding::Unknown(details) => ("unknown", details),
        };
        let _ = writeln!(page, "{verdict:8}{}", text::printable(&format!("{subject}: {details}")));
    }
    page
}
