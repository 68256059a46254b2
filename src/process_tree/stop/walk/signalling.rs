//! Signalling one process, once for each stop signal.

use std::time::Duration;

use super::{SETTLE_TIME, Walk, contains, ids};
use crate::base::signal::Signal;
use crate::process_tree::stop::record::{Reminder, Signalled, Treatment};
use crate::process_tree::stop::{Action, InnerProgram};
use crate::process_tree::table::{Kind, LauncherKind, Process, State};
use crate::process_tree::{Recipient, jobs};

/// The pause before a launcher's first reminder. Each later one is twice as long.
const FIRST_RELAY_PAUSE: Duration = Duration::from_secs(2);

impl<'a> Walk<'a> {
    /// Comes back to a process that has had a signal, which may be due another.
    pub(super) fn revisit(&mut self, process: &'a Process, signalled: Signalled) {
        let commands: Vec<_> =
            signalled.commands.iter().filter_map(|id| self.table.find(*id)).collect();
        // A shell that has dropped its trap, or become another program, is cleaning up.
        let has_trap = process.is_shell() && process.handles(self.signal_for(process));
        let is_cleaning_up = signalled.was_shell && !has_trap;
        let has_missed_a_round = signalled.round < self.stop.round;
        let is_reminder_due = signalled.reminder.is_some_and(|reminder| self.now >= reminder.due);
        if is_reminder_due || (has_missed_a_round && !is_cleaning_up) {
            self.signal_with_commands(process, &commands);
            return;
        }
        self.wait_for(process);
        for command in commands {
            self.consider_command(command);
        }
    }

    /// Signals `process`, and then goes on to its `commands`. A shell comes before its commands, so
    /// that it starts no other.
    pub(super) fn signal_with_commands(&mut self, process: &'a Process, commands: &[&'a Process]) {
        self.wait_for(process);
        let has_children = !self.table.children(process).is_empty();
        let mut signal = self.signal_for(process);
        let mut reminder = None;
        match process.program.launcher {
            Some(LauncherKind::Relays(relayed)) if self.stop.may_relay => {
                signal = relayed;
                reminder = Some(Reminder::after(self.now, self.next_relay_pause(process)));
                self.stop.hides_failures = true;
            }
            Some(LauncherKind::HidesFailures) if signal.asks_to_stop() => {
                self.stop.hides_failures = true;
            }
            Some(LauncherKind::Lingers) if !has_children => {
                self.send(process, Signal::KILL);
                return;
            }
            // The reminder is to look again, since the daemon loses its ranks only later.
            Some(LauncherKind::Lingers) => reminder = Some(Reminder::after(self.now, SETTLE_TIME)),
            _ => {}
        }

        if has_children && !self.was_signalled_this_round(process) {
            self.actions.push(Action::AdoptPipes { reader: process.pid, is_held: false });
        }
        if self.needs_signal(process, signal) {
            self.send(process, signal);
        }
        if process.state == State::Suspended || self.record(process).is_held() {
            self.send(process, Signal::CONT);
        }

        let is_in_charge = self.is_handler(process) || process.program.serves_files;
        self.note_for_report(process, signal, is_in_charge);
        let signalled = Signalled {
            round: self.stop.round,
            is_in_charge,
            was_shell: process.is_shell(),
            commands: ids(commands),
            reminder,
        };
        self.set_treatment(process, Treatment::Signalled(signalled));
        if is_in_charge {
            self.put_in_charge(process, commands);
        }
        for command in commands {
            self.consider_command(command);
        }
    }

    pub(super) fn send(&mut self, process: &Process, signal: Signal) {
        self.actions.push(Action::Signal(Recipient::Process(process.pid), signal));
    }

    fn next_relay_pause(&self, launcher: &Process) -> Duration {
        match self.record(launcher).signalled().and_then(|signalled| signalled.reminder) {
            Some(last) => last.pause * 2,
            None => FIRST_RELAY_PAUSE,
        }
    }

    fn was_signalled_this_round(&self, process: &Process) -> bool {
        self.record(process).signalled().is_some_and(|signalled| signalled.round == self.stop.round)
    }

    /// False for a process that has had the signal by another way, or is dying of another.
    fn needs_signal(&self, process: &Process, signal: Signal) -> bool {
        let had_it_with_group = self.stop.signalled_groups.contains(&process.group)
            && !process.ignored.contains(self.stop.signal.unwrap_or(signal));
        let is_only_looked_at = process.program.launcher == Some(LauncherKind::Lingers)
            && self.was_signalled_this_round(process);
        !had_it_with_group && !is_only_looked_at && !self.stop.exempt.contains(&process.pid)
    }

    /// Notes what the account of the job's end needs to know of a signalled process.
    fn note_for_report(&mut self, process: &Process, signal: Signal, is_in_charge: bool) {
        if self.is_worker(process) {
            if signal == Signal::TERM && self.stop.signal != Some(Signal::TERM) {
                self.stop.substituted.push(process.pid);
            }
        } else if self.may_be_trainer(process)
            && (is_in_charge || self.is_beside_handling_job(process))
        {
            let inner = InnerProgram { name: process.program.name.clone(), exit: None };
            self.stop.inner.entry(process.pid).or_insert(inner);
        }
    }

    /// Below any program but a shell or a wrapper, a process may as well be a data loader or a
    /// logging service, whose status says nothing of the save.
    fn may_be_trainer(&self, process: &Process) -> bool {
        let record = self.record(process);
        record.is_behind_wrappers_only
            && !record.is_new
            && record.guardian.is_none()
            && !process.is_shell()
    }

    /// Whether `command` runs in a script's foreground with no handler, while a background job has
    /// one, as in `tensorboard & python train.py`. Alone, the job's end would pass for the trainer's.
    fn is_beside_handling_job(&self, command: &Process) -> bool {
        let Some(shell) = self.table.parent(command) else { return false };
        if !shell.is_shell() || command.program.kind != Kind::Other {
            return false;
        }
        let foreground = jobs::foreground(self.table, shell);
        let mut handlers = self.table.children(shell);
        handlers.retain(|child| self.is_handler(child));
        contains(&foreground, command)
            && !handlers.is_empty()
            && !handlers.iter().any(|handler| contains(&foreground, handler))
    }

    /// Marks what is below `guardian` now, since it may orphan some of that before the next step.
    fn put_in_charge(&mut self, guardian: &Process, commands: &[&Process]) {
        let below = self.table.subtree(guardian).into_iter().skip(1);
        for process in below.filter(|process| !contains(commands, process)) {
            if let Some(record) = self.stop.records.get_mut(&process.id()) {
                record.guardian.get_or_insert(guardian.id());
            }
        }
    }
}
