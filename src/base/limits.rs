//! Bounds on input, each far above anything real, so that nonsense is refused quickly.

use std::time::Duration;

pub const HOSTS: usize = 250_000;
pub const HOST_NAME_BYTES: usize = 253;
/// All the names of one host list together.
pub const HOST_LIST_BYTES: usize = 16 << 20;
pub const PROCESSES: usize = 2_000_000;
pub const WORKERS_PER_NODE: usize = 1024;
pub const RESTARTS: usize = i32::MAX as usize;
pub const FILE_BYTES: usize = 16 << 20;
/// How long a pipe that stands in for a file may take to end.
pub const PIPE_READ: Duration = Duration::from_secs(10);
pub const JSON_DEPTH: usize = 64;
pub const JSON_VALUES: usize = 600_000;
/// Hyperparameters, or channels, in one job.
pub const NAMED_VALUES: usize = 20_000;
/// All of a job's hyperparameters, or channels, together. They are exported in several forms.
pub const NAMED_VALUES_BYTES: usize = 4 << 20;
pub const DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
/// Linux's limit on one argument or `NAME=value`, with its final NUL.
pub const EXEC_STRING_BYTES: usize = 128 << 10;
