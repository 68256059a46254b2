//! What can be told of the training from what its ranks print and report.

pub mod evidence;
pub mod memory;
pub mod messages;
pub mod roles;
pub mod sample;
pub mod saves;
pub mod script_ends;
pub mod stack;
pub mod stack_groups;
pub mod straggler;
pub mod suspect;
pub mod traceback;
pub mod tracker;
pub mod usage;
