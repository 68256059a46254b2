//! Every option, once: for the parser, `--help`, the man page and the completions.

mod dmlc;
mod events;
mod facts;
mod init;
mod looking;
mod recovery;
mod saves;
mod starting;
mod stopping;
mod worker;

use super::spec::Given;
pub use super::spec::{Spec, Value};

pub struct Section {
    pub title: &'static str,
    /// These options are valid only after `dmlc-mpi`.
    pub is_dmlc: bool,
    pub specs: &'static [Spec],
}

impl Given {
    /// A use of the option `long` that stands for something else, which errors call `name`.
    pub fn of(long: &str, name: &str, value: &str) -> Self {
        let spec = all().find(|spec| spec.long == long).expect("an option of the table");
        Self { spec, name: name.to_owned(), value: value.into(), is_variable: false }
    }
}

pub fn all() -> impl Iterator<Item = &'static Spec> {
    SECTIONS.iter().flat_map(|section| section.specs)
}

/// The options that a command line may have. dmlc-mpi's own come first, since its -s is not tini's.
pub fn valid(for_dmlc: bool) -> impl Iterator<Item = &'static Spec> {
    let sections = SECTIONS.iter().rev().filter(move |section| for_dmlc || !section.is_dmlc);
    sections.flat_map(|section| section.specs)
}

pub fn is_option_variable(variable: &[u8]) -> bool {
    variable.strip_prefix(b"TRAINIT_").is_some_and(|rest| all().any(|spec| spec.has_variable(rest)))
}

pub static SECTIONS: [Section; 10] = [
    Section { title: "Facts about the job", is_dmlc: false, specs: &facts::SPECS },
    Section { title: "What the worker gets", is_dmlc: false, specs: &worker::SPECS },
    Section { title: "Starting", is_dmlc: false, specs: &starting::SPECS },
    Section { title: "Stopping", is_dmlc: false, specs: &stopping::SPECS },
    Section { title: "Keeping the job alive", is_dmlc: false, specs: &recovery::SPECS },
    Section { title: "Saves and time limits", is_dmlc: false, specs: &saves::SPECS },
    Section { title: "Events and metrics", is_dmlc: false, specs: &events::SPECS },
    Section { title: "As in tini and dumb-init", is_dmlc: false, specs: &init::SPECS },
    Section { title: "Looking without starting", is_dmlc: false, specs: &looking::SPECS },
    Section { title: "Only after dmlc-mpi", is_dmlc: true, specs: &dmlc::SPECS },
];
