//! What the table says of one option, and one use of it.

use std::ffi::OsString;

use super::flags::Flags;
use crate::base::error::Result;
use crate::job::variable_name;

pub struct Spec {
    pub long: &'static str,
    pub short: Option<char>,
    /// torchrun's name for the option.
    pub alias: Option<&'static str>,
    pub value: Value,
    pub help: &'static str,
    pub variable: Variable,
    /// The option needs trainit to stay, so it can't go with `--exec`.
    pub needs_supervisor: bool,
    /// The option is passed on to the trainit in front of each of mpirun's ranks.
    pub reaches_ranks: bool,
    /// The words that the value may be, for completion.
    pub choices: fn() -> Vec<&'static str>,
    pub apply: fn(&mut Flags, &Given) -> Result<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    None,
    Required(&'static str),
    /// The value may be left out, and is given only after `=`.
    Optional(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    None,
    Single,
    /// The option may be repeated, so its variable is a list with this separator.
    List(char),
}

impl Spec {
    pub(super) const fn new(
        long: &'static str,
        value: Value,
        help: &'static str,
        apply: fn(&mut Flags, &Given) -> Result<()>,
    ) -> Self {
        Self {
            long,
            short: None,
            alias: None,
            value,
            help,
            variable: Variable::Single,
            needs_supervisor: false,
            reaches_ranks: false,
            choices: Vec::new,
            apply,
        }
    }

    pub(super) const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    pub(super) const fn alias(self, long: &'static str) -> Self {
        Self { alias: Some(long), ..self }
    }

    pub(super) const fn variable(self, variable: Variable) -> Self {
        Self { variable, ..self }
    }

    pub(super) const fn supervised(self) -> Self {
        Self { needs_supervisor: true, ..self }
    }

    pub(super) const fn for_ranks(self) -> Self {
        Self { reaches_ranks: true, ..self }
    }

    pub(super) const fn choices(self, choices: fn() -> Vec<&'static str>) -> Self {
        Self { choices, ..self }
    }

    pub fn longs(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.long].into_iter().chain(self.alias)
    }

    /// The help text, with the alias.
    pub fn meaning(&self) -> String {
        let alias = self.alias.map(|alias| format!(" Also --{alias}."));
        format!("{}{}", self.help, alias.unwrap_or_default())
    }

    pub fn variable_name(&self) -> Option<String> {
        if self.variable == Variable::None {
            return None;
        }
        Some(format!("TRAINIT_{}", variable_name(self.long)))
    }

    /// Whether `TRAINIT_` and `rest` is this option's variable.
    pub fn has_variable(&self, rest: &[u8]) -> bool {
        let spelled = self
            .long
            .bytes()
            .map(|byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() });
        self.variable != Variable::None && spelled.eq(rest.iter().copied())
    }

    /// `-r, --rewrite FROM:TO`
    pub fn synopsis(&self) -> String {
        let short = self.short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
        match self.value {
            Value::None => format!("{short}--{}", self.long),
            Value::Required(name) => format!("{short}--{} {name}", self.long),
            Value::Optional(name) => format!("{short}--{}[={name}]", self.long),
        }
    }
}

/// One use of an option, as a flag or as its variable.
pub struct Given {
    pub spec: &'static Spec,
    /// The flag or variable as the user wrote it, for errors and sources.
    pub name: String,
    pub value: OsString,
    pub is_variable: bool,
}

impl Given {
    pub fn apply(&self, flags: &mut Flags) -> Result<()> {
        (self.spec.apply)(flags, self)
    }
}

/// An assignment that fits into a closure of the table.
pub(super) fn set<T>(place: &mut T, value: T) -> Result<()> {
    *place = value;
    Ok(())
}
