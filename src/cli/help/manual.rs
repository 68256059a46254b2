//! The man page.

use std::fmt::Write;

use super::texts::{DESCRIPTION, EXAMPLES, NOTES, SUMMARY, USAGE};
use crate::cli::table::SECTIONS;

pub fn render() -> String {
    let version = env!("CARGO_PKG_VERSION");
    let mut page = format!(
        ".TH TRAINIT 1 \"\" \"trainit {version}\" \"User Commands\"\n.nh\n.ad l\n.SH \
         NAME\ntrainit \\- {SUMMARY}\n"
    );
    let _ = writeln!(page, ".SH SYNOPSIS\n{}\n.br\n{}", escape(USAGE[0]), escape(USAGE[1]));
    let _ = writeln!(page, ".SH DESCRIPTION\n{}", escape(DESCRIPTION));
    for note in NOTES {
        let _ = writeln!(page, ".PP\n{}", escape(note));
    }
    page.push_str(".SH EXAMPLES\n");
    for (command, meaning) in EXAMPLES {
        let _ = writeln!(page, ".TP\n\\fB{}\\fR\n{}", escape(command), escape(meaning));
    }
    page.push_str(".SH OPTIONS\n");
    for section in &SECTIONS {
        let _ = writeln!(page, ".SS {}", escape(section.title));
        for spec in section.specs {
            let _ = writeln!(
                page,
                ".TP\n\\fB{}\\fR\n{}",
                escape(&spec.synopsis()),
                escape(&spec.meaning())
            );
            if let Some(variable) = spec.variable_name() {
                let _ = writeln!(page, "Variable: \\fB{variable}\\fR.");
            }
        }
    }
    page
}

fn escape(text: &str) -> String {
    format!("\\&{}", text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq"))
}
