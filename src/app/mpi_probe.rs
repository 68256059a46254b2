//! Asking mpirun which MPI it belongs to. It runs as a set-up step, so a signal ends the wait.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Step, preparation};
use crate::base::error::{Error, describe};
use crate::base::{text, words};
use crate::mpi::launcher::Flavour;
use crate::plan::PlanInputs;
use crate::runtime::{Launch, SignalSource, program};
use crate::sys::files;

const CURE: &str = "install Open MPI or MPICH, or name the launcher with --mpirun";
const ANSWER_BYTES: u64 = 64 << 10;

pub fn probe(mpirun: &OsStr, inputs: &PlanInputs, signals: &mut SignalSource) -> Step<Flavour> {
    let name = words::for_shell(&[mpirun.to_owned()]);
    let path = files::find_program(mpirun, inputs.host.raw("PATH"))
        .ok_or_else(|| Error::new(format!("{name} was not found in PATH"), CURE))?;
    let failed = |why: String| Error::new(format!("cannot run {name} --version: {why}"), CURE);
    let io_failed = |error: std::io::Error| failed(describe(&error));
    let mut answer = File::from(
        memfd_create("trainit", MFdFlags::MFD_CLOEXEC).map_err(|errno| io_failed(errno.into()))?,
    );
    let launch = Launch {
        environment: program::environment(&inputs.host.env),
        capture: Some(answer.try_clone().map_err(io_failed)?.into()),
        ..Launch::default()
    };
    let report = preparation::run(
        "mpirun --version",
        vec![path.into(), "--version".into()],
        launch,
        inputs,
        signals,
    )?;
    if let Some(error) = report.error() {
        return Err(failed(error.to_string()).into());
    }
    let mut said = Vec::new();
    answer
        .rewind()
        .and_then(|()| answer.take(ANSWER_BYTES).read_to_end(&mut said))
        .map_err(io_failed)?;
    let said = String::from_utf8_lossy(&said);
    match Flavour::from_version(&said) {
        Some(flavour) => Ok(flavour),
        None => {
            let said = text::quoted(said.trim());
            let problem =
                format!("{name} --version says {said}, which is neither Open MPI nor MPICH");
            Err(Error::new(problem, CURE).into())
        }
    }
}
