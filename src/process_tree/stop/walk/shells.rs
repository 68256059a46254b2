//! Shells and wrappers: which of their commands get the signal, and when they get it themselves.

use std::time::Duration;

use super::{Walk, contains, ids};
use crate::base::signal::Signal;
use crate::process_tree::stop::Action;
use crate::process_tree::stop::record::Treatment;
use crate::process_tree::table::{Kind, Process, ProcessId, State};
use crate::process_tree::{jobs, programs};

const SHORT_SLEEP: Duration = Duration::from_secs(2);
const SHORT_SLEEP_UNDER_SET_E: Duration = Duration::from_secs(60);

/// What a shell runs when the stop's signal comes.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Trap {
    None,
    OnSignal,
    /// Bash's EXIT trap. It may hide a trap for the signal that stands in another file.
    OnExit,
    /// Either of those, in a script that gets SIGTERM for a signal such as SIGUSR1. The trap would
    /// pass on the wrong signal, so the shell's jobs get the right one first.
    OnSubstitute,
}

impl<'a> Walk<'a> {
    /// Whether the process gets no signal, because it is a wrapper or a shell with no use for one.
    pub(super) fn is_passed_over(&self, process: &Process) -> bool {
        let signal = self.signal_for(process);
        match process.program.kind {
            Kind::Wrapper => !self.table.children(process).is_empty(),
            Kind::Shell if process.handles(signal) || signal == Signal::KILL => false,
            Kind::Shell => {
                !signal.asks_to_stop()
                    || process.ignored.contains(signal)
                    || self.runs_command_for_conda(process)
            }
            _ => false,
        }
    }

    fn runs_command_for_conda(&self, shell: &Process) -> bool {
        let Some(parent) = self.table.parent(shell) else { return false };
        parent.program.kind == Kind::Wrapper
            && programs::has_own_script(&parent.program.name)
            && !self.table.children(shell).is_empty()
    }

    /// The process lives on, so only what is below it gets the signal.
    pub(super) fn pass_over(&mut self, process: &'a Process) {
        let children = self.table.children(process);
        let foreground = if process.is_shell() {
            jobs::foreground(self.table, process)
        } else {
            // Any earlier child is a job of the script that became this wrapper.
            children.last().copied().into_iter().collect()
        };
        if process.is_shell() && process.ignored.contains(self.signal_for(process)) {
            self.spare_all_copies(process, &foreground);
        }
        let may_clean_up = self.may_start_clean_up(process);
        for child in children {
            if may_clean_up && self.record(child).is_new {
                self.wait_for(child);
            } else if contains(&foreground, child) {
                self.consider_command(child);
            } else {
                self.consider_job(child);
            }
        }
        if process.state == State::Suspended && !self.stop.held_wrappers.contains(&process.pid) {
            self.send(process, Signal::CONT);
        }
    }

    /// For a process that is passed over. A wrapper has no clean-up, nor has conda's own script.
    fn may_start_clean_up(&self, process: &Process) -> bool {
        process.is_shell()
            && (process.parent.is_none()
                || process.ignored.contains(Signal::TERM)
                || !self.signal_for(process).asks_to_stop())
    }

    /// Signals or holds a shell that the stop has come to for the first time.
    pub(super) fn reach_shell(&mut self, shell: &'a Process) {
        let trap = self.trap_of(shell);
        let mut commands = self.foreground_to_stop(shell, trap);
        if !looks_after_its_jobs(shell, trap) {
            let mut jobs = self.table.children(shell);
            jobs.retain(|job| !contains(&commands, job) && self.may_save(shell, job));
            if trap != Trap::None {
                jobs.retain(|job| !self.is_copying(&[job]));
            }
            commands.extend(jobs);
        }
        if self.must_hold(shell, trap, &commands) {
            self.actions.push(Action::AdoptPipes { reader: shell.pid, is_held: true });
            self.send(shell, Signal::STOP);
            self.hold(shell, commands, Vec::new());
        } else {
            self.signal_with_commands(shell, &commands);
        }
    }

    fn trap_of(&self, shell: &Process) -> Trap {
        if self.ends_with_term(shell) && self.is_handler(shell) {
            Trap::OnSubstitute
        } else if shell.handles(self.signal_for(shell)) {
            Trap::OnSignal
        } else if shell.catches_everything() {
            Trap::OnExit
        } else {
            Trap::None
        }
    }

    /// The foreground commands that the stop goes on to. Under a trap, copies are left to finish.
    fn foreground_to_stop(&mut self, shell: &Process, trap: Trap) -> Vec<&'a Process> {
        let mut commands = jobs::foreground(self.table, shell);
        commands
            .retain(|command| !self.record(command).is_new || command.program.kind == Kind::Idler);
        if trap == Trap::None {
            return commands;
        }
        if self.is_copying(&commands) || is_short_sleep(shell, &commands) {
            return Vec::new();
        }
        for command in &commands {
            if command.program.kind == Kind::Copier {
                self.spare(command);
            }
        }
        commands
    }

    /// Whether the shell may get its signal only after its commands have ended.
    fn must_hold(&self, shell: &Process, trap: Trap, commands: &[&Process]) -> bool {
        match trap {
            // The trap would run as soon as the wrapper in front of the trainer has died, or, under
            // `set -m`, as soon as the next shell is held.
            Trap::OnSignal => commands.iter().any(|command| {
                let may_end_early =
                    !self.is_handler(command) || (shell.controls_jobs() && command.is_shell());
                may_end_early && self.subtree_has_handler(command)
            }),
            Trap::OnExit | Trap::OnSubstitute => !commands.is_empty(),
            // The end of a session's leader hangs up its terminal.
            Trap::None => !commands.is_empty() && shell.owns_terminal(),
        }
    }

    /// Whether a background job handles the signal on purpose.
    fn may_save(&self, shell: &Process, job: &Process) -> bool {
        self.table.subtree(job).into_iter().any(|process| {
            // Under `set -m` a job doesn't ignore SIGINT, and then any Python has a handler for that.
            let signal =
                if shell.controls_jobs() { Signal::TERM } else { self.signal_for(process) };
            // An EXIT trap isn't enough, since a subshell only seems to share its script's.
            self.is_handler(process) && process.handles(signal)
        })
    }

    /// Whether a copying tool is at work in these commands, and no trainer. Under tini a trap waits
    /// for a copy in the foreground, so it must here too.
    fn is_copying(&self, commands: &[&'a Process]) -> bool {
        let processes = commands.iter().flat_map(|command| self.table.subtree(command));
        let (copiers, others): (Vec<_>, Vec<_>) =
            processes.partition(|process| process.program.kind == Kind::Copier);
        let may_be_trainer = |process: &&Process| {
            let is_part_of_copier =
                self.table.parent(process).is_some_and(|parent| contains(&copiers, parent));
            !process.is_shell() && self.is_handler(process) && !is_part_of_copier
        };
        !copiers.is_empty() && !others.iter().any(may_be_trainer)
    }

    /// For a script that ignores the signal. Its copiers may have set handlers of their own.
    fn spare_all_copies(&mut self, shell: &Process, foreground: &[&'a Process]) {
        for job in self.table.children(shell) {
            if !contains(foreground, job) && self.is_copying(&[job]) {
                self.spare(job);
            }
        }
        if self.is_copying(foreground) {
            for command in foreground {
                self.spare(command);
            }
        }
    }

    fn spare(&mut self, command: &Process) {
        if !self.record(command).is_reached() {
            self.set_treatment(command, Treatment::Spared);
        }
    }

    /// Records that `shell` waits for `commands` and the handlers below them, and goes on to those.
    fn hold(&mut self, shell: &Process, commands: Vec<&'a Process>, mut awaited: Vec<ProcessId>) {
        self.is_holding_a_shell = true;
        // A wrapper that gave the shell a terminal has to go on reading that.
        if let Some(parent) = self.table.parent(shell)
            && parent.program.kind == Kind::Wrapper
            && !shell.owns_terminal()
        {
            self.stop.held_wrappers.push(parent.pid);
        }
        for command in &commands {
            for process in self.table.subtree(command) {
                let is_awaited = process.pid == command.pid || self.is_handler(process);
                if is_awaited && !awaited.contains(&process.id()) {
                    awaited.push(process.id());
                }
            }
        }
        self.set_treatment(shell, Treatment::Held { commands: ids(&commands), awaited });
        for command in commands {
            self.consider_command(command);
        }
    }

    /// Comes back to a held shell, which gets its signal once it has nothing left to wait for.
    pub(super) fn keep_holding(
        &mut self,
        shell: &'a Process,
        known_commands: Vec<ProcessId>,
        mut awaited: Vec<ProcessId>,
    ) {
        let is_known = |command: &Process| known_commands.contains(&command.id());
        let mut commands = self.table.children(shell);
        // The shell may have started one more command before SIGSTOP arrived.
        commands.retain(|child| {
            is_known(child)
                || (self.record(child).is_new && !jobs::is_surely_background(shell, child))
        });
        awaited.retain(|id| self.table.find(*id).is_some());
        // `script` resumes its shell, which then goes on from one command to the next.
        let has_escaped =
            shell.state != State::Suspended && commands.iter().any(|command| !is_known(command));
        if awaited.is_empty() && (commands.is_empty() || has_escaped) {
            self.signal_with_commands(shell, &commands);
        } else {
            self.hold(shell, commands, awaited);
        }
    }
}

/// Whether the shell's background jobs are left to its trap.
fn looks_after_its_jobs(shell: &Process, trap: Trap) -> bool {
    match (trap, shell.program.script) {
        (Trap::None | Trap::OnSubstitute, _) => false,
        (Trap::OnSignal, _) | (Trap::OnExit, None) => true,
        (Trap::OnExit, Some(script)) => script.kills || script.trap_may_wait || script.sources,
    }
}

/// Cutting such a `sleep` short would gain little, or would end a script that still has work to do.
fn is_short_sleep(shell: &Process, commands: &[&Process]) -> bool {
    let [command] = commands else { return false };
    let stops_at_failure = shell.program.script.is_none_or(|script| script.stops_at_failure);
    let limit = if stops_at_failure { SHORT_SLEEP_UNDER_SET_E } else { SHORT_SLEEP };
    command.program.sleeps_for.is_some_and(|time| time <= limit)
}
