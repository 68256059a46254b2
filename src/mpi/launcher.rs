//! Telling Open MPI from MPICH, and asking each for the same thing.

use super::hydra;
use crate::base::error::NOT_FOUND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flavour {
    OpenMpi,
    Hydra,
}

impl Flavour {
    pub const ALL: [Self; 2] = [Self::OpenMpi, Self::Hydra];

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Hydra => "MPICH",
        }
    }

    /// Goes by what `--version` says. Run with no argument, today's Open MPI doesn't give its name.
    pub fn from_version(said: &str) -> Option<Self> {
        let says = |words: [&str; 3]| words.iter().any(|word| said.contains(word));
        if says(["Open MPI", "OpenRTE", "PRRTE"]) {
            Some(Self::OpenMpi)
        } else if says(["HYDRA", "MPICH", "Intel(R) MPI"]) {
            Some(Self::Hydra)
        } else {
            None
        }
    }

    /// Flags for so many ranks on each host. No hostfile format suits both, but `host:count` does.
    pub fn flags(self, ranks: usize, placement: &[(String, usize)]) -> Vec<String> {
        let mut flags = Vec::new();
        if self == Self::OpenMpi {
            // Containers run as root, and a worker's threads need more than one core.
            let always = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"];
            flags.extend(always.map(str::to_owned));
        }
        if !placement.is_empty() {
            let host_flag = match self {
                Self::OpenMpi => "--host",
                Self::Hydra => "-hosts",
            };
            let hosts: Vec<_> =
                placement.iter().map(|(host, count)| format!("{host}:{count}")).collect();
            flags.extend([host_flag.to_owned(), hosts.join(",")]);
        }
        flags.extend(["-n".to_owned(), ranks.to_string()]);
        flags.extend(self.guard());
        flags
    }

    /// The words before a rank's trainit, which fail the job on a host where that does not run.
    /// Left to itself Hydra may wait for ever, and Open MPI 5 may say nothing or even exit 0.
    fn guard(self) -> [String; 3] {
        let fail = match self {
            Self::OpenMpi => format!("exit {NOT_FOUND}"),
            Self::Hydra => hydra::abort_script(NOT_FOUND),
        };
        let steps = [
            // The status is not enough: a shell runs an empty file, as a cut-off copy leaves.
            r#"[ -n "$("$0" --version)" ] && exec "$0" "$@""#,
            r#"echo "trainit: $0 does not run on $(uname -n); install it there" >&2"#,
            &fail,
        ];
        ["/bin/sh".to_owned(), "-c".to_owned(), steps.join("; ")]
    }
}
