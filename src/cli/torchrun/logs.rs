//! torchrun's log flags, which choose streams and local ranks where trainit's choose whole ranks.

use std::ffi::OsStr;
use std::path::Path;

use super::as_flag;
use super::flags::CommandLine;
use crate::base::env::Environment;
use crate::base::error::Result;
use crate::base::{limits, text};
use crate::cli::Flags;
use crate::cli::values::Given;
use crate::job::Input;
use crate::sys::files::unique_suffix;

/// 1 is stdout and 2 is stderr.
const BOTH_STREAMS: usize = 3;

pub fn translate(
    line: &CommandLine,
    env: &Environment,
    options: &mut Flags,
    flags: &mut Vec<Given>,
) -> Result<()> {
    let (redirects, tee) = (streams(line.get("redirects"))?, streams(line.get("tee"))?);
    let is_used = |streams: &[usize]| streams.iter().any(|bits| *bits != 0);
    let filter = line.get("local-ranks-filter").map(local_ranks).transpose()?;
    let is_shown = |rank: &usize| {
        let is_redirected = redirects[*rank] == BOTH_STREAMS && tee[*rank] == 0;
        !is_redirected && filter.as_ref().is_none_or(|ranks| ranks.contains(rank))
    };
    let shown: Vec<_> = (0..limits::WORKERS_PER_NODE).filter(is_shown).collect();
    options.recovery.shown_local_ranks = (shown.len() < limits::WORKERS_PER_NODE).then_some(shown);
    flags.extend(is_used(&tee).then(|| Given::of("label", "--tee", "")));

    match line.get("log-dir") {
        Some(directory) if directory.text == "/dev/null" => {}
        Some(directory) => flags.push(as_flag("log-dir", directory)),
        None if is_used(&redirects) || is_used(&tee) => {
            let parent = env.get(OsStr::new("TMPDIR")).filter(|path| !path.is_empty());
            let parent = parent.map_or(Path::new("/tmp"), Path::new);
            let directory = parent.join(format!("torchelastic_{}", unique_suffix()));
            let directory = directory.to_string_lossy();
            options.plan.warnings.push(format!("without --log-dir, the logs go to {directory}"));
            flags.push(Given::of("log-dir", "TMPDIR", &directory));
        }
        None => {}
    }
    Ok(())
}

/// For each local rank, from `3` or `0:1,1:2`.
fn streams(input: Option<&Input>) -> Result<Vec<usize>> {
    let mut streams = vec![0; limits::WORKERS_PER_NODE];
    let Some(input) = input else { return Ok(streams) };
    let fault = || input.fault("not a choice of streams", "give 0 to 3, or pairs like 0:3,1:2");
    let bits =
        |text: &str| text.parse().ok().filter(|bits| *bits <= BOTH_STREAMS).ok_or_else(fault);
    if !input.text.contains(':') {
        streams.fill(bits(&input.text)?);
        return Ok(streams);
    }
    for pair in text::items(&input.text) {
        let (rank, chosen) = pair.split_once(':').ok_or_else(fault)?;
        let slot = rank.parse().ok().and_then(|rank: usize| streams.get_mut(rank));
        *slot.ok_or_else(fault)? = bits(chosen)?;
    }
    Ok(streams)
}

fn local_ranks(input: &Input) -> Result<Vec<usize>> {
    let ranks: Option<Vec<_>> = text::items(&input.text).map(|rank| rank.parse().ok()).collect();
    ranks.ok_or_else(|| input.fault("not a list of local ranks", "give one like 0,1"))
}
