//! What the console shows of each worker's streams, under torchrun's log flags.

use crate::base::template;
use crate::plan::Worker;

/// The bits by which `--tee` and `--redirects` name the streams.
pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;

#[derive(Debug, Clone)]
pub struct Console {
    pub redirects: Streams,
    pub tee: Streams,
    /// The local ranks of `--local-ranks-filter`.
    pub filter: Option<Vec<usize>>,
    pub template: String,
    pub role: String,
}

/// `3`, or `0:1,1:2`.
#[derive(Debug, Clone)]
pub enum Streams {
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
    fn of(&self, local_rank: usize) -> u8 {
        match self {
            Self::OfAll(streams) => *streams,
            Self::ByLocalRank(pairs) => {
                let pair = pairs.iter().rfind(|(rank, _)| *rank == local_rank);
                pair.map_or(0, |(_, streams)| *streams)
            }
        }
    }

    pub fn names_any(&self) -> bool {
        match self {
            Self::OfAll(streams) => *streams != 0,
            Self::ByLocalRank(pairs) => pairs.iter().any(|(_, streams)| *streams != 0),
        }
    }
}
