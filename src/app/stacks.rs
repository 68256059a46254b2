//! `--stacks`: asking a running job, from a second shell, where each of its ranks stands.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::status::{UNHEALTHY, find};
use crate::base::error::{Error, Result, describe};
use crate::base::text;
use crate::cli::Config;
use crate::plan::PlanInputs;
use crate::report::status::Status;
use crate::runtime::observer::StacksServer;

const TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_BYTES: u64 = 4 << 20;

pub fn show(inputs: &PlanInputs, config: &Config) -> Result<String> {
    let status = find(inputs, config).map_err(|error| error.with_status(UNHEALTHY))?;
    let failure = |problem: String, cure| Err(Error::new(problem, cure).with_status(UNHEALTHY));
    if status.exit_code.is_some() {
        return failure(
            "the job has ended, so it has no stacks".to_owned(),
            "see trainit --status",
        );
    }
    let trainit = format!("the job's trainit (process {} on {})", status.pid, status.host);
    match ask(&status) {
        Ok(page) if page.is_empty() => {
            failure(format!("{trainit} gave no stacks"), "ask as the job's own user, or as root")
        }
        Ok(page) => Ok(page.lines().map(|line| text::printable(line) + "\n").collect()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => failure(
            format!("{trainit} did not answer within {}", text::duration(TIMEOUT)),
            "check that it is not suspended",
        ),
        Err(error) => failure(
            format!("cannot reach {trainit}: {}", describe(&error)),
            "run this in the job's container while it runs, and start it with --keep-alive or --observe=on",
        ),
    }
}

fn ask(status: &Status) -> io::Result<String> {
    let address = StacksServer::address(status.pid_namespace.as_deref(), status.pid)?;
    let stream = UnixStream::connect_addr(&address)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut page = Vec::new();
    stream.take(PAGE_BYTES).read_to_end(&mut page)?;
    Ok(String::from_utf8_lossy(&page).into_owned())
}
