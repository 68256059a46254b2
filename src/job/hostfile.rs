//! Hostfiles, in the dialects of Open MPI, Hydra, PBS, LSF, Grid Engine and Slurm.

use std::collections::HashMap;

use super::{address, hostlist};
use crate::base::{limits, text};

/// Each host once, in order of first appearance.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HostSlots {
    pub hosts: Vec<String>,
    /// Unknown for a plain list, where each MPI has its own idea of a host's size.
    pub slots: Option<Vec<usize>>,
}

/// Adds up the mentions of each host.
#[derive(Default)]
struct Tally {
    hosts: Vec<String>,
    slots: Vec<usize>,
    /// Each host's index, by its name in lower case.
    indices: HashMap<String, usize>,
    /// Some host had a number of slots, or a second mention.
    is_counted: bool,
    bytes: usize,
}

impl Tally {
    fn add(&mut self, host: String, slots: Option<usize>) {
        let index = *self.indices.entry(host.to_ascii_lowercase()).or_insert(self.hosts.len());
        let is_new = index == self.hosts.len();
        if is_new {
            self.bytes += host.len();
            self.hosts.push(host);
            self.slots.push(0);
        }
        self.is_counted |= slots.is_some() || !is_new;
        self.slots[index] += slots.unwrap_or(1);
    }

    fn finish(self) -> HostSlots {
        let slots = if self.is_counted { Some(self.slots) } else { None };
        HostSlots { hosts: self.hosts, slots }
    }
}

impl FromIterator<String> for HostSlots {
    fn from_iter<I: IntoIterator<Item = String>>(hosts: I) -> Self {
        let mut tally = Tally::default();
        hosts.into_iter().for_each(|host| tally.add(host, None));
        tally.finish()
    }
}

pub fn parse(text: &str) -> Result<HostSlots, String> {
    let mut tally = Tally::default();
    read(text, &mut |host, slots| {
        tally.add(host, slots);
        let is_over = tally.hosts.len() > limits::HOSTS || tally.bytes > limits::HOST_LIST_BYTES;
        if is_over {
            Err(format!("more than the limit of {} hosts", limits::HOSTS))
        } else {
            Ok(())
        }
    })?;
    Ok(tally.finish())
}

/// Takes a mention of a host, with the slots that it gives, if any.
type Mention<'a> = &'a mut dyn FnMut(String, Option<usize>) -> Result<(), String>;

/// Calls `mention` for each host, in the file's order and with its repeats.
pub fn read(text: &str, mention: Mention) -> Result<(), String> {
    let mut mentions = 0;
    let mut counted = |host, slots| {
        mentions += 1;
        if mentions > limits::PROCESSES {
            Err(format!("more than the limit of {} entries", limits::PROCESSES))
        } else {
            mention(host, slots)
        }
    };
    let lines =
        || (1..).zip(text.lines().map(without_comment)).filter(|(_, line)| !line.is_empty());
    let is_only_line = lines().nth(1).is_none();
    for (number, line) in lines() {
        read_line(line, is_only_line, &mut counted)
            .map_err(|problem| format!("line {number}: {problem}"))?;
    }
    Ok(())
}

fn without_comment(line: &str) -> &str {
    let content = line.split('#').next().unwrap_or_default().trim();
    if content.starts_with(';') || content.starts_with("//") {
        return "";
    }
    content.split(" //").next().unwrap_or_default()
}

/// The words of a line that are still to be read.
type Words<'a> = &'a [&'a str];

/// A host or a range of hosts, with the settings that follow it.
#[derive(Clone, Copy)]
struct Entry<'a> {
    hosts: &'a str,
    slots: Option<usize>,
    /// The slots were a number by itself, as in `host 4`.
    has_bare_count: bool,
}

fn read_line(line: &str, is_only_line: bool, mention: Mention) -> Result<(), String> {
    let line = join_settings(line);
    let all_words: Vec<_> = hostlist::items(&line).map(text::unquote).collect();
    let mut words = all_words.as_slice();
    let mut previous: Option<Entry> = None;
    let mut entry_count = 0;
    let has_commas = line.contains([',', ';']);
    while let Some((entry, rest)) = read_entry(&line, has_commas, words)? {
        words = rest;
        entry_count += 1;
        if let Some(before) = previous
            && (before.slots.is_none() || entry.slots.is_none())
        {
            // Is this another host, or a second column about the one before?
            let is_pair = entry_count == 2 && words.is_empty();
            let may_be_column = match (is_only_line, has_commas) {
                (true, true) => false,
                (true, false) => is_pair && describes(before.hosts, entry.hosts),
                (false, true) => describes(before.hosts, entry.hosts),
                (false, false) => !are_siblings(before.hosts, entry.hosts),
            };
            if may_be_column {
                return Err(format!(
                    "{} may be another host, or may describe {}",
                    text::quoted(entry.hosts),
                    text::quoted(before.hosts)
                ));
            }
        }
        previous = Some(entry);

        for host in hostlist::expand(entry.hosts)? {
            if entry.slots != Some(0) {
                mention(host, entry.slots)?;
            }
        }
        // After a count, LSF has another host and count, and Grid Engine a queue and a binding.
        let goes_on = matches!(words, [host, count, ..] if !host.contains('@') && is_number(count));
        if entry.has_bare_count && !goes_on {
            break;
        }
    }
    Ok(())
}

/// Reads the first entry of `words`, which are part of `line`. Also returns the words after it.
fn read_entry<'a>(
    line: &str,
    has_commas: bool,
    words: Words<'a>,
) -> Result<Option<(Entry<'a>, Words<'a>)>, String> {
    let Some((first, mut rest)) = words.split_first() else { return Ok(None) };
    let (hosts, mut slots) = split_slots(first);
    let is_name = |word: &&str| word.starts_with(char::is_alphabetic) && !is_setting(word);
    let is_like_etc_hosts = address::ip(hosts).is_some()
        && slots.is_none()
        && rest.first().is_some_and(is_name)
        && !has_commas;
    if is_number(hosts) || hosts.eq_ignore_ascii_case("slots") || is_like_etc_hosts {
        return Err(format!("{} fits no hostfile's form", text::quoted(line)));
    }

    let mut has_bare_count = false;
    while let [word, after @ ..] = rest
        && (is_setting(word) || is_number(word))
    {
        match word.split_once('=') {
            Some((key, count)) if is_slot_key(key) => slots = Some(count),
            None if slots.is_none() => {
                slots = Some(word);
                has_bare_count = true;
            }
            // Another setting, or part of one such as binding=user:0,1.
            _ => {}
        }
        rest = after;
    }
    let slots = slots.map(parse_slots).transpose()?;
    Ok(Some((Entry { hosts, slots, has_bare_count }, rest)))
}

fn parse_slots(word: &str) -> Result<usize, String> {
    match word.parse() {
        Ok(count) if count <= limits::PROCESSES => Ok(count),
        _ => Err(format!("{} is not a number of slots", text::quoted(word))),
    }
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// `slots=2` is a setting, and `host:2:ifhn=x` is not.
fn is_setting(word: &str) -> bool {
    word.split(':').next().is_some_and(|start| start.contains('='))
}

/// Whether a host's name is followed by what looks like its address, interface or alias.
fn describes(host: &str, word: &str) -> bool {
    let extends = |long: &str, short: &str| {
        let rest = long.strip_prefix(short).and_then(|rest| rest.strip_prefix(['.', '-']));
        rest.is_some_and(|rest| rest.starts_with(char::is_alphabetic))
    };
    address::ip(host).is_some() != address::ip(word).is_some()
        || (is_interface(word) && !is_interface(host))
        || extends(word, host)
        || extends(host, word)
}

/// Whether `name` is like `ib0`, `eth1` or `enp3s0`.
fn is_interface(name: &str) -> bool {
    const STARTS: [&str; 8] = ["ib", "eth", "en", "em", "bond", "mlx", "hsn", "roce"];
    STARTS.iter().filter_map(|start| name.strip_prefix(start)).any(|rest| {
        let number = rest.strip_prefix(['o', 'p', 's']).unwrap_or(rest);
        number.starts_with(|c: char| c.is_ascii_digit())
    })
}

/// Names that differ only in their numbers, or addresses that differ only in their last part.
fn are_siblings(first: &str, second: &str) -> bool {
    let stem = |host: &str| match address::ip(host) {
        Some(_) => host.trim_end_matches(|c: char| c.is_ascii_hexdigit()).to_owned(),
        None => host.replace(|c: char| c.is_ascii_digit() || "[,-]".contains(c), ""),
    };
    stem(first).eq_ignore_ascii_case(&stem(second))
}

fn is_slot_key(key: &str) -> bool {
    ["slots", "slot", "cpu", "count"].iter().any(|known| key.eq_ignore_ascii_case(known))
}

/// Closes up `slots = 2` and `host : 2`.
fn join_settings(line: &str) -> String {
    let mut joined = String::with_capacity(line.len());
    for word in line.split_whitespace() {
        // Two colons are part of an IPv6 address.
        let follows_sign = joined.ends_with(['=', ':']) && !joined.ends_with("::");
        let starts_with_sign = word.starts_with(['=', ':']) && !word.starts_with("::");
        if !joined.is_empty() && !follows_sign && !starts_with_sign {
            joined.push(' ');
        }
        joined.push_str(word);
    }
    joined
}

/// Splits Hydra's `host:2:ifhn=x` and Slurm's `host*2`, and drops Open MPI's `user@`.
fn split_slots(word: &str) -> (&str, Option<&str>) {
    let word = word.split_once('@').map_or(word, |(_, host)| host);
    if address::ipv6(word).is_some() {
        return (word, None);
    }
    let host_end = if word.starts_with('[') { word.find(']').unwrap_or(0) } else { 0 };
    let Some(separator) = word[host_end..].find([':', '*']).map(|offset| host_end + offset) else {
        return (word, None);
    };
    let slots = word[separator + 1..].split(':').next().filter(|slots| !slots.contains('='));
    (&word[..separator], slots)
}
