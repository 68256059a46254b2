//! What trainit concludes from what the ranks print and report.

mod output;
mod stacks;
mod stragglers;
mod suspects;
mod work;
