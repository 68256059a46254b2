//! Masks such as `CUDA_VISIBLE_DEVICES`, read as each vendor's runtime reads them.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use super::Host;
use crate::job::Fact;

pub const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
pub const HIP_MASK: &str = "HIP_VISIBLE_DEVICES";
pub const ROCR_MASK: &str = "ROCR_VISIBLE_DEVICES";

pub fn read(host: &Host, name: &str) -> Option<Fact<String>> {
    Some(Fact::read(host.env.get(OsStr::new(name))?.to_string_lossy().into_owned(), name))
}

pub fn read_unless_empty(host: &Host, name: &str) -> Option<Fact<String>> {
    read(host, name).filter(|mask| !mask.value.is_empty())
}

/// The mask that HIP obeys: its own, or else CUDA's.
pub fn read_for_hip(host: &Host) -> Option<Fact<String>> {
    let found = read_unless_empty(host, HIP_MASK)
        .or_else(|| read_unless_empty(host, CUDA_MASK))
        .or_else(|| read(host, HIP_MASK));
    // Schedulers empty the other vendor's mask, so CUDA's empty mask is ignored beside ROCR's.
    if found.is_some() || read(host, ROCR_MASK).is_some() {
        return found;
    }
    read(host, CUDA_MASK)
}

/// One device, as a mask names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry<'a> {
    Index(usize),
    Uuid(&'a str),
}

impl Entry<'_> {
    pub fn is_index(&self) -> bool {
        matches!(self, Self::Index(_))
    }
}

/// What a runtime does when its mask names a device again.
enum OnRepeat {
    HideAll,
    Stop,
    Skip,
}

pub fn cuda_entries(mask: &str, present: usize) -> Vec<Entry<'_>> {
    // One card has many MIG slices.
    let most = if mask.contains("MIG-") { usize::MAX } else { present };
    entries(mask, present, most, OnRepeat::HideAll)
}

pub fn rocr_entries(mask: &str, present: usize) -> Vec<Entry<'_>> {
    entries(mask, present, present, OnRepeat::Stop)
}

pub fn hip_entries(mask: &str, present: usize) -> Vec<Entry<'_>> {
    entries(mask, present, present, OnRepeat::Skip)
}

/// At most `most` entries. A mask ends at the first that names none of the `present` devices, such
/// as -1 or one in quotes.
fn entries(mask: &str, present: usize, most: usize, on_repeat: OnRepeat) -> Vec<Entry<'_>> {
    let mut seen = BTreeSet::new();
    let mut entries = Vec::new();
    for entry in mask.split(',').map_while(|text| parse_entry(text.trim(), present)) {
        if seen.insert(entry) {
            entries.push(entry);
            continue;
        }
        match on_repeat {
            OnRepeat::HideAll => return Vec::new(),
            OnRepeat::Stop => break,
            OnRepeat::Skip => {}
        }
    }
    entries.truncate(most);
    entries
}

fn parse_entry(text: &str, present: usize) -> Option<Entry<'_>> {
    if text.len() > 4 && (text.starts_with("GPU-") || text.starts_with("MIG-")) {
        return Some(Entry::Uuid(text));
    }
    let digits = text.trim_start_matches('+').split(|c: char| !c.is_ascii_digit()).next()?;
    let index = digits.parse().ok()?;
    if index < present { Some(Entry::Index(index)) } else { None }
}
