//! `--check`: every check of the set-up, with no worker started.

use std::fmt::Write;

use crate::base::error::Result;
use crate::base::text;
use crate::plan::{Plan, PlanInputs};
use crate::setup::{Check, Finding, inventory};

/// The exit status if a check fails.
const FAILED: u8 = 1;

/// Returns the page to show, and the exit status.
pub fn run(inputs: &PlanInputs) -> Result<(String, u8)> {
    let mut plan = Plan::new(inputs, None)?;
    let mut checks = plan.check_everything(inputs);
    let facts = inventory::of_node(&plan.job, &inputs.host);
    for (subject, value) in &facts {
        checks.push(Check::new(subject, Finding::Sound(value.clone())));
    }
    let has_failed = checks.iter().any(|check| matches!(check.finding, Finding::Fault(_)));
    Ok((render(&checks), if has_failed { FAILED } else { 0 }))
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
