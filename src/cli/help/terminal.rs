//! `--help` and `--help=all`, laid out for a terminal.

use std::fmt::Write;

use super::texts::{DESCRIPTION, EXAMPLES, NOTES, USAGE};
use crate::cli::table::{self, SECTIONS, Spec};

const WIDTH: usize = 80;
const HELP_COLUMN: usize = 32;

/// The options of plain `--help`, each with a meaning that fits on its line.
const COMMON: &[(&str, &str)] = &[
    ("keep-alive", "Restart after crashes and hangs."),
    ("nproc", "Workers to start on this node."),
    ("hosts", "The nodes, if the platform doesn't list them."),
    ("wait-peers", "How long to wait for the other nodes."),
    ("source", "A set-up script to source first."),
    ("label", "Put the rank before each line of output."),
    ("stop-before", "Save and exit 75 before the time limit."),
    ("status", "Show the state of the running job."),
    ("stacks", "Show where each of its ranks stands."),
    ("grace", "Time from a stop signal to SIGKILL."),
    ("explain", "Show the job and where each fact came from."),
];

pub fn common_options() -> String {
    let mut page = String::from("Examples:\n");
    for (command, meaning) in EXAMPLES {
        let _ = writeln!(page, "  {command:48} {meaning}");
    }
    let _ = writeln!(page, "\nUsage: {}\n\nCommon options:", USAGE[0]);
    for (long, meaning) in COMMON {
        if let Some(spec) = table::all().find(|spec| spec.long == *long) {
            page += &entry(spec, meaning);
        }
    }
    page + "\nEach option --foo-bar has the variable TRAINIT_FOO_BAR.\nFor every option, run \
            trainit --help=all.\n"
}

fn entry(spec: &Spec, meaning: &str) -> String {
    let width = HELP_COLUMN - 3;
    format!("  {:width$} {}\n", spec.synopsis(), wrap(meaning, HELP_COLUMN))
}

pub fn all_options() -> String {
    let mut page =
        format!("Usage: {}\n       {}\n\n{}\n", USAGE[0], USAGE[1], wrap(DESCRIPTION, 0));
    for section in &SECTIONS {
        let _ = writeln!(page, "\n{}:", section.title);
        page.extend(section.specs.iter().map(|spec| entry(spec, &spec.meaning())));
    }
    for note in NOTES {
        let _ = writeln!(page, "\n{}", wrap(note, 0));
    }
    page
}

fn wrap(text: &str, indent: usize) -> String {
    let mut wrapped = String::new();
    let mut column = indent;
    for word in text.split_whitespace() {
        if column > indent && column + 1 + word.len() > WIDTH {
            let _ = write!(wrapped, "\n{:indent$}", "");
            column = indent;
        } else if column > indent {
            wrapped.push(' ');
            column += 1;
        }
        wrapped.push_str(word);
        column += word.len();
    }
    wrapped
}
