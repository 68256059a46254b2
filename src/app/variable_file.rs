//! A `--source` file that only lists variables, as `.env` files do. A shell would keep those that
//! lack `export` to itself.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::{shell, text};

#[derive(Debug, PartialEq)]
pub enum Exports {
    /// Every variable that the file assigns is meant for the workers.
    All,
    /// The file says which variables it exports. It assigns the `unused` ones to no effect.
    AsWritten { unused: Vec<String> },
}

/// A line that is not blank or a comment.
struct Line<'a> {
    number: usize,
    text: &'a str,
    /// The text as `shell::unquoted` shows it.
    syntax: &'a str,
}

pub fn exports(path: &Path, contents: &str) -> Result<Exports> {
    let syntax = String::from_utf8_lossy(&shell::unquoted(contents.as_bytes())).into_owned();
    let lines = lines(contents, &syntax);
    let (exported, others): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.is_exported());
    let is_dotenv = path.file_name().is_some_and(|name| {
        name.to_string_lossy().split('.').any(|part| part.eq_ignore_ascii_case("env"))
    });
    let script = Exports::AsWritten { unused: Vec::new() };
    let names: Option<Vec<_>> = others.iter().map(|line| line.assigned_name()).collect();
    let Some(names) = names else {
        // Some line is no assignment.
        return Ok(if is_dotenv && exported.is_empty() { Exports::All } else { script });
    };
    if !is_dotenv && !exported.is_empty() {
        let unused = names.into_iter().filter(|name| contents.matches(name).count() == 1);
        return Ok(Exports::AsWritten { unused: unused.map(str::to_owned).collect() });
    }
    // `NAME=value command` is a script's line too, so alone it shows no list of variables.
    if !is_dotenv && others.iter().all(|line| line.has_command()) {
        return Ok(script);
    }
    match others.iter().zip(names).find(|(line, _)| line.would_be_misread()) {
        // The value may be a secret, so it is not shown.
        Some((line, name)) => Err(Error::new(
            format!(
                "{} (--source), line {}: a shell would not give {name} the value as it stands",
                path.display(),
                line.number
            ),
            format!("write {name}='value', with the quotes and no space around the ="),
        )),
        None => Ok(Exports::All),
    }
}

fn lines<'a>(contents: &'a str, syntax: &'a str) -> Vec<Line<'a>> {
    let mut lines = Vec::new();
    let mut start = 0;
    let mut number = 1;
    for whole in syntax.split_inclusive('\n') {
        let text = contents.get(start..start + whole.len()).unwrap_or_default();
        if !text::trim(whole).is_empty() {
            lines.push(Line { number, text, syntax: whole.trim() });
        }
        start += whole.len();
        number += text.matches('\n').count();
    }
    lines
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Line<'_> {
    fn is_exported(&self) -> bool {
        self.syntax.split([' ', '\t', ';']).any(|word| word == "export")
    }

    fn assigned_name(&self) -> Option<&str> {
        let (before, _) = self.syntax.split_once('=')?;
        let name = before.trim_end();
        if is_name(name) { Some(name) } else { None }
    }

    /// Whoever wrote `$(command)` or an array wrote for a shell.
    fn is_for_shell(&self) -> bool {
        ["$(", "${", "=(", "`"].iter().any(|mark| self.syntax.contains(mark))
    }

    fn has_command(&self) -> bool {
        let mut words = self.syntax.split([' ', '\t', ';']).filter(|word| !word.is_empty());
        !self.is_for_shell()
            && words.any(|word| !word.split_once('=').is_some_and(|(name, _)| is_name(name)))
    }

    fn would_be_misread(&self) -> bool {
        let value = self.text.split_once('=').map_or("", |(_, value)| value);
        let is_bare_json = value.starts_with(['{', '[']) && value.contains('"');
        let has_operator = !self.is_for_shell() && self.syntax.contains(['&', '|', '<', '>']);
        is_bare_json || has_operator || self.has_command()
    }
}
