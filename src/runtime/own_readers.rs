//! The programs that read trainit's own output, as after `exec > >(tee log); exec trainit ...`.

use std::time::{Duration, Instant};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{dup2_stderr, dup2_stdout, getpid};

use super::procfs::{self, Descriptor};
use crate::process_tree::readers;
use crate::process_tree::table::Channel;
use crate::sys::process::{Change, has_children, next_change};
use crate::sys::wait;

/// A reader sees no end while something that was left running holds its pipe.
const TIMEOUT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// The pipes and files behind trainit's stdout and stderr.
pub fn outputs() -> Vec<Channel> {
    let descriptors = [1, 2].into_iter().filter_map(|fd| Descriptor::of(getpid(), fd).ok());
    descriptors.map(|found| found.target.to_string_lossy().into_owned()).collect()
}

/// Lets them copy the last line, since trainit's exit may end the container. Nothing can be
/// logged afterwards.
pub fn await_their_end() {
    if !has_children() || !procfs::is_available() {
        return;
    }
    let table = procfs::Reader::new(false).table();
    let mut readers = readers::of_output(&table, &outputs(), &[]);
    if readers.is_empty() {
        return;
    }
    if let Ok(null) = open("/dev/null", OFlag::O_WRONLY, Mode::empty()) {
        let _ = dup2_stdout(&null).and(dup2_stderr(&null));
    }
    let deadline = Instant::now() + TIMEOUT;
    while !readers.is_empty() && Instant::now() < deadline {
        match next_change(None) {
            Change::Ended(pid, _) => readers.retain(|(reader, _)| *reader != pid),
            Change::NoChildren => return,
            _ => _ = wait::until(Some(Instant::now() + CHECK_INTERVAL), &mut []),
        }
    }
}
