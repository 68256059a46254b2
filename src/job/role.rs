//! What a process is for.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Chief,
    Worker,
    Ps,
    Evaluator,
    Scheduler,
    /// The only process that was started for several hosts.
    Launcher,
}

impl Role {
    pub const NAMES: [&str; 6] = ["chief", "worker", "ps", "evaluator", "scheduler", "launcher"];

    /// Also takes the names that platforms use for the same thing.
    pub fn parse(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "chief" | "master" => Some(Self::Chief),
            "worker" => Some(Self::Worker),
            "ps" | "server" => Some(Self::Ps),
            "evaluator" => Some(Self::Evaluator),
            "scheduler" => Some(Self::Scheduler),
            "launcher" => Some(Self::Launcher),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether the process works beside the trainers, and so has no node rank.
    pub fn is_auxiliary(self) -> bool {
        matches!(self, Self::Ps | Self::Evaluator | Self::Scheduler)
    }

    pub fn trains(self) -> bool {
        matches!(self, Self::Chief | Self::Worker)
    }
}
