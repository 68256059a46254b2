//! torchrun's log flags: where the logs go, and which streams the console shows.

use std::path::Path;

use super::flags::CommandLine;
use super::translation::Translation;
use crate::base::error::Result;
use crate::base::text;
use crate::cli::console::{Console, STDERR, STDOUT, Streams};
use crate::host::Host;
use crate::job::Input;
use crate::sys::files::unique_suffix;

const TEMPLATE_VARIABLE: &str = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE";
const DEFAULT_TEMPLATE: &str = "[${role_name}${local_rank}]:";

fn streams(input: Option<&Input>) -> Result<Streams> {
    let Some(input) = input else { return Ok(Streams::OfAll(0)) };
    let bits = |text: &str| text.parse().ok().filter(|bits| *bits <= STDOUT | STDERR);
    let pair = |text: &str| {
        let (local_rank, streams) = text.split_once(':')?;
        Some((local_rank.parse().ok()?, bits(streams)?))
    };
    let streams = if input.text.contains(':') {
        text::items(&input.text).map(pair).collect::<Option<_>>().map(Streams::ByLocalRank)
    } else {
        bits(&input.text).map(Streams::OfAll)
    };
    streams
        .ok_or_else(|| input.fault("not a choice of streams", "give 0 to 3, or pairs like 0:3,1:2"))
}

/// Returns `None` where every stream goes to the console unchanged.
pub fn translate(
    line: &CommandLine,
    host: &Host,
    translation: &mut Translation,
) -> Result<Option<Console>> {
    let template = host.raw(TEMPLATE_VARIABLE).map(|template| template.to_string_lossy());
    let console = Console {
        redirects: streams(line.get("redirects"))?,
        tee: streams(line.get("tee"))?,
        filter: line.get("local-ranks-filter").map(local_ranks).transpose()?,
        template: template.as_deref().unwrap_or(DEFAULT_TEMPLATE).to_owned(),
        role: line.role().to_owned(),
    };
    let needs_files = console.redirects.names_any() || console.tee.names_any();
    match line.get("log-dir") {
        // With nowhere to keep a stream, torchrun shows them all as they are.
        Some(directory) if directory.text == "/dev/null" => return Ok(None),
        Some(directory) => translation.pass("log-dir", directory),
        None if needs_files => {
            let parent = host.raw("TMPDIR").map_or(Path::new("/tmp"), Path::new);
            let directory = parent.join(format!("torchelastic_{}", unique_suffix()));
            let directory = directory.to_string_lossy();
            translation.warn(format!("without --log-dir, the logs go to {directory}"));
            translation.pass("log-dir", &Input::new("TMPDIR", &directory));
        }
        None => {}
    }
    let changes_console = needs_files || console.filter.is_some();
    if changes_console { Ok(Some(console)) } else { Ok(None) }
}

fn local_ranks(input: &Input) -> Result<Vec<usize>> {
    let ranks: Option<Vec<_>> = text::items(&input.text).map(|rank| rank.parse().ok()).collect();
    ranks.ok_or_else(|| input.fault("not a list of local ranks", "give one like 0,1"))
}
