//! Host names and `host:port`.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv6Addr};

use crate::base::{limits, text};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text::trim(text);
        let text = text.strip_prefix("grpc://").unwrap_or(text);
        match text.rsplit_once(':') {
            Some((host, port)) if ipv6(text).is_none() => {
                let number = port.trim().parse().ok().filter(|number| *number != 0);
                let port = number
                    .ok_or_else(|| format!("{} has no port from 1 to 65535", text::quoted(text)))?;
                Ok(Self { host: host_name(host)?, port: Some(port) })
            }
            _ => Ok(Self { host: host_name(text)?, port: None }),
        }
    }

    pub fn at(host: &str, port: u16) -> Self {
        Self { host: host.to_owned(), port: Some(port) }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

/// `text` without its brackets, if it is an IPv6 address.
pub fn ipv6(text: &str) -> Option<&str> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    if bare.contains(':') && bare.parse::<Ipv6Addr>().is_ok() { Some(bare) } else { None }
}

/// Accepts only what can name a host. Names reach ssh's command line, so none starts with a dash.
pub fn host_name(text: &str) -> Result<String, String> {
    let text = text::trim(text);
    if text.len() > limits::HOST_NAME_BYTES {
        let limit = limits::HOST_NAME_BYTES;
        return Err(format!("{} is longer than the limit of {limit} bytes", text::quoted(text)));
    }
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    if is_name && !text.is_empty() && !text.starts_with(['-', '.']) {
        return Ok(text.to_owned());
    }
    ipv6(text)
        .map(str::to_owned)
        .ok_or_else(|| format!("{} is not a host name", text::quoted(text)))
}

pub fn ip(host: &str) -> Option<IpAddr> {
    host.parse().ok()
}

pub fn is_loopback(host: &str) -> bool {
    match ip(host) {
        Some(ip) => ip.is_loopback() || ip.is_unspecified(),
        None => first_label(host).eq_ignore_ascii_case("localhost"),
    }
}

pub fn first_label(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// Splits `worker-3.peers` into `worker`, 3 and `.peers`.
pub fn split_ordinal(name: &str) -> Option<(&str, usize, &str)> {
    let (label, domain) = name.split_at(first_label(name).len());
    let (stem, ordinal) = label.rsplit_once('-')?;
    Some((stem, ordinal.parse().ok()?, domain))
}

/// The one host called `name`, whatever the letter case or domain. The closest match wins.
pub fn find_by_name(hosts: &[String], name: &str) -> Option<usize> {
    let name = name.trim_end_matches('.');
    let exact = only(hosts, |host| host.trim_end_matches('.').eq_ignore_ascii_case(name));
    // The dots of an IP address mark no domain.
    if exact.is_some() || ip(name).is_some() {
        return exact;
    }
    let only_name = |is_match: &dyn Fn(&str) -> bool| {
        only(hosts, |host| {
            let host = host.trim_end_matches('.');
            is_match(host) && ip(host).is_none()
        })
    };
    only_name(&|host| adds_domain(host, name) || adds_domain(name, host))
        .or_else(|| only_name(&|host| first_label(host).eq_ignore_ascii_case(first_label(name))))
}

/// Whether `long` is `short` with more labels after it.
fn adds_domain(long: &str, short: &str) -> bool {
    long.split_at_checked(short.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(short) && rest.starts_with('.'))
}

/// The index of the host that passes `test`, if exactly one does.
pub fn only(hosts: &[String], test: impl Fn(&str) -> bool) -> Option<usize> {
    let mut matches = hosts.iter().enumerate().filter(|(_, host)| test(host));
    match (matches.next(), matches.next()) {
        (Some((index, _)), None) => Some(index),
        _ => None,
    }
}
