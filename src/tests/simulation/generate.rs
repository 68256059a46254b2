//! A scenario for each seed.

use std::time::Duration;

use fastrand::Rng;

use super::scenario::{
    Incident, Kind, OnStop, Options, Program, SEGV, Scenario, Script, SecondRun, Trap, USR1, USR2,
    ms, seconds,
};
use crate::base::process::Exit;
use crate::base::signal::Signal;
use crate::supervisor::{Leftovers, Target};

const HANG_TIMEOUT: Duration = seconds(4);
/// Later attempts succeed, since a budget that refills must not meet failures for ever.
const RANDOM_ATTEMPTS: usize = 5;

/// What a history is mostly about.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Theme {
    OneNode,
    /// Two to five nodes, and anything may befall them.
    Linked,
    /// Parameter servers and evaluators beside the trainers.
    Roles,
    /// `--assign-ranks`, where nodes are often replaced together.
    AssignedRanks,
    /// A script runs two jobs in a row, or a person ends one job and launches another.
    TwoJobs,
    /// One to three observed nodes that save, leak, and run into their time limit.
    KeptAlive,
}

/// How the ranks of one attempt show that they are alive.
#[derive(Clone, Copy)]
struct Signs {
    /// Otherwise all of them print.
    only_printer: Option<usize>,
    have_heartbeats: bool,
}

struct Generator {
    random: Rng,
    theme: Theme,
}

pub fn scenario(theme: Theme, seed: u64) -> Scenario {
    let mut generator = Generator { random: Rng::with_seed(seed), theme };
    let mut scenario = Scenario { seed, ..generator.machines() };
    let ranks = scenario.trainers * scenario.workers_per_node;
    for _ in 0..RANDOM_ATTEMPTS {
        let script = generator.script(ranks, scenario.options.hang_timeout.is_some());
        scenario.attempts.push(script);
    }
    let brief = Program::default().exiting(seconds(1), 0);
    scenario.attempts.push(Script { evaluator: brief.clone(), ..Script::of(&[brief]) });
    match theme {
        Theme::TwoJobs if generator.one_in(3) => generator.add_new_job(&mut scenario),
        Theme::TwoJobs => generator.add_second_run(&mut scenario),
        Theme::AssignedRanks if generator.one_in(2) => generator.add_double_loss(&mut scenario),
        Theme::KeptAlive => generator.add_interludes(&mut scenario),
        _ => generator.add_incidents(&mut scenario),
    }
    scenario
}

impl Generator {
    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn any_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Mostly short, and often whole seconds, so that things happen at once.
    fn time(&mut self, longest: Duration) -> Duration {
        let time = longest.mul_f64(self.random.f64().powi(2));
        if self.random.bool() { seconds(time.as_secs()) } else { time }
    }

    fn machines(&mut self) -> Scenario {
        let mut scenario = Scenario {
            trainers: match self.theme {
                Theme::OneNode => 1,
                Theme::Linked => self.random.usize(2..=5),
                Theme::Roles => self.random.usize(1..=2),
                Theme::AssignedRanks => self.random.usize(3..=4),
                Theme::TwoJobs => self.random.usize(2..=3),
                Theme::KeptAlive => self.random.usize(1..=3),
            },
            workers_per_node: self.random.usize(1..=3),
            options: self.options(),
            is_pid_1: self.random.bool(),
            is_observed: self.theme == Theme::KeptAlive,
            reuses_pids: self.random.bool(),
            hook: Program::default().exiting(self.time(seconds(6)), u8::from(self.one_in(4))),
            latency: self.any_of(&[ms(1), ms(20), ms(300)]),
            ..Scenario::default()
        };
        if self.theme == Theme::Roles {
            scenario.servers = self.random.usize(..=2);
            scenario.evaluators = usize::from(scenario.servers == 0 || self.random.bool());
        }
        scenario.has_daemon = scenario.may_restart() && self.one_in(4);
        scenario
    }

    fn options(&mut self) -> Options {
        let mut options = Options {
            target: if self.one_in(7) { Target::Group } else { Target::Programs },
            leftovers: self.any_of(&[None, None, Some(Leftovers::Stop), Some(Leftovers::Leave)]),
            max_restarts: self.random.u32(..4),
            assigns_ranks: self.theme == Theme::AssignedRanks,
            is_named: self.random.bool(),
            ..Options::default()
        };
        if self.one_in(8) {
            options.rewrites.push((Signal::TERM, Some(USR2)));
        }
        if self.one_in(3) {
            options.grace = Some(self.time(seconds(3)));
        }
        if self.one_in(4) {
            options.restart_reset = Some(self.any_of(&[seconds(3), seconds(6)]));
        }
        if self.one_in(4) {
            options.fatal_statuses.push(3);
        }
        if self.one_in(2) {
            options.hang_timeout = Some(HANG_TIMEOUT);
            options.start_timeout = self.any_of(&[0, 0, 0, 7].map(seconds));
        }
        if self.one_in(4) {
            options.hook_timeout = Some(seconds(5));
        }
        if self.theme == Theme::KeptAlive {
            self.keep_alive(&mut options);
        }
        options
    }

    fn keep_alive(&mut self, options: &mut Options) {
        options.hang_timeout = Some(HANG_TIMEOUT);
        options.learns_limit = !self.one_in(4);
        options.knows_checkpoints = self.random.bool();
        options.restarts_at_memory = self.one_in(3);
        if !self.one_in(4) {
            options.keeps_alive = true;
            options.max_restarts = 2;
            options.restart_reset = None;
        }
        if self.one_in(3) {
            options.time_limit = Some(ms(500) + self.time(seconds(25)));
        }
    }

    fn script(&mut self, ranks: usize, may_hang: bool) -> Script {
        // Only a long attempt outlasts the timeouts of the link.
        let longest = match self.theme {
            Theme::OneNode => 12,
            Theme::TwoJobs => 6,
            _ => self.any_of(&[12, 12, 12, 12, 12, 12, 12, 120]),
        };
        let length = ms(1) + self.time(seconds(longest));
        let signs = Signs {
            only_printer: self.any_of(&[None, None, Some(0), Some(0), Some(ranks - 1)]),
            have_heartbeats: self.one_in(4),
        };
        let mut script = Script {
            ranks: (0..ranks).map(|rank| Some(self.trainer(rank, signs))).collect(),
            server: self.program(),
            evaluator: self.program().exiting(length + self.time(seconds(8)), 0),
            ..Script::default()
        };
        let culprit = self.random.usize(..ranks);
        match self.random.u8(..30) {
            0 => script.ranks[culprit] = None,
            1..8 if may_hang => {
                script.hangs_after = Some(length.as_secs() as u32);
                script.warns_while_stalled = signs.have_heartbeats && self.random.bool();
            }
            8..11 if self.theme == Theme::Roles => {
                let helper =
                    if self.random.bool() { &mut script.server } else { &mut script.evaluator };
                helper.end = Some((length, Exit::Code(2)));
                let delay = self.any_of(&[0, 3].map(seconds));
                self.add_successes(&mut script, length + delay);
            }
            8..21 => {
                self.add_failure(&mut script, culprit, length);
                if self.one_in(3) {
                    let second = self.random.usize(..ranks);
                    let delay = self.time(seconds(2));
                    self.add_failure(&mut script, second, length + delay);
                }
            }
            _ => self.add_successes(&mut script, length),
        }
        for program in script.ranks.iter_mut().flatten() {
            *program = self.wrapped(std::mem::take(program));
        }
        script
    }

    fn add_successes(&mut self, script: &mut Script, after: Duration) {
        for program in script.ranks.iter_mut().flatten() {
            program.end = Some((after + self.time(ms(1500)), Exit::Code(0)));
        }
    }

    fn add_failure(&mut self, script: &mut Script, rank: usize, after: Duration) {
        let Some(program) = &mut script.ranks[rank] else { return };
        let exit = self.any_of(&[Exit::Code(2), Exit::Code(3), Exit::Killed(SEGV)]);
        program.end = Some((after, exit));
        if matches!(exit, Exit::Code(_)) && self.one_in(4) {
            program.lingers = ms(10) + self.time(ms(400));
        }
    }

    fn trainer(&mut self, rank: usize, signs: Signs) -> Program {
        Program {
            prints: signs.only_printer.is_none_or(|printer| printer == rank),
            has_heartbeat: signs.have_heartbeats,
            ..self.program()
        }
    }

    fn program(&mut self) -> Program {
        // A lone node has few workers, so the rare kinds must come more often there.
        let kinds = if self.theme == Theme::OneNode && self.one_in(12) { 3 } else { 120 };
        let mut program = Program::that(match self.random.u8(..kinds) {
            0 => OnStop::IsStuck,
            1..3 => OnStop::Ignores,
            3 => OnStop::Saves(seconds(35)),
            4..12 => OnStop::Saves(seconds(self.any_of(&[4, 7]))),
            12..50 => OnStop::Saves(self.time(seconds(1))),
            50..60 => OnStop::Raises(ms(1) + self.time(seconds(2))),
            _ => OnStop::Dies,
        });
        if self.one_in(3) {
            program.notices_loss = Some(self.time(ms(30)));
        }
        if self.one_in(3) {
            program.children.push(Program::of_kind(Kind::Loader));
        }
        program
    }

    fn wrapped(&mut self, mut program: Program) -> Program {
        if self.one_in(8) {
            program = program.piped_to_tee();
        }
        while self.one_in(5) {
            program = program.behind(self.any_of(&[Trap::None, Trap::Term, Trap::Exit]));
        }
        program
    }

    fn add_incidents(&mut self, scenario: &mut Scenario) {
        for _ in 0..self.random.u8(..4) {
            let incident = if scenario.is_linked() && self.one_in(2) {
                self.incident_of_the_link()
            } else {
                self.incident_of_one_node(scenario)
            };
            let machine = self.random.usize(..scenario.machines());
            scenario.incidents.push((ms(1) + self.time(seconds(15)), machine, incident));
        }
        if scenario.options.hang_timeout.is_some() && self.one_in(5) {
            let machine = self.random.usize(..scenario.machines());
            scenario.incidents.push((seconds(3), machine, Incident::SlowReader(seconds(6))));
        }
        if scenario.options.hang_timeout.is_some() && self.one_in(5) {
            let machine = self.random.usize(..scenario.machines());
            scenario.incidents.push((ms(1500), machine, Incident::Freeze));
        }
        if scenario.is_linked() && self.one_in(6) {
            let machine = self.random.usize(..scenario.machines());
            scenario.incidents.push((self.time(seconds(60)), machine, Incident::Boot));
        }
    }

    fn incident_of_one_node(&mut self, scenario: &Scenario) -> Incident {
        let is_watched = scenario.options.hang_timeout.is_some();
        match self.random.u8(..20) {
            0..2 if is_watched => Incident::Freeze,
            2 => Incident::Signal(USR1),
            3 => Incident::Signal(Signal::HUP),
            4..6 => Incident::Signal(Signal::INT),
            6..8 => Incident::Terminal(self.any_of(&[Signal::INT, Signal::QUIT, Signal::HUP])),
            8 => Incident::Fork(self.time(seconds(8))),
            9..13 => Incident::SlowReader(seconds(1) + self.time(seconds(15))),
            // Any other trainit suspends itself too, which `Starve` plays.
            13 if scenario.is_pid_1 => Incident::Suspend(seconds(1) + self.time(seconds(15))),
            14..16 => Incident::Lull(seconds(2)),
            _ => Incident::Signal(Signal::TERM),
        }
    }

    fn incident_of_the_link(&mut self) -> Incident {
        let delay = self.time(seconds(40));
        match self.random.u8(..12) {
            0..2 => Incident::Preempt(delay),
            2..6 => Incident::Kill {
                closes_sockets: self.random.bool(),
                replaced_after: if self.one_in(3) { None } else { Some(delay) },
            },
            6..8 => Incident::Partition { lasts: self.time(seconds(60)), replaced_after: None },
            8 => Incident::Partition { lasts: seconds(100), replaced_after: None },
            9 => {
                let lasts = delay + self.time(seconds(40));
                Incident::Partition { lasts, replaced_after: Some(delay) }
            }
            10 => Incident::Starve(self.time(seconds(8))),
            _ => Incident::ResetConnections,
        }
    }

    fn add_interludes(&mut self, scenario: &mut Scenario) {
        for _ in 0..self.random.u8(1..6) {
            let lasts = ms(100) + self.time(seconds(15));
            let incident = match self.random.u8(..16) {
                0..7 => Incident::Save(lasts),
                7..10 => Incident::Work(lasts),
                10..13 => Incident::Leak,
                13 => Incident::Lull(seconds(2)),
                14 => Incident::Freeze,
                _ => Incident::Signal(Signal::TERM),
            };
            let machine = self.random.usize(..scenario.machines());
            scenario.incidents.push((ms(100) + self.time(seconds(15)), machine, incident));
        }
    }

    /// Node 0 and one more are replaced before the others have dialled again.
    fn add_double_loss(&mut self, scenario: &mut Scenario) {
        let time = seconds(2) + self.time(seconds(4));
        let replaced_after = Some(self.time(seconds(8)));
        let kill = Incident::Kill { closes_sockets: true, replaced_after };
        let other = self.random.usize(1..scenario.trainers);
        scenario.incidents = vec![(time, 0, kill), (time, other, kill)];
    }

    fn add_second_run(&mut self, scenario: &mut Scenario) {
        scenario.second_run = Some(self.any_of(&[SecondRun::SameCommand, SecondRun::OtherCommand]));
        // Nothing could tell the next run of an unfit node from its replacement.
        scenario.options.hook_timeout = None;
        for script in &mut scenario.attempts {
            for program in script.ranks.iter_mut().flatten() {
                if program.main().on_stop == OnStop::IsStuck {
                    *program = Program { on_stop: OnStop::Dies, ..program.main().clone() };
                }
            }
        }
        if self.one_in(2) {
            // One node is slow to hear of the end, so node 0 is still there for the others' next run.
            let end = seconds(3);
            let early = Program::default().exiting(seconds(1), 0);
            scenario.attempts[0] =
                Script::of(&[Program::default().printing().exiting(end, 0), early]);
            let machine = self.random.usize(1..scenario.trainers);
            scenario.incidents.push((end, machine, Incident::Starve(self.time(seconds(4)))));
        }
        for _ in 0..self.random.u8(..4) {
            let lasts = self.time(seconds(2));
            let partition = Incident::Partition { lasts, replaced_after: None };
            let incident =
                self.any_of(&[partition, Incident::Starve(lasts), Incident::ResetConnections]);
            let machine = self.random.usize(..scenario.trainers);
            scenario.incidents.push((ms(1) + self.time(seconds(6)), machine, incident));
        }
    }

    /// The old job's node 0 is killed, and its other nodes are forgotten.
    fn add_new_job(&mut self, scenario: &mut Scenario) {
        let time = seconds(2) + self.time(seconds(4));
        let kill = Incident::Kill { closes_sockets: true, replaced_after: None };
        scenario.incidents.push((time, 0, kill));
        for machine in 0..scenario.trainers {
            scenario.incidents.push((
                time + ms(1) + self.time(seconds(8)),
                machine,
                Incident::NewJob,
            ));
        }
    }
}
