//! torchrun's log flags: where the logs go, and what the console shows of each worker's streams.

use std::path::Path;

use super::flags::CommandLine;
use super::translation::Translation;
use crate::base::error::Result;
use crate::base::{template, text};
use crate::host::Host;
use crate::job::Input;
use crate::plan::Worker;
use crate::sys::files::unique_suffix;

const TEMPLATE_VARIABLE: &str = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE";
const DEFAULT_TEMPLATE: &str = "[${role_name}${local_rank}]:";

/// The bits by which `--tee` and `--redirects` name the streams.
const STDOUT: u8 = 1;
const STDERR: u8 = 2;

#[derive(Debug, Clone)]
pub struct Console {
    redirects: Streams,
    tee: Streams,
    /// The local ranks of `--local-ranks-filter`.
    filter: Option<Vec<usize>>,
    template: String,
    role: String,
}

/// `3`, or `0:1,1:2`.
#[derive(Debug, Clone)]
enum Streams {
    OfAll(u8),
    ByLocalRank(Vec<(usize, u8)>),
}

impl Console {
    /// The prefix of each worker's lines on stdout and on stderr. A hidden stream has `None`.
    pub fn prefixes(&self, workers: &[Worker]) -> Vec<[Option<String>; 2]> {
        let ranks = workers.iter().map(|worker| worker.rank.unwrap_or_default());
        ranks.enumerate().map(|(local_rank, rank)| self.prefixes_of(local_rank, rank)).collect()
    }

    fn prefixes_of(&self, local_rank: usize, rank: usize) -> [Option<String>; 2] {
        if self.filter.as_ref().is_some_and(|shown| !shown.contains(&local_rank)) {
            return [None, None];
        }
        [STDOUT, STDERR].map(|stream| {
            if self.tee.of(local_rank) & stream != 0 {
                Some(self.label(local_rank, rank))
            } else if self.redirects.of(local_rank) & stream != 0 {
                None
            } else {
                Some(String::new())
            }
        })
    }

    fn label(&self, local_rank: usize, rank: usize) -> String {
        let (local_rank, rank) = (local_rank.to_string(), rank.to_string());
        let values = [("role_name", &*self.role), ("local_rank", &local_rank), ("rank", &rank)];
        let label = template::substitute(self.template.as_bytes(), &values);
        String::from_utf8_lossy(&label).into_owned()
    }
}

impl Streams {
    fn parse(input: Option<&Input>) -> Result<Self> {
        let Some(input) = input else { return Ok(Self::OfAll(0)) };
        let bits = |text: &str| text.parse().ok().filter(|bits| *bits <= STDOUT | STDERR);
        let pair = |text: &str| {
            let (local_rank, streams) = text.split_once(':')?;
            Some((local_rank.parse().ok()?, bits(streams)?))
        };
        let streams = if input.text.contains(':') {
            text::items(&input.text).map(pair).collect::<Option<_>>().map(Self::ByLocalRank)
        } else {
            bits(&input.text).map(Self::OfAll)
        };
        streams.ok_or_else(|| {
            input.fault("not a choice of streams", "give 0 to 3, or pairs like 0:3,1:2")
        })
    }

    fn of(&self, local_rank: usize) -> u8 {
        match self {
            Self::OfAll(streams) => *streams,
            Self::ByLocalRank(pairs) => {
                let pair = pairs.iter().rfind(|(rank, _)| *rank == local_rank);
                pair.map_or(0, |(_, streams)| *streams)
            }
        }
    }

    fn names_any(&self) -> bool {
        match self {
            Self::OfAll(streams) => *streams != 0,
            Self::ByLocalRank(pairs) => pairs.iter().any(|(_, streams)| *streams != 0),
        }
    }
}

/// Returns `None` where every stream goes to the console unchanged.
pub fn translate(
    line: &CommandLine,
    host: &Host,
    translation: &mut Translation,
) -> Result<Option<Console>> {
    let template = host.raw(TEMPLATE_VARIABLE).map(|template| template.to_string_lossy());
    let console = Console {
        redirects: Streams::parse(line.get("redirects"))?,
        tee: Streams::parse(line.get("tee"))?,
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
    Ok(changes_console.then_some(console))
}

fn local_ranks(input: &Input) -> Result<Vec<usize>> {
    let ranks: Option<Vec<_>> = text::items(&input.text).map(|rank| rank.parse().ok()).collect();
    ranks.ok_or_else(|| input.fault("not a list of local ranks", "give one like 0,1"))
}
