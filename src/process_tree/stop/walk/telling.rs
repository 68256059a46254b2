//! Signalling one process, once for each stop signal.

use std::time::Duration;

use super::{SETTLE_TIME, Walk, contains, ids};
use crate::base::signal::Signal;
use crate::process_tree::Recipient;
use crate::process_tree::stop::Action;
use crate::process_tree::stop::{Inner, Record, Told, Treatment};
use crate::process_tree::table::{LauncherKind, Process, State};

const FIRST_RELAY_PAUSE: Duration = Duration::from_secs(2);

impl<'a> Walk<'a> {
    pub(super) fn revisit(&mut self, process: &'a Process, told: Told) {
        let commands: Vec<_> = told.commands.iter().filter_map(|id| self.table.find(*id)).collect();
        // A shell that has dropped its trap, or become another program, is cleaning up.
        let is_cleaning_up =
            told.was_shell && !(process.is_shell() && process.handles(self.signal_for(process)));
        let is_due = told.again.is_some_and(|(time, _)| self.now >= time);
        if is_due || told.round < self.stop.round && !is_cleaning_up {
            return self.tell(process, &commands);
        }
        self.wait_for(process);
        for command in commands {
            self.consider_command(command);
        }
    }

    /// Signals it, and then goes on to `commands`. A shell comes first, so that it starts no other.
    pub(super) fn tell(&mut self, process: &'a Process, commands: &[&'a Process]) {
        self.wait_for(process);
        let (mut signal, mut again) = (self.signal_for(process), None);
        let children = self.table.children(process);
        match process.program.launcher {
            Some(LauncherKind::Relays(relayed)) if self.stop.may_relay => {
                let pause = match &self.record(process).treatment {
                    Treatment::Told(Told { again: Some((_, pause)), .. }) => *pause * 2,
                    _ => FIRST_RELAY_PAUSE,
                };
                (signal, again) = (relayed, Some((self.now + pause, pause)));
                self.stop.hides_failures = true;
            }
            Some(LauncherKind::HidesFailures) => self.stop.hides_failures |= signal.asks_to_stop(),
            // It is left untouched, since it may be without ranks only later.
            Some(LauncherKind::Lingers) if children.is_empty() => {
                return self.send(process, Signal::KILL);
            }
            Some(LauncherKind::Lingers) => again = Some((self.now + SETTLE_TIME, SETTLE_TIME)),
            _ => {}
        }
        let is_in_charge = self.is_handler(process) || process.program.serves_files;
        let was_held = matches!(self.record(process).treatment, Treatment::Held { .. });
        let is_repeat = match &self.record(process).treatment {
            Treatment::Told(told) => told.round == self.stop.round,
            _ => false,
        };
        if !children.is_empty() && !is_repeat {
            self.actions.push(Action::AdoptPipes { reader: process.pid, is_held: false });
        }
        let has_had_it = self.stop.told_groups.contains(&process.group)
            && !process.ignored.contains(self.stop.signal.unwrap_or(signal))
            || self.stop.exempt.contains(&process.pid)
            || is_repeat && process.program.launcher == Some(LauncherKind::Lingers);
        if !has_had_it {
            self.send(process, signal);
        }
        if process.state == State::Suspended || was_held {
            self.send(process, Signal::CONT);
        }
        self.note_told(process, signal, is_in_charge);
        let (round, was_shell) = (self.stop.round, process.is_shell());
        let told = Told { round, is_in_charge, was_shell, commands: ids(commands), again };
        self.treat(process, Treatment::Told(told));
        if is_in_charge {
            self.put_in_charge(process, commands);
        }
        for command in commands {
            self.consider_command(command);
        }
    }

    /// For the account of how the job ended.
    fn note_told(&mut self, process: &Process, signal: Signal, is_in_charge: bool) {
        if self.workers.contains(&process.pid) {
            if self.stop.signal == Some(Signal::INT) && signal == Signal::TERM {
                self.stop.substituted.push(process.pid);
            }
        } else if let Record { origin: Some(_), guardian: None, is_new: false, .. } =
            self.record(process)
            && is_in_charge
            && !process.is_shell()
        {
            let inner = Inner { name: process.program.name.clone(), exit: None };
            self.stop.inner.entry(process.pid).or_insert(inner);
        }
    }

    /// At once, since it may orphan some of them before the next step.
    fn put_in_charge(&mut self, guardian: &Process, commands: &[&Process]) {
        let below = self.table.subtree(guardian).into_iter().skip(1);
        for process in below.filter(|process| !contains(commands, process)) {
            if let Some(record) = self.stop.records.get_mut(&process.id()) {
                record.guardian.get_or_insert(guardian.id());
            }
        }
    }

    pub(super) fn send(&mut self, process: &Process, signal: Signal) {
        self.actions.push(Action::Signal(Recipient::Process(process.pid), signal));
    }
}
