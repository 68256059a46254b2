//! Slurm's host lists: `gpu[01-03,07],login`.

use std::fmt::Write;

use super::address;
use crate::base::{limits, text};

/// Numbers from `first` to `last`, padded to the width that `first` was written in.
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// The text before a pair of brackets, and the ranges inside them.
struct Group<'a> {
    prefix: &'a str,
    ranges: Vec<Range>,
}

/// The hosts in Slurm's order, repeats included. What Slurm would guess at is refused.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut expansion = Expansion::default();
    items(list).try_for_each(|item| expansion.add_item(item))?;
    Ok(expansion.hosts)
}

/// Splits at commas, semicolons and white space that stand outside brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> + Clone {
    let mut inside_brackets = false;
    let separates = move |c: char| {
        match c {
            '[' => inside_brackets = true,
            ']' => inside_brackets = false,
            _ => {}
        }
        !inside_brackets && (c == ',' || c == ';' || c.is_whitespace())
    };
    list.split(separates).filter(|item| !item.is_empty())
}

/// Names around a number, as Kubernetes gives its pods.
pub fn numbered(
    before: &str,
    numbers: std::ops::Range<usize>,
    after: &str,
) -> Result<Vec<String>, String> {
    if numbers.is_empty() {
        Ok(Vec::new())
    } else {
        expand(&format!("{before}[{}-{}]{after}", numbers.start, numbers.end - 1))
    }
}

/// Hosts so far, with what they have used of the limits.
#[derive(Default)]
struct Expansion {
    hosts: Vec<String>,
    bytes: usize,
}

impl Expansion {
    fn add_item(&mut self, item: &str) -> Result<(), String> {
        let (groups, suffix) =
            if address::ipv6(item).is_some() { (Vec::new(), item) } else { parse(item)? };
        let total = groups.iter().map(Group::size).fold(1, u64::saturating_mul);
        if total > (limits::HOSTS - self.hosts.len()) as u64 {
            return Err(format!("more than the limit of {} hosts", limits::HOSTS));
        }

        let numbers: Vec<Vec<(u64, usize)>> = groups.iter().map(Group::numbers).collect();
        // In Slurm the last group varies fastest, then the first, then those between.
        let speed_order = (0..groups.len()).map(|index| (index + groups.len() - 1) % groups.len());
        let mut chosen = vec![0; groups.len()];
        let mut name = String::new();
        for mut serial in 0..total as usize {
            for group in speed_order.clone() {
                chosen[group] = serial % numbers[group].len();
                serial /= numbers[group].len();
            }
            name.clear();
            for ((group, numbers), choice) in groups.iter().zip(&numbers).zip(&chosen) {
                let (number, width) = numbers[*choice];
                let _ = write!(name, "{}{number:0width$}", group.prefix);
            }
            name.push_str(suffix);
            self.bytes += name.len();
            if self.bytes > limits::HOST_LIST_BYTES {
                let limit = text::size(limits::HOST_LIST_BYTES as u64);
                return Err(format!("the names are over the limit of {limit} together"));
            }
            self.hosts.push(address::host_name(&name)?);
        }
        Ok(())
    }
}

impl Group<'_> {
    /// How many numbers the ranges hold together.
    fn size(&self) -> u64 {
        let sizes = self.ranges.iter().map(|range| (range.last - range.first).saturating_add(1));
        sizes.fold(0, u64::saturating_add)
    }

    /// Each number, with the width to pad it to.
    fn numbers(&self) -> Vec<(u64, usize)> {
        let each = |range: &Range| (range.first..=range.last).zip(std::iter::repeat(range.width));
        self.ranges.iter().flat_map(each).collect()
    }
}

/// Splits one name into its groups, and the text after the last.
fn parse(item: &str) -> Result<(Vec<Group<'_>>, &str), String> {
    let unbalanced = || format!("{} has unbalanced brackets", text::quoted(item));
    let mut groups = Vec::new();
    let mut rest = item;
    while let Some((prefix, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(unbalanced)?;
        if prefix.contains(']') || inside.contains('[') {
            return Err(unbalanced());
        }
        if groups.len() == limits::HOST_NAME_BYTES || inside.matches(',').count() >= limits::HOSTS {
            return Err(format!("{} is over the limit for one name", text::quoted(item)));
        }
        groups.push(Group {
            prefix,
            ranges: inside.split(',').map(range).collect::<Result<_, _>>()?,
        });
        rest = after;
    }
    if rest.contains(']') { Err(unbalanced()) } else { Ok((groups, rest)) }
}

fn range(text: &str) -> Result<Range, String> {
    let number = |digits: &str| {
        let is_plain = digits.len() <= 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_plain { digits.parse::<u64>().ok() } else { None }
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (number(first), number(last)) {
        (Some(low), Some(high)) if low <= high => {
            Ok(Range { first: low, last: high, width: first.len() })
        }
        (Some(_), Some(_)) => Err(format!("the range {} runs backwards", text::quoted(text))),
        _ => Err(format!("{} in brackets is neither a number nor a range", text::quoted(text))),
    }
}
