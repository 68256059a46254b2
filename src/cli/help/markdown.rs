//! The option reference of the manual.

use crate::cli::table::{SECTIONS, Section, Spec};

pub fn render() -> String {
    let tables: Vec<_> = SECTIONS.iter().map(table).collect();
    tables.join("\n")
}

fn table(section: &Section) -> String {
    let rows: String = section.specs.iter().map(row).collect();
    format!("### {}\n\n| Option | Meaning |\n|---|---|\n{rows}", section.title)
}

fn row(spec: &Spec) -> String {
    let synopsis = spec.synopsis().replace('|', "\\|");
    format!("| `{synopsis}` | {} |\n", spec.meaning())
}
