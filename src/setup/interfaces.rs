//! Whether `NCCL_SOCKET_IFNAME` and `GLOO_SOCKET_IFNAME` name interfaces that this machine has.

use super::Finding;
use crate::base::text;
use crate::host::network::{self, InterfaceAddress};

pub const NCCL_VARIABLE: &str = "NCCL_SOCKET_IFNAME";
pub const GLOO_VARIABLE: &str = "GLOO_SOCKET_IFNAME";

/// The interfaces that are up, with their addresses.
pub struct Interfaces(pub Vec<InterfaceAddress>);

impl Interfaces {
    pub fn read() -> Self {
        let mut addresses = network::interface_addresses();
        addresses.retain(|address| address.is_up);
        Self(addresses)
    }

    /// Each interface once that has an address which passes `test`.
    pub fn names(&self, test: &dyn Fn(&InterfaceAddress) -> bool) -> Vec<&str> {
        let mut names = Vec::new();
        for address in self.0.iter().filter(|address| test(address)) {
            if !names.contains(&address.interface.as_str()) {
                names.push(address.interface.as_str());
            }
        }
        names
    }

    /// NCCL takes all that match one of a list of prefixes. A `^` in front turns that around, and
    /// then a `=` asks for whole names.
    pub fn check_nccl(&self, value: &str) -> Finding {
        let is_negated = value.starts_with('^');
        let list = value.strip_prefix('^').unwrap_or(value);
        let is_exact = list.starts_with('=');
        let list = list.strip_prefix('=').unwrap_or(list);
        // What follows a colon is a port, which NCCL ignores here.
        let patterns = list.split(',').filter_map(|entry| entry.split(':').next());
        let patterns: Vec<_> = patterns.filter(|pattern| !pattern.is_empty()).collect();
        let is_listed = |name: &str| {
            let matches = |it: &&str| if is_exact { name == *it } else { name.starts_with(it) };
            patterns.is_empty() || patterns.iter().any(matches)
        };
        match self.names(&|address| is_listed(&address.interface) != is_negated).as_slice() {
            [] => self.no_match(NCCL_VARIABLE, value, "matches no interface"),
            chosen => Finding::Sound(format!("{NCCL_VARIABLE} gives {}", text::some_of(chosen))),
        }
    }

    /// Gloo takes a list of whole names, and fails if one of them is missing.
    pub fn check_gloo(&self, value: &str) -> Finding {
        let known = self.names(&|_| true);
        match value.split_terminator(',').find(|name| !known.contains(name)) {
            None => Finding::Sound(format!("{GLOO_VARIABLE} gives {value}")),
            Some(name) => {
                let is_pattern = name.starts_with(['^', '='])
                    || known.iter().any(|known| known.starts_with(name));
                let mut problem = format!("has {}, which is no interface", text::quoted(name));
                if name == value {
                    problem = "matches no interface".to_owned();
                }
                if is_pattern {
                    problem += " (unlike NCCL, Gloo takes only whole names)";
                }
                self.no_match(GLOO_VARIABLE, value, &problem)
            }
        }
    }

    fn no_match(&self, variable: &str, value: &str, problem: &str) -> Finding {
        let known = self.names(&|_| true);
        if known.is_empty() {
            return Finding::Unknown(format!("{variable} is set, but no interface can be listed"));
        }
        Finding::fault(
            format!("{variable}={} {problem}", text::quoted(value)),
            format!("unset it, or choose from this machine's: {}", text::some_of(&known)),
        )
    }
}
