//! Shells and wrappers: which of their commands get the signal, and when they get it themselves.

use std::time::Duration;

use super::{Walk, contains, ids};
use crate::base::signal::Signal;
use crate::process_tree::stop::Action;
use crate::process_tree::stop::Treatment;
use crate::process_tree::table::{Kind, Process, ProcessId, State};
use crate::process_tree::{jobs, programs};

const SHORT_SLEEP: Duration = Duration::from_secs(2);
const SHORT_SLEEP_UNDER_SET_E: Duration = Duration::from_secs(60);

impl<'a> Walk<'a> {
    pub(super) fn is_passed_over(&self, process: &Process) -> bool {
        let signal = self.signal_for(process);
        let has_children = || !self.table.children(process).is_empty();
        let is_condas = || {
            self.table.parent(process).is_some_and(|parent| {
                parent.program.kind == Kind::Wrapper
                    && programs::has_own_script(&parent.program.name)
            })
        };
        match process.program.kind {
            Kind::Wrapper => has_children(),
            Kind::Shell if process.handles(signal) || signal == Signal::KILL => false,
            Kind::Shell => {
                !signal.asks_to_stop()
                    || process.ignored.contains(signal)
                    || is_condas() && has_children()
            }
            _ => false,
        }
    }

    /// It lives on, so only what is below it gets the signal.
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
        // A shell that only runs for conda has no clean-up to start.
        let has_clean_up = process.is_shell()
            && process.parent.is_none_or(|_| {
                process.ignored.contains(Signal::TERM) || !self.signal_for(process).asks_to_stop()
            });
        for child in children {
            if has_clean_up && self.record(child).is_new {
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

    pub(super) fn reach_shell(&mut self, shell: &'a Process) {
        let mut commands = jobs::foreground(self.table, shell);
        commands.retain(|it| !self.record(it).is_new || it.program.kind == Kind::Idler);
        let has_trap = shell.handles(self.signal_for(shell));
        let has_exit_trap = !has_trap && shell.catches_everything();
        // Its trap for the signal may stand in another file, so an EXIT trap counts too.
        if has_trap || has_exit_trap {
            if self.is_copying(&commands) || is_short_sleep(shell, &commands) {
                commands.clear();
            }
            let mut copiers = commands.clone();
            copiers.retain(|it| it.program.kind == Kind::Copier);
            self.spare(&copiers);
        }
        let minds_its_jobs = has_trap
            || has_exit_trap
                && shell.program.script.is_none_or(|it| it.kills || it.trap_may_wait || it.sources);
        if !minds_its_jobs {
            let mut jobs = self.table.children(shell);
            jobs.retain(|job| !contains(&commands, job) && self.may_save(shell, job));
            jobs.retain(|job| !(has_exit_trap && self.is_copying(&[job])));
            commands.extend(jobs);
        }
        let must_hold = if has_trap {
            // Its trap would run as soon as the wrapper in front of the trainer has died, or, under
            // `set -m`, as soon as the next shell is held.
            let may_end_early =
                |it: &Process| !self.is_handler(it) || shell.controls_jobs() && it.is_shell();
            commands.iter().any(|it| may_end_early(it) && self.has_handler_below(it))
        } else {
            // The end of a session's leader hangs up its terminal.
            !commands.is_empty() && (has_exit_trap || shell.leads_session && shell.has_terminal)
        };
        if must_hold {
            self.actions.push(Action::AdoptPipes { reader: shell.pid, is_held: true });
            self.send(shell, Signal::STOP);
            self.hold(shell, commands, Vec::new());
        } else {
            self.tell(shell, &commands);
        }
    }

    /// Whether a background job handles the signal on purpose.
    fn may_save(&self, shell: &Process, job: &Process) -> bool {
        self.table.subtree(job).into_iter().any(|it| {
            // Under `set -m` a job doesn't ignore SIGINT, and then any Python has a handler for that.
            let signal = if shell.controls_jobs() { Signal::TERM } else { self.signal_for(it) };
            // An EXIT trap isn't enough, since a subshell only seems to share its script's.
            self.is_handler(it) && it.handles(signal)
        })
    }

    /// Under tini a trap waits for a copy in the foreground, so it must here too.
    fn is_copying(&self, commands: &[&'a Process]) -> bool {
        let all = commands.iter().flat_map(|command| self.table.subtree(command));
        let (copiers, others): (Vec<_>, Vec<_>) =
            all.partition(|it| it.program.kind == Kind::Copier);
        let is_trainer = |it: &&Process| !it.is_shell() && self.is_handler(it);
        let is_copiers_own =
            |it: &&Process| self.table.parent(it).is_some_and(|up| contains(&copiers, up));
        !copiers.is_empty() && !others.iter().any(|it| is_trainer(it) && !is_copiers_own(it))
    }

    /// A copier may set a handler of its own, though its script ignores the signal.
    fn spare_all_copies(&mut self, shell: &Process, foreground: &[&'a Process]) {
        let children = self.table.children(shell).into_iter();
        let jobs = children.filter(|it| !contains(foreground, it)).map(|job| vec![job]);
        for commands in jobs.chain([foreground.to_vec()]) {
            if self.is_copying(&commands) {
                self.spare(&commands);
            }
        }
    }

    fn spare(&mut self, commands: &[&Process]) {
        for command in commands {
            if !self.is_reached(command) {
                self.treat(command, Treatment::Spared);
            }
        }
    }

    fn hold(&mut self, shell: &Process, commands: Vec<&'a Process>, mut awaited: Vec<ProcessId>) {
        self.is_holding = true;
        // One that gave the shell a terminal has to go on reading that.
        let has_own_terminal = shell.leads_session && shell.has_terminal;
        let parent = self.table.parent(shell).filter(|_| !has_own_terminal);
        let wrapper = parent.filter(|parent| parent.program.kind == Kind::Wrapper);
        self.stop.held_wrappers.extend(wrapper.map(|wrapper| wrapper.pid));
        for command in &commands {
            let below = self.table.subtree(command).into_iter();
            let found = below.filter(|it| it.pid == command.pid || self.is_handler(it));
            awaited.extend(found.map(Process::id));
        }
        awaited.sort_unstable();
        awaited.dedup();
        self.treat(shell, Treatment::Held { commands: ids(&commands), awaited });
        for command in commands {
            self.consider_command(command);
        }
    }

    pub(super) fn keep_holding(
        &mut self,
        shell: &'a Process,
        known: Vec<ProcessId>,
        mut awaited: Vec<ProcessId>,
    ) {
        // It may have started one more before SIGSTOP arrived.
        let is_command = |child: &&Process| {
            known.contains(&child.id())
                || self.record(child).is_new && !jobs::is_surely_background(shell, child)
        };
        let commands: Vec<_> = self.table.children(shell).into_iter().filter(is_command).collect();
        awaited.retain(|id| self.table.find(*id).is_some());
        // `script` resumes its shell, which then goes on from one command to the next.
        let has_escaped = shell.state != State::Suspended
            && commands.iter().any(|it| !known.contains(&it.id()))
            && awaited.is_empty();
        if commands.is_empty() && awaited.is_empty() || has_escaped {
            self.tell(shell, &commands);
        } else {
            self.hold(shell, commands, awaited);
        }
    }
}

/// Cutting it short would gain little, or would end a script that still has work to do.
fn is_short_sleep(shell: &Process, commands: &[&Process]) -> bool {
    let minds_failure = shell.program.script.is_none_or(|script| script.minds_failure);
    let limit = if minds_failure { SHORT_SLEEP_UNDER_SET_E } else { SHORT_SLEEP };
    matches!(commands, [only] if only.program.sleeps_for.is_some_and(|time| time <= limit))
}
