//! What can be told of the training from what its ranks print and report.

pub mod evidence;
pub mod memory;
pub mod saves;
pub mod suspect;
