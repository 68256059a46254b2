//! Saves: whether one is under way, and setting a torn checkpoint aside.
//!
//! A thread does all the work, so that a dead mount never blocks the loop. Each request then stays
//! unanswered, so the caller needs a deadline of its own.

mod checkpoints;
mod open_files;
mod progress;
mod torn;
mod writers;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use nix::sys::eventfd::{EfdFlags, EventFd};

pub use checkpoints::Checkpoints;
use progress::CheckpointProgress;
use torn::Surveyor;
use writers::{Depth, Writers};

use crate::base::process::Pid;
use crate::sys::threads::STACK_BYTES;
use crate::training::saves::{CheckpointSurvey, SaveSample, TornRuling};

#[derive(Default)]
pub struct SaveSettings {
    pub checkpoints: Option<Checkpoints>,
    /// Children of trainit that belong to no attempt. What they and theirs write is no save.
    pub daemons: Vec<Pid>,
    /// Directories of logs and of trainit's own files.
    pub ignored_directories: Vec<PathBuf>,
}

#[derive(Debug)]
pub enum SaveRequest {
    /// A cheap look, for about once a second. It is dropped while any request is unanswered.
    Look,
    /// A look at every open file, for just before a stop and at the end of an attempt.
    LookClosely,
    /// List the checkpoints, while no worker runs here. If the newest lacks its marker and is
    /// recent, the answer waits until it has stopped changing.
    Survey,
    /// Carry out a ruling on the last survey.
    SetAside(TornRuling),
}

/// There is one for each request that was not dropped, in order.
#[derive(Debug)]
pub enum SaveAnswer {
    Looked(SaveSample),
    LookedClosely(SaveSample),
    Surveyed(CheckpointSurvey),
    /// What was moved or could not be, as a warning to log.
    SetAside(Option<String>),
}

pub struct SaveProbe {
    requests: Sender<SaveRequest>,
    answers: Receiver<SaveAnswer>,
    has_answers: Arc<EventFd>,
    unanswered: usize,
}

impl SaveProbe {
    pub fn start(settings: SaveSettings) -> io::Result<Self> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let has_answers = Arc::new(EventFd::from_flags(flags)?);
        let (requests, inbox) = channel();
        let (outbox, answers) = channel();
        let bell = Arc::clone(&has_answers);
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let mut inspector = Inspector::new(settings);
            for request in inbox {
                let _ = outbox.send(inspector.answer(request));
                let _ = bell.write(1);
            }
        })?;
        Ok(Self { requests, answers, has_answers, unanswered: 0 })
    }

    pub fn request(&mut self, request: SaveRequest) {
        if matches!(request, SaveRequest::Look) && self.unanswered > 0 {
            return;
        }
        if self.requests.send(request).is_ok() {
            self.unanswered += 1;
        }
    }

    /// Readable when there are answers to take.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.has_answers.as_fd()
    }

    pub fn take(&mut self) -> Vec<SaveAnswer> {
        let _ = self.has_answers.read();
        let answers: Vec<_> = self.answers.try_iter().collect();
        self.unanswered -= answers.len();
        answers
    }
}

/// The thread's side of the probe.
struct Inspector {
    writers: Writers,
    progress: Option<CheckpointProgress>,
    surveyor: Option<Surveyor>,
}

impl Inspector {
    fn new(settings: SaveSettings) -> Self {
        Self {
            writers: Writers::new(settings.daemons, &settings.ignored_directories),
            progress: settings.checkpoints.clone().map(CheckpointProgress::new),
            surveyor: settings.checkpoints.and_then(Surveyor::new),
        }
    }

    fn answer(&mut self, request: SaveRequest) -> SaveAnswer {
        match request {
            SaveRequest::Look => SaveAnswer::Looked(self.look(Depth::BusyProcesses)),
            SaveRequest::LookClosely => SaveAnswer::LookedClosely(self.look(Depth::AllProcesses)),
            SaveRequest::Survey => {
                let survey = self.surveyor.as_mut().map(Surveyor::survey);
                SaveAnswer::Surveyed(survey.unwrap_or_default())
            }
            SaveRequest::SetAside(ruling) => {
                let surveyor = self.surveyor.as_mut();
                SaveAnswer::SetAside(surveyor.and_then(|surveyor| surveyor.set_aside(&ruling)))
            }
        }
    }

    fn look(&mut self, depth: Depth) -> SaveSample {
        let now = Instant::now();
        self.writers.look(now, depth);
        let Some(progress) = &mut self.progress else {
            return SaveSample { under_way: self.writers.save(), ..SaveSample::default() };
        };
        let count_before = progress.new_whole_count();
        let in_entry = progress.look(now, &self.writers);
        if progress.new_whole_count() > count_before {
            self.writers.expect_no_more_files();
        }
        let saves = [self.writers.save(), in_entry];
        SaveSample {
            under_way: saves.into_iter().flatten().max_by_key(|save| save.stage),
            newest_whole: progress.newest_whole(),
            newest_whole_age: progress.newest_whole_age(),
            new_whole_count: progress.new_whole_count(),
        }
    }
}
