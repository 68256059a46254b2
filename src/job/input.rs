//! A variable, an option or a file, ready to be parsed into facts or blamed in an error.

use std::ffi::OsStr;
use std::fmt::Display;

use crate::base::error::{Error, Result};
use crate::base::json::{Json, Members};
use crate::base::{limits, text};
use crate::job::address::{self, Address};
use crate::job::fact::Fact;
use crate::job::hostfile::{self, HostSlots};
use crate::job::hostlist;
use crate::job::role::Role;

#[derive(Debug, Clone)]
pub struct Input {
    pub name: String,
    pub text: String,
    is_file: bool,
}

impl Input {
    /// `None` for a blank value, and for the link that Kubernetes sets for a Service of that name.
    pub fn variable(name: &str, value: &OsStr) -> Option<Self> {
        let value = value.to_string_lossy();
        let value = text::unquote(text::trim(&value));
        let is_link =
            ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
        if value.is_empty() || is_link { None } else { Some(Self::new(name, value)) }
    }

    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.to_owned(), text: text.to_owned(), is_file: false }
    }

    pub fn file(name: &str, text: String) -> Self {
        Self { name: name.to_owned(), text, is_file: true }
    }

    pub fn fact<T>(&self, value: T) -> Fact<T> {
        Fact::read(value, self.name.as_str())
    }

    pub fn fault(&self, problem: impl Display, cure: impl Display) -> Error {
        if self.is_file {
            return Error::new(format!("{}: {problem}", self.name), cure);
        }
        Error::new(format!("{}={}: {problem}", self.name, text::quoted(&self.text)), cure)
    }

    pub fn number_in(&self, lowest: usize, highest: usize) -> Result<Fact<usize>> {
        let cure = || format!("give a whole number from {lowest} to {highest}");
        match self.text.parse() {
            Ok(number) if number > highest => Err(self.fault("over the limit", cure())),
            Ok(number) if number < lowest => Err(self.fault("too small", cure())),
            Ok(number) => Ok(self.fact(number)),
            Err(_) => Err(self.fault("not a usable number", cure())),
        }
    }

    pub fn index(&self) -> Result<Fact<usize>> {
        self.number_in(0, limits::PROCESSES)
    }

    pub fn count(&self) -> Result<Fact<usize>> {
        self.number_in(1, limits::PROCESSES)
    }

    pub fn node_count(&self) -> Result<Fact<usize>> {
        self.number_in(1, limits::HOSTS)
    }

    /// `N`, or `MIN:MAX` for an elastic job, whose size is open.
    pub fn fixed_node_count(&self) -> Result<Option<Fact<usize>>> {
        let (least, most) = self.text.split_once(':').unwrap_or((&self.text, &self.text));
        let count = |text: &str| Self::new(&self.name, text.trim()).node_count();
        let least = count(least)?;
        let most = count(most)?;
        Ok(if least.value == most.value { Some(most) } else { None })
    }

    pub fn role(&self) -> Result<Fact<Role>> {
        match Role::parse(&self.text) {
            Some(role) => Ok(self.fact(role)),
            None => {
                Err(self.fault("not a role", format!("give one of {}", Role::NAMES.join(", "))))
            }
        }
    }

    pub fn port(&self) -> Result<Fact<u16>> {
        Ok(self.number_in(1, u16::MAX.into())?.map(|port| port as u16))
    }

    pub fn boolean(&self) -> Result<bool> {
        text::boolean(&self.text).ok_or_else(|| self.fault("neither true nor false", "give 1 or 0"))
    }

    /// `host` or `host:port`.
    pub fn address(&self) -> Result<Fact<Address>> {
        self.address_from(&self.text).map(|address| self.fact(address))
    }

    /// The host of `host` or `host:port`.
    pub fn host(&self) -> Result<Fact<String>> {
        Ok(self.address()?.map(|address| address.host))
    }

    /// Parses `item`, which is part of this input.
    pub fn address_from(&self, item: &str) -> Result<Address> {
        Address::parse(item).map_err(|problem| self.fault(problem, "give HOST or HOST:PORT"))
    }

    pub fn addresses(&self) -> Result<Vec<Address>> {
        text::items(&self.text).map(|item| self.address_from(item)).collect()
    }

    pub fn host_from(&self, item: &str) -> Result<String> {
        address::host_name(item)
            .map_err(|problem| self.fault(problem, "give a host name or an IP address"))
    }

    /// Slurm's syntax, with repeats kept.
    pub fn host_list(&self) -> Result<Vec<String>> {
        let cure = "give names separated by commas, with ranges as in node[01-04,07]";
        let hosts = hostlist::expand(&self.text).map_err(|problem| self.fault(problem, cure))?;
        if hosts.is_empty() { Err(self.fault("names no host", cure)) } else { Ok(hosts) }
    }

    /// Slurm's syntax, with each host once.
    pub fn distinct_hosts(&self) -> Result<Vec<String>> {
        Ok(self.host_list()?.into_iter().collect::<HostSlots>().hosts)
    }

    pub fn hostfile(&self) -> Result<Fact<HostSlots>> {
        let cure = "list one host a line, as HOST, HOST slots=N or HOST:N";
        let list = hostfile::parse(&self.text).map_err(|problem| self.fault(problem, cure))?;
        if list.hosts.is_empty() {
            return Err(self.fault("names no host", cure));
        }
        Ok(self.fact(list))
    }

    pub fn json(&self) -> Result<Json> {
        let json = Json::parse(text::unquote(text::trim(&self.text))).map_err(|problem| {
            self.fault(format!("invalid JSON: {problem}"), "correct the JSON")
        })?;
        // Templates often encode a document twice.
        match json.as_str().map(Json::parse) {
            Some(Ok(inner @ (Json::Object(_) | Json::Array(_)))) => Ok(inner),
            _ => Ok(json),
        }
    }

    /// A JSON object; `null` and an empty file have no members.
    pub fn json_members(&self) -> Result<Members> {
        if text::trim(&self.text).is_empty() {
            return Ok(Vec::new());
        }
        if self.text.len() > limits::NAMED_VALUES_BYTES {
            let limit = text::size(limits::NAMED_VALUES_BYTES as u64);
            return Err(
                self.fault(format!("over the limit of {limit}"), "pass large data as a file")
            );
        }
        match self.json()? {
            Json::Null => Ok(Vec::new()),
            Json::Object(members) if members.len() <= limits::NAMED_VALUES => Ok(members),
            Json::Object(_) => {
                let problem = format!("over the limit of {} keys", limits::NAMED_VALUES);
                Err(self.fault(problem, "give fewer"))
            }
            _ => Err(self.fault("not a JSON object", r#"give {"name": value, ...}"#)),
        }
    }

    /// The strings of a JSON list that is part of this input.
    pub fn strings_in<'a>(&self, list: &'a Json, what: &str) -> Result<Vec<&'a str>> {
        let strings = list.items().and_then(|items| items.iter().map(Json::as_str).collect());
        strings.ok_or_else(|| {
            self.fault(format!("{what} must be a list of strings"), r#"give ["a", "b"]"#)
        })
    }
}
