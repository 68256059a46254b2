//! The one `ppoll`, and turning what woke it into events.

use std::time::{Duration, Instant};

use super::{Driver, Pending};
use crate::base::process::Pid;
use crate::base::signal::Signal;
use crate::runtime::journal::Notifier;
use crate::runtime::output::{self, Output, Stream};
use crate::runtime::signal_source::{EndingSignal, Received};
use crate::supervisor::Event;
use crate::sys::process::{Change, next_change};
use crate::sys::wait;

/// One round reaps no more, so that a flood of orphans can't delay a signal.
const REAP_BATCH: usize = 256;
/// While a worker has the terminal, trainit gets no SIGWINCH, and has to look at the size.
const WINDOW_CHECK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Endings,
    OtherSignals,
    Link,
    Observers,
    Saves,
    StacksClient,
    Adopted,
    Worker(usize),
    Reader(Stream),
}

impl Driver<'_> {
    /// Sleeps until something happens, and handles it.
    pub(super) fn wait(&mut self) {
        let ready = self.sleep();
        let mut first_changed = None;
        let is_resized = self.output.as_mut().is_some_and(Output::follow_window_size);
        let others = if ready.contains(&Source::OtherSignals) {
            self.signals.take_others()
        } else {
            Vec::new()
        };
        if is_resized && !others.iter().any(|it| it.signal == Signal::WINCH) {
            self.tell(Event::Signal { signal: Signal::WINCH, is_from_terminal: true });
        }
        for Received { signal, sender, is_from_terminal } in others {
            match signal {
                Signal::CHLD => first_changed = first_changed.or(Some(sender)),
                _ => self.tell(Event::Signal { signal, is_from_terminal }),
            }
        }
        if ready.contains(&Source::Endings) {
            for EndingSignal { signal, is_from_terminal } in self.signals.take_endings_with_origin()
            {
                // Node 0 stays no longer for the others' sake.
                self.link.take_if(|_| self.supervisor.is_done());
                self.tell(Event::Signal { signal, is_from_terminal });
            }
        }
        self.move_output(&ready);
        self.hear_of_training(&ready);
        if first_changed.is_some() || self.must_reap {
            self.reap(first_changed);
        }
        self.continue_pending();
        let now = Instant::now();
        if let Some(driver) = &mut self.link {
            driver.handle(now, ready.contains(&Source::Link));
            if let Some(status) = &mut self.status
                && ready.contains(&Source::Link)
            {
                status.note_change(now, true);
            }
        }
        if self.supervisor.poll_timeout().is_some_and(|time| now >= time) {
            self.tell(Event::Timeout);
        }
    }

    fn sleep(&self) -> Vec<Source> {
        let now = Instant::now();
        let mut inputs = vec![
            (Source::OtherSignals, self.signals.others_fd()),
            (Source::Endings, self.signals.endings_fd()),
        ];
        inputs.extend(self.link.iter().map(|driver| (Source::Link, driver.fd())));
        if let Some(training) = &self.training {
            inputs.push((Source::Observers, training.observers.fd()));
            inputs.extend(training.stacks_server.iter().map(|it| (Source::StacksClient, it.fd())));
        }
        inputs.extend(self.saves.iter().map(|saves| (Source::Saves, saves.probe.fd())));
        inputs.extend(self.adopted.readable().map(|fd| (Source::Adopted, fd)));
        let pipes = self.output.iter().flat_map(|output| output.readable(now));
        inputs.extend(pipes.map(|(place, fd)| (Source::Worker(place), fd)));
        let inputs = inputs.into_iter().map(|(source, fd)| (source, wait::readable(fd)));
        let readers =
            Stream::ALL.into_iter().filter_map(|it| Some((Source::Reader(it), it.readiness()?)));
        let (sources, mut watched): (Vec<_>, Vec<_>) = inputs.chain(readers).unzip();
        wait::until(self.deadline(now), &mut watched);
        let ready = sources.into_iter().zip(&watched).filter(|(_, fd)| fd.any() != Some(false));
        ready.map(|(source, _)| source).collect()
    }

    /// An idle trainit has none, and never wakes.
    fn deadline(&self, now: Instant) -> Option<Instant> {
        let checks_window =
            self.terminal.is_lent() && self.output.as_ref().is_some_and(Output::has_terminals);
        let deadlines = [
            checks_window.then_some(now + WINDOW_CHECK_INTERVAL),
            self.must_reap.then_some(now),
            self.supervisor.poll_timeout(),
            self.link.as_ref().and_then(|driver| driver.link.poll_timeout()),
            self.training.as_ref().and_then(|training| training.observers.poll_timeout()),
            self.output.as_ref().and_then(|output| output.deadline(now)),
            self.status.as_ref().and_then(|status| status.due),
            self.notifier().and_then(Notifier::deadline),
            self.pending.map(
                |(Pending::Collect { until: time, .. } | Pending::Flush { next_look: time })| time,
            ),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn move_output(&mut self, ready: &[Source]) {
        let mut pipes = Vec::new();
        for source in ready {
            match *source {
                Source::Reader(stream) => output::outlet(stream).flush(),
                Source::Adopted => self.adopted.discard_input(),
                Source::Worker(place) => pipes.push(place),
                _ => {}
            }
        }
        let Some(output) = &mut self.output else { return };
        let now = Instant::now();
        let held_up_by = output.held_up_by();
        let progress = output.relay(now, &pipes);
        let is_blocked = output.is_blocked(now);
        if let Some(status) = &mut self.status
            && output.held_up_by() != held_up_by
        {
            status.note_change(now, true);
        }
        for worker in progress {
            self.tell(Event::Progress(worker));
        }
        if is_blocked != self.supervisor.is_output_blocked() {
            self.tell(Event::OutputBlocked(is_blocked));
        }
    }

    fn hear_of_training(&mut self, ready: &[Source]) {
        if let Some(training) = &mut self.training
            && ready.contains(&Source::Observers)
        {
            training.observers.handle(Instant::now());
        }
        if ready.contains(&Source::Saves) {
            self.take_save_answers();
        }
        if ready.contains(&Source::StacksClient) {
            self.on_stacks_client();
        }
        self.deliver_stacks();
    }

    /// The kernel hands out statuses in no order of time, so `first` goes first.
    fn reap(&mut self, first: Option<Pid>) {
        if let Some(first) =
            first.filter(|first| self.workers.len() > 1 && self.workers.contains_key(first))
        {
            self.note(next_change(Some(first)));
        }
        for _ in 0..REAP_BATCH {
            match next_change(None) {
                change @ (Change::Nothing | Change::NoChildren) => {
                    self.must_reap = false;
                    return self
                        .tell(Event::Reaped { has_children: matches!(change, Change::Nothing) });
                }
                change => self.note(change),
            }
        }
        self.must_reap = true;
    }

    fn note(&mut self, change: Change) {
        if let (Change::Ended(pid, exit), Some(notifier)) = (&change, self.notifier_mut())
            && notifier.on_exit(*pid, *exit)
        {
            return;
        }
        let event = match change {
            Change::Ended(pid, exit) => {
                self.workers.remove(&pid);
                let had_terminal = self.terminal.is_with(pid);
                self.terminal.forget(pid);
                Event::Exited { pid, exit, had_terminal, complaint: self.complaint_of(pid, exit) }
            }
            Change::Suspended(pid, signal) => {
                Event::Suspended { pid, signal, has_terminal: self.terminal.is_with(pid) }
            }
            Change::Resumed(pid) => Event::Resumed(pid),
            Change::Nothing | Change::NoChildren => return,
        };
        self.tell(event);
    }

    fn continue_pending(&mut self) {
        let answer = match self.pending.take() {
            Some(Pending::Collect { has_failed, until }) => self.collect(has_failed, until),
            Some(Pending::Flush { .. }) => self.flush(),
            None => None,
        };
        if let Some(event) = answer {
            self.tell(event);
        }
    }
}
