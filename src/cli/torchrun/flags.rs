//! torchrun's flags and their `PET_*` variables, read as its `argparse` reads them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use lexopt::Arg;

use crate::base::env::Environment;
use crate::base::error::{Error, Result};
use crate::cli::parse::{self, malformed};
use crate::cli::values::Given;
use crate::job::{Input, variable_name};

pub struct Flag {
    pub long: &'static str,
    short: Option<char>,
    is_switch: bool,
    /// What to do instead under the name `trainit`, unless that has the same option.
    pub instead: &'static str,
}

const fn value(long: &'static str, instead: &'static str) -> Flag {
    Flag { long, short: None, is_switch: false, instead }
}

const fn switch(long: &'static str, instead: &'static str) -> Flag {
    Flag { is_switch: true, ..value(long, instead) }
}

const SAME: &str = "";
const DROP: &str = "drop it";
const USE_GREP: &str = "use --log-dir, and search the files";

pub static FLAGS: [Flag; 30] = [
    value("nnodes", SAME),
    value("nproc-per-node", SAME),
    value("node-rank", SAME),
    value("master-addr", SAME),
    value("master-port", SAME),
    value("role", SAME),
    value("max-restarts", SAME),
    value("log-dir", SAME),
    switch("standalone", "drop it, and add --platform local if the platform has other nodes"),
    value("rdzv-backend", DROP),
    value("rdzv-endpoint", "use --coordinator-host HOST:PORT with --assign-ranks"),
    value("rdzv-id", "use --link-name"),
    value("rdzv-conf", "use --wait-peers for its timeout"),
    value("local-addr", DROP),
    Flag { short: Some('m'), ..switch("module", "write python -m MODULE as the command") },
    switch("no-python", DROP),
    switch("run-path", "write python SCRIPT as the command"),
    Flag { short: Some('r'), ..value("redirects", "use --log-dir with --show-ranks none") },
    Flag { short: Some('t'), ..value("tee", "use --log-dir with --label") },
    value("local-ranks-filter", "use --show-ranks"),
    value("shutdown-timeout", "use --grace"),
    value("signals-to-handle", "use --stop-signal, or drop it: every signal is forwarded"),
    value("monitor-interval", DROP),
    value("start-method", DROP),
    value("event-log-handler", "use --events"),
    value("logs-specs", "use --log-dir"),
    value("duplicate-stdout-filters", USE_GREP),
    value("duplicate-stderr-filters", USE_GREP),
    value("numa-binding", "use --bind"),
    switch("virtual-local-rank", "have the script choose its device by LOCAL_RANK"),
];

/// By `--long`, `--long_name` or `-s`.
pub fn find(name: &str) -> Option<&'static Flag> {
    match name.strip_prefix("--") {
        Some(long) => FLAGS.iter().find(|flag| flag.long == long.replace('_', "-")),
        None => FLAGS.iter().find(|flag| flag.short.is_some_and(|short| name.ends_with(short))),
    }
}

/// `argparse` takes any start of a name that fits only one, and `--nnode` is common in scripts.
fn find_abbreviated(name: &str) -> Option<&'static Flag> {
    let start = name.strip_prefix("--")?.replace('_', "-");
    let mut matches = FLAGS.iter().filter(|flag| flag.long.starts_with(&start));
    match (matches.next(), matches.next()) {
        (Some(only), None) => Some(only),
        _ => None,
    }
}

#[derive(Default)]
pub struct CommandLine {
    values: BTreeMap<&'static str, Input>,
    /// `--role`, with any spaces that end its label.
    role: Option<String>,
    /// trainit's own options, which may stand among torchrun's.
    pub own: Vec<Given>,
    /// The script and its arguments.
    pub script: Vec<OsString>,
}

impl CommandLine {
    pub fn read(arguments: &[OsString], env: &Environment) -> Result<Self> {
        let mut line = Self::default();
        for flag in &FLAGS {
            let name = format!("PET_{}", variable_name(flag.long));
            // Not `Input::variable`, which would take the endpoint tcp://… for a service link.
            if let Some(value) = env.get(OsStr::new(&name)) {
                line.set(flag, &name, value);
            }
        }
        let mut parser = lexopt::Parser::from_args(arguments.iter().cloned());
        while let Some(argument) = parser.next().map_err(malformed)? {
            let name = match argument {
                Arg::Short(letter) => format!("-{letter}"),
                Arg::Long(long) => format!("--{long}"),
                Arg::Value(script) => {
                    let rest: Vec<_> = parser.raw_args().map_err(malformed)?.collect();
                    let before = &arguments[..arguments.len() - rest.len() - 1];
                    line.script.push(script);
                    line.script.extend_from_slice(without_separator(before, &rest));
                    break;
                }
            };
            let Some(flag) = find(&name).or_else(|| find_abbreviated(&name)) else {
                let spec = parse::find(&name, false).ok_or_else(|| unknown(&name))?;
                line.own.push(parse::read_flag(&mut parser, spec, name)?);
                continue;
            };
            let value = if flag.is_switch { "1".into() } else { read_value(&mut parser, &name)? };
            line.set(flag, &name, &value);
        }
        Ok(line)
    }

    fn set(&mut self, flag: &Flag, name: &str, value: &OsStr) {
        let value = value.to_string_lossy();
        self.values.insert(flag.long, Input::new(name, value.trim()));
        if flag.long == "role" {
            self.role = Some(value.into_owned());
        }
    }

    pub fn role(&self) -> &str {
        self.role.as_deref().unwrap_or("default")
    }

    /// An empty value is none, as from `--rdzv-conf="$UNSET"`.
    pub fn get(&self, long: &str) -> Option<&Input> {
        self.values.get(long).filter(|input| !input.text.is_empty())
    }

    /// A switch, if it is on.
    pub fn switch(&self, long: &str) -> Result<Option<&Input>> {
        let Some(input) = self.get(long) else { return Ok(None) };
        Ok(input.boolean()?.then_some(input))
    }
}

/// Only after `=` can a value look like a flag.
fn read_value(parser: &mut lexopt::Parser, name: &str) -> Result<OsString> {
    let is_value = |word: &OsString| !word.as_encoded_bytes().starts_with(b"--");
    let value = parser.optional_value().or_else(|| parser.value().ok().filter(is_value));
    value.ok_or_else(|| Error::new(format!("{name} has no value"), "give it one"))
}

/// `argparse` drops one `--`: that before the script, or else one directly after it.
fn without_separator<'a>(before: &[OsString], after: &'a [OsString]) -> &'a [OsString] {
    let is_separator = |word: Option<&OsString>| word.is_some_and(|word| word == "--");
    if is_separator(after.first()) && !is_separator(before.last()) { &after[1..] } else { after }
}

fn unknown(name: &str) -> Error {
    let known = FLAGS.iter().map(|flag| flag.long).chain(parse::longs(false));
    parse::unknown_option(name, known)
}
