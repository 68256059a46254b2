//! The line in `/proc/PID/stat`.

use nix::unistd::Pid;

/// The fields, with the numbers that proc(5) gives them.
#[derive(Clone, Copy)]
pub enum Field {
    State = 3,
    Parent = 4,
    Group = 5,
    Session = 6,
    Terminal = 7,
    PageFaults = 10,
    ChildrensPageFaults = 11,
    Threads = 20,
    StartTime = 22,
    CodeStart = 26,
    ArgumentsStart = 48,
    ExitCode = 52,
}

pub struct Stat<'a> {
    pub name: &'a str,
    /// The fields from `State` on.
    fields: Vec<&'a str>,
}

impl<'a> Stat<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        // The name, which ends at the last parenthesis, may hold anything.
        let (_, after_pid) = line.split_once('(')?;
        let (name, rest) = after_pid.rsplit_once(')')?;
        Some(Self { name, fields: rest.split_ascii_whitespace().collect() })
    }

    pub fn text(&self, field: Field) -> Option<&'a str> {
        self.fields.get(field as usize - Field::State as usize).copied()
    }

    pub fn number(&self, field: Field) -> Option<i64> {
        self.text(field)?.parse().ok()
    }

    pub fn pid(&self, field: Field) -> Option<Pid> {
        Some(Pid::from_raw(self.number(field)? as i32))
    }
}
