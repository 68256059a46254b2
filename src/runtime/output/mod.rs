//! The workers' output on its way through trainit: to the console, to `--log-dir`, and to the
//! watch for hangs.

mod channel;
mod holdup;
mod lines;
mod log_dir;
mod outlet;
mod progress;
mod relay;

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use channel::Channel;
use holdup::{Bottleneck, HoldupWatch};
use lines::Console;
use log::warn;
use log_dir::LogDir;
use nix::errno::Errno;
pub use outlet::{Stream, Writer, drain, outlet, set_log_file, stop_waiting};
use progress::{CurrentLine, ProgressFilter};
use relay::Relay;

/// As much as a pipe holds.
const READ_BYTES: usize = 64 << 10;
/// As much as a pipe can be made to hold.
const LAST_OUTPUT_BYTES: usize = 1 << 20;
const LABELLED_LINE_TIMEOUT: Duration = Duration::from_secs(2);
/// Enough for an unbuffered `print`, which writes its newline apart.
const PLAIN_LINE_TIMEOUT: Duration = Duration::from_millis(50);
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// A reader or a disk that has taken nothing for this long is not waited for at the end.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// In a stop, a worker that waits for it can't save.
const STALL_TIMEOUT_IN_STOP: Duration = Duration::from_secs(3);
/// Time for a thread to write what came after the last delivery.
const LAST_LOOK_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Default)]
pub struct Watching {
    pub label: bool,
    /// One pipe for both streams of a worker, where they end in one file anyway.
    pub keeps_order: bool,
    pub progress: Vec<String>,
    pub log_dir: Option<PathBuf>,
    pub shown_ranks: Option<Vec<RangeInclusive<usize>>>,
    /// For each worker, the prefix of its stdout and of its stderr, or `None` to hide that stream.
    /// It may be empty, and `label` and `shown_ranks` override it.
    pub prefixes: Vec<[Option<String>; 2]>,
    /// What each worker's log file is called, before its number.
    pub log_name: &'static str,
    /// The number of the first worker, where they have no ranks.
    pub first_number: usize,
}

/// How one stream of a worker appears on the console.
#[derive(PartialEq)]
struct Appearance {
    prefix: String,
    is_shown: bool,
}

impl Watching {
    fn appearance(&self, worker: usize, number: usize, stream: Stream) -> Appearance {
        let chosen = self.prefixes.get(worker).map(|both| &both[stream as usize]);
        let prefix = if self.label {
            format!("[{number}] ")
        } else {
            chosen.cloned().flatten().unwrap_or_default()
        };
        let is_shown = match &self.shown_ranks {
            Some(ranges) => ranges.iter().any(|range| range.contains(&number)),
            None => chosen.is_none_or(Option::is_some),
        };
        Appearance { prefix, is_shown }
    }
}

pub struct Output {
    watching: Watching,
    progress: ProgressFilter,
    has_one_worker: bool,
    /// trainit's stdout and stderr are the same file, pipe or terminal.
    is_one_file: bool,
    relays: Vec<Relay>,
    /// Where the next round of reading starts, so that no worker starves.
    turn: usize,
    buffer: Vec<u8>,
    log_dir: Option<LogDir>,
    holdup: HoldupWatch,
    pub is_stopping: bool,
    /// For each stream, whether a loss has been mentioned.
    has_warned_of_loss: [bool; 2],
}

impl Output {
    pub fn new(watching: Watching, workers: usize) -> Self {
        Self {
            progress: ProgressFilter::new(&watching.progress),
            has_one_worker: workers == 1,
            is_one_file: Stream::Out.identity() == Stream::Err.identity(),
            relays: Vec::new(),
            turn: 0,
            buffer: vec![0; READ_BYTES],
            log_dir: watching.log_dir.clone().map(LogDir::new),
            holdup: HoldupWatch::default(),
            is_stopping: false,
            has_warned_of_loss: [false; 2],
            watching,
        }
    }

    /// Returns the worker's stdout and stderr.
    pub fn add(
        &mut self,
        worker: usize,
        rank: Option<usize>,
        attempt: u32,
    ) -> nix::Result<[OwnedFd; 2]> {
        if worker == 0 {
            self.relays.clear();
            self.progress.begin_attempt();
        }
        let number = rank.unwrap_or(self.watching.first_number + worker);
        if let Some(log_dir) = &self.log_dir {
            let name = format!("attempt-{attempt}/{}-{number}.log", self.watching.log_name);
            log_dir.open(worker, &name);
        }
        let [out, err] = Stream::BOTH.map(|it| self.watching.appearance(worker, number, it));
        if self.is_one_file && self.watching.keeps_order && out == err {
            let both = self.add_relay(worker, number, Stream::Err, err)?;
            return Ok([both.try_clone().map_err(|_| Errno::EMFILE)?, both]);
        }
        // Stdout is read first, since what a worker prints most often comes before its complaint.
        let stdout = self.add_relay(worker, number, Stream::Out, out)?;
        Ok([stdout, self.add_relay(worker, number, Stream::Err, err)?])
    }

    fn add_relay(
        &mut self,
        worker: usize,
        number: usize,
        stream: Stream,
        Appearance { prefix, is_shown }: Appearance,
    ) -> nix::Result<OwnedFd> {
        let (channel, workers_end) = Channel::open(stream, prefix.len())?;
        let line_timeout = if !prefix.is_empty() {
            LABELLED_LINE_TIMEOUT
        } else if self.has_one_worker {
            Duration::ZERO
        } else {
            PLAIN_LINE_TIMEOUT
        };
        // In one file their lines must queue together.
        let outlet = if self.is_one_file { Stream::Err } else { stream };
        self.relays.push(Relay {
            channel: Some(channel),
            worker,
            number,
            is_stderr: stream == Stream::Err,
            console: Console::new(Writer::Worker(worker, stream), outlet, prefix, line_timeout),
            is_shown,
            current_line: CurrentLine::default(),
            tail: Vec::new(),
        });
        Ok(workers_end)
    }

    pub fn has_terminals(&self) -> bool {
        self.relays.iter().flat_map(|relay| &relay.channel).any(Channel::is_terminal)
    }

    /// Gives the workers' terminals the size of the real one. Returns whether that had changed.
    pub fn follow_window_size(&mut self) -> bool {
        let mut has_changed = false;
        for channel in self.relays.iter_mut().flat_map(|relay| &mut relay.channel) {
            has_changed |= channel.follow_size();
        }
        has_changed
    }

    /// At a hang, a warning if `--progress` may be what is wrong.
    pub fn doubt_progress(&mut self) -> Option<String> {
        self.progress.doubt()
    }

    fn stall_timeout(&self) -> Duration {
        if self.is_stopping { STALL_TIMEOUT_IN_STOP } else { STALL_TIMEOUT }
    }

    /// When trainit stops waiting for this stream's reader, in a stop or at the end.
    fn stall_deadline(&self, stream: Stream) -> Option<Instant> {
        Some(outlet(stream).stalled_since? + self.stall_timeout())
    }

    fn waits_for_disk(&self, now: Instant) -> bool {
        let full_since = self.log_dir.as_ref().and_then(|log_dir| log_dir.full_since);
        full_since.is_some_and(|since| now < since + self.stall_timeout())
    }

    fn waits_for_reader(&self, now: Instant, stream: Stream) -> bool {
        if !outlet(stream).is_full() {
            return false;
        }
        !self.is_stopping || self.stall_deadline(stream).is_none_or(|time| now < time)
    }

    fn is_held_up(&self, now: Instant, relay: &Relay) -> bool {
        self.waits_for_disk(now)
            || relay.is_shown && self.waits_for_reader(now, relay.console.outlet)
    }

    fn bottleneck(&self, now: Instant) -> Option<Bottleneck> {
        if self.waits_for_disk(now) {
            return Some(Bottleneck::LogDir);
        }
        let stream = Stream::BOTH.into_iter().find(|it| self.waits_for_reader(now, *it))?;
        Some(Bottleneck::Reader(if self.is_one_file { Stream::Out } else { stream }))
    }

    pub fn is_blocked(&self, now: Instant) -> bool {
        self.bottleneck(now).is_some()
    }

    /// What has been making the workers wait, for `--status`.
    pub fn held_up_by(&self) -> Option<String> {
        self.holdup.bottleneck().map(Bottleneck::name)
    }

    /// The pipes worth reading. While the reader is slow there are none, and the workers wait.
    pub fn readable(&self, now: Instant) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let relays =
            self.relays.iter().enumerate().filter(move |(_, relay)| !self.is_held_up(now, relay));
        relays.filter_map(|(place, relay)| Some((place, relay.channel.as_ref()?.fd.as_fd())))
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let free = self
            .relays
            .iter()
            .filter(|relay| relay.console.deadline.is_some() && !self.is_held_up(now, relay));
        let lines = free.filter_map(|relay| relay.console.deadline);
        let disk = self.waits_for_disk(now).then_some(now + DISK_CHECK_INTERVAL);
        lines.chain(disk).chain(self.holdup.deadline()).min()
    }

    /// Reads the pipes that are ready, and returns the workers that showed progress.
    pub fn relay(&mut self, now: Instant, ready: &[usize]) -> Vec<usize> {
        if let Some(log_dir) = &mut self.log_dir {
            log_dir.check_backlog(now);
        }
        if self.holdup.is_waiting() {
            self.relays.iter_mut().for_each(|relay| relay.console.postpone(now));
        }
        let mut progress = Vec::new();
        let (early, late) = ready.split_at(ready.partition_point(|place| *place < self.turn));
        self.turn = 0;
        for place in late.iter().chain(early) {
            if self.is_held_up(now, &self.relays[*place]) {
                self.turn = *place;
                break;
            }
            self.read(now, *place, &mut progress);
        }
        for place in 0..self.relays.len() {
            let relay = &self.relays[place];
            if relay.has_overdue_line(now) && !self.is_held_up(now, relay) {
                // Its end may have come while trainit was busy.
                self.read(now, place, &mut progress);
                if self.relays[place].has_overdue_line(now) {
                    self.relays[place].console.pass_on();
                }
            }
        }
        self.holdup.update(now, self.bottleneck(now));
        self.warn_of_losses();
        progress
    }

    /// Returns how many bytes there were.
    fn read(&mut self, now: Instant, place: usize, progress: &mut Vec<usize>) -> usize {
        let stream = self.relays[place].console.outlet;
        let is_given_up =
            self.is_stopping && self.stall_deadline(stream).is_some_and(|it| now >= it);
        let stall_timeout = self.stall_timeout();
        let relay = &mut self.relays[place];
        let fresh = relay.read(&mut self.buffer);
        if fresh.is_empty() {
            return 0;
        }
        if let Some(log_dir) = &mut self.log_dir {
            log_dir.append(now, stall_timeout, relay.worker, fresh);
        }
        if relay.is_shown {
            let mut outlet = outlet(stream);
            if outlet.is_abandoned() || outlet.is_full() && is_given_up {
                outlet.lost_bytes += fresh.len() as u64;
            } else {
                drop(outlet);
                relay.console.write(now, fresh);
            }
        }
        if self.progress.is_progress(&mut relay.current_line, fresh) {
            progress.push(relay.worker);
        }
        fresh.len()
    }

    fn warn_of_losses(&mut self) {
        for stream in Stream::BOTH {
            let outlet = outlet(stream);
            if outlet.lost_bytes == 0 || self.has_warned_of_loss[stream as usize] {
                continue;
            }
            self.has_warned_of_loss[stream as usize] = true;
            let why = match outlet.fault {
                Some(fault) => fault.desc().to_lowercase(),
                None => "its reader has stalled".to_owned(),
            };
            // The warning itself goes to an outlet.
            drop(outlet);
            warn!(
                "cannot write to {}: {why}, so some of the workers' output is lost",
                stream.name()
            );
        }
    }

    /// Takes what is in the pipes, however full the queues. Returns whether all have ended.
    pub fn take_rest(&mut self, now: Instant) -> bool {
        for place in 0..self.relays.len() {
            self.read_rest(now, place);
        }
        self.relays.iter().all(|relay| relay.channel.is_none())
    }

    fn read_rest(&mut self, now: Instant, place: usize) {
        let is_held_up = self.is_held_up(now, &self.relays[place]);
        let mut allowance = if is_held_up { READ_BYTES } else { LAST_OUTPUT_BYTES };
        while let count @ 1.. = self.read(now, place, &mut Vec::new())
            && count <= allowance
        {
            allowance -= count;
        }
    }

    /// The end of one worker's stderr, with what is still in its pipe.
    pub fn stderr_so_far(&mut self, now: Instant, worker: usize) -> String {
        let is_its_stderr = |relay: &Relay| relay.worker == worker && relay.is_stderr;
        let Some(stderr) = self.relays.iter().position(is_its_stderr) else { return String::new() };
        // Its stdout comes first, as in every round of reading.
        for place in 0..=stderr {
            if self.relays[place].worker == worker {
                self.read_rest(now, place);
            }
        }
        self.relays[stderr].plain_tail()
    }

    /// Closes the pipes, and returns the end of what each worker wrote to stderr.
    pub fn close(&mut self) -> Vec<String> {
        self.relays.iter_mut().for_each(Relay::close);
        self.relays.iter().filter(|relay| relay.is_stderr).map(Relay::plain_tail).collect()
    }

    /// Shows the last lines of a rank that `--show-ranks` hid.
    pub fn reveal(&mut self, now: Instant, rank: usize) {
        for relay in &mut self.relays {
            if relay.number == rank && !relay.is_shown {
                relay.show_last_lines(now);
            }
        }
    }

    /// When to look again, or `None` once all is delivered or given up.
    pub fn deliver(&mut self, now: Instant) -> Option<Instant> {
        let mut next = None;
        for stream in Stream::BOTH {
            outlet(stream).flush();
            match self.stall_deadline(stream) {
                Some(time) if now >= time => outlet(stream).discard(),
                time => next = next.into_iter().chain(time).min(),
            }
        }
        next
    }

    /// Returns how many bytes never reached the console.
    pub fn finish(mut self) -> u64 {
        if let Some(log_dir) = &self.log_dir {
            log_dir.finish(STALL_TIMEOUT_IN_STOP);
        }
        for stream in Stream::BOTH {
            stream.drain(LAST_LOOK_TIMEOUT);
            outlet(stream).discard();
        }
        self.warn_of_losses();
        Stream::BOTH.iter().map(|stream| outlet(*stream).lost_bytes).sum()
    }
}
