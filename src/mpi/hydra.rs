//! Ending a job under Hydra, the launcher of MPICH and Intel MPI.
//!
//! Hydra goes on when a rank exits with an error. It ends the job for one that a signal kills, but
//! not on hosts that have yet to join, and not always beside other ranks on the same host. Only
//! the request behind `MPI_Abort` is sure to, so a rank that has failed sends that.
//!
//! `init` goes first. Once it is answered, Hydra has passed on the rank's last output.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use crate::base::env::Environment;
use crate::host::Host;
use crate::sys::{descriptors, wait};

const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";
const ABORT: &str = "cmd=abort exitcode=";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// A variable for mpirun, without which a host that arrives after the job's end would try to
/// connect for 100 s. mpirun listens before it starts any host, so a refusal means nothing else.
pub fn settings(host: &Host) -> Option<(String, OsString)> {
    const RETRIES: &str = "HYDRA_PROXY_RETRY_COUNT";
    if host.has(RETRIES) { None } else { Some((RETRIES.to_owned(), "0".into())) }
}

/// A rank's connection to Hydra.
pub struct Connection(File);

impl Connection {
    pub fn of_rank(env: &Environment) -> Option<Self> {
        // srun and Flux set PMI_FD too, but only Hydra sets this variable.
        env.get(OsStr::new("MPI_LOCALRANKID"))?;
        let fd = env.get(OsStr::new("PMI_FD"))?.to_str()?.parse().ok()?;
        let file = descriptors::inherited_file(fd).ok()?;
        let is_socket = file.metadata().ok()?.file_type().is_socket();
        if is_socket { Some(Self(file)) } else { None }
    }

    /// Has mpirun exit with `status`. After `MPI_Finalize` nobody listens, and no rank is waiting.
    pub fn abort(&self, status: u8) {
        let send = |line: String| (&self.0).write_all(line.as_bytes());
        if send(format!("{INIT}\n")).is_ok() {
            let deadline = Instant::now() + ANSWER_TIMEOUT;
            if wait::until(Some(deadline), &mut [wait::readable(self.0.as_fd())]) {
                // Closing with the answer unread would reset the connection.
                let _ = (&self.0).read(&mut [0; 256]);
            }
            let _ = send(format!("{ABORT}{status}\n"));
        }
    }
}

/// Shell commands with which a rank that has no trainit aborts the job.
pub fn abort_script(status: u8) -> String {
    let abort = format!("{{ echo {INIT}; read -r _; echo {ABORT}{status}; }} <&$PMI_FD >&$PMI_FD");
    // dash can't name a descriptor above 9.
    format!("for sh in bash sh; do $sh -c '{abort}' 2>/dev/null && exit {status}; done; kill -9 $$")
}
