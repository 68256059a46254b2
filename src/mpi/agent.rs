//! trainit as Open MPI's launch agent, which stands in front of each rank.

use crate::base::signal::Signal;

/// How mpirun starts trainit in front of a rank. Not for users.
pub const FLAG: &str = "--as-mpi-rank";
/// Open MPI's mpirun kills its ranks within a second of SIGTERM, but forwards this untouched.
pub const RELAYED_STOP: Signal = Signal::ALRM;
/// The variables that name an agent, in Open MPI 4 and in 5. Each release ignores the other's.
pub const AGENT_VARIABLES: [&str; 2] =
    ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];
const AGENT_SETTINGS: [&str; 2] = ["orte_fork_agent", "exec_agent"];

pub fn is_agent_setting(word: &str) -> bool {
    AGENT_SETTINGS.iter().any(|setting| word.replace('-', "_").ends_with(setting))
}

/// Whether an mpirun with these arguments and variables starts its ranks through trainit.
pub fn is_in_use(argv: &[String], environment: &[String]) -> bool {
    if argv.iter().any(|word| word == FLAG) {
        return true;
    }
    let names_trainit = |name: &&str| {
        environment.iter().any(|entry| entry.starts_with(name) && entry.ends_with(FLAG))
    };
    let is_overridden = argv.iter().any(|word| is_agent_setting(word));
    AGENT_VARIABLES.iter().all(names_trainit) && !is_overridden
}
