//! Checks of this machine's set-up, and binding workers to the CPUs near their GPUs.

pub mod binding;
mod check;
pub mod failure;
pub mod gloo;
pub mod interfaces;
pub mod inventory;
pub mod limits;
pub mod loopback;
pub mod port;
pub mod processors;
pub mod rank_variables;
pub mod storage;
mod topology;

pub use check::{Check, Finding};
