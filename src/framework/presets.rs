//! The rules for a framework's variables that something else has already set.

use std::ffi::OsString;

use super::{Context, Exported, Pairs, SETS, Set, tf, torch};
use crate::host::Host;
use crate::job::{Input, Known, address};

/// The framework variables that something else has set.
pub fn presets(host: &Host) -> impl Iterator<Item = (String, OsString)> {
    let names = SETS.iter().flat_map(|set| [set.identity, set.addresses, set.others]).flatten();
    names
        .filter(|name| host.has(name))
        .filter_map(|name| Some(((*name).to_owned(), host.raw(name)?.to_owned())))
}

impl Exported {
    /// Adds those of a set's variables that are not preset, or none if a preset contradicts them.
    pub(super) fn add(&mut self, set: &Set, pairs: Pairs, context: &Context, is_required: bool) {
        if !context.fans_out
            && let Some(warning) = clash_warning(set, &pairs, context.host)
        {
            self.warnings.push(warning);
            return;
        }
        for (name, value) in pairs {
            if let Some(preset) = context.host.var(name) {
                if !replaces_preset(set, &preset, &value, context) {
                    self.warnings.extend(kept_preset_warning(set, &preset, &value, context));
                    continue;
                }
                if context.fans_out && differs(&preset, &value) {
                    self.replaced.push(name);
                }
            }
            self.variables.insert(name.to_owned(), value.into());
            if is_required {
                self.required.push(name.to_owned());
            }
        }
    }
}

/// `01` and `1` are the same.
fn differs(preset: &Input, value: &str) -> bool {
    let is_same_number = preset.text.parse::<u64>().is_ok_and(|number| value.parse() == Ok(number));
    preset.text != value && !is_same_number
}

/// For presets that give this process another identity. Half of each would be worse than either.
fn clash_warning(set: &Set, pairs: &Pairs, host: &Host) -> Option<String> {
    let mut clashes = Vec::new();
    for (name, value) in pairs {
        if set.identity.contains(name)
            && let Some(preset) = host.var(name)
            && differs(&preset, value)
        {
            clashes.push(format!("{name} is already {}, not {value}", preset.text));
        }
    }
    let which = match clashes.len() {
        0 => return None,
        1 => "it",
        _ => "them",
    };
    Some(format!(
        "{}, so the other {} variables are withheld; unset {which}, or use --nproc",
        clashes.join(", and "),
        set.name
    ))
}

fn replaces_preset(set: &Set, preset: &Input, value: &str, context: &Context) -> bool {
    if set.name == tf::SET.name {
        // The tf set gives a value only where a supplied TF_CONFIG is not to stay.
        return differs(preset, value);
    }
    // Under --nproc a preset that suits one worker is wrong for the next.
    context.fans_out && set.identity.contains(&preset.name.as_str())
}

fn kept_preset_warning(
    set: &Set,
    preset: &Input,
    value: &str,
    context: &Context,
) -> Option<String> {
    let name = preset.name.as_str();
    if set.addresses.contains(&name) && differs(preset, value) {
        if !is_misleading_address(preset, context) {
            return None;
        }
        return Some(format!(
            "{name} is already {} and stays so, though this job has {value}; unset it",
            preset.text
        ));
    }
    if context.host.raw(name)? != preset.text.as_str() {
        return Some(format!(
            "{name} has quotes or white space around it, and stays so; remove them"
        ));
    }
    None
}

/// Whether a preset address can't be the one that the other ranks use.
fn is_misleading_address(preset: &Input, context: &Context) -> bool {
    let job = context.job;
    if job.coordinator_host.is_stated() || job.coordinator_port.is_stated() {
        return true;
    }
    let Ok(preset) = preset.address() else { return false };
    let port = preset.value.port;
    let is_taken =
        port.is_some() && port == torch::torchruns_port(job, context.host, context.command);
    is_taken || (address::is_loopback(&preset.value.host) && job.node_rank.get() != Some(0))
}
