//! Running the link alone, before there is a plan or a supervisor.

use std::os::fd::AsFd;
use std::time::Instant;

use super::SignalSource;
use super::sockets::{LinkDriver, Listener};
use crate::link::{Link, Task};
use crate::report::Report;
use crate::supervisor::{Order, Outcome};
use crate::sys::wait;

#[derive(Debug, PartialEq)]
pub enum MeetingEnd {
    /// The link has what was waited for.
    Met,
    /// A connection has come to the standby listener, so the coordinator's address leads here.
    Called,
    /// PyTorch itself is at the other end of the coordinator's port.
    FoundPyTorch,
}

impl LinkDriver {
    pub fn meet(
        &mut self,
        has_met: fn(&Link) -> bool,
        standby: Option<&Listener>,
        signals: &mut SignalSource,
    ) -> Result<MeetingEnd, Box<Report>> {
        signals.listen();
        let mut verdict = None;
        loop {
            let now = Instant::now();
            self.handle(now, true);
            while let Some(task) = self.carry_out_effects(now) {
                match task {
                    Task::Order(Order::Verdict(last)) => verdict = Some(last),
                    task => self.defer(task),
                }
            }
            if verdict.is_some() {
                // Node 0 stays until the others have heard why the job can't start.
                if let Some(verdict) = verdict.take_if(|_| self.link.may_exit(now)) {
                    return Err(Box::new(Outcome::from(verdict).into()));
                }
            } else if has_met(&self.link) {
                return Ok(MeetingEnd::Met);
            } else if self.has_found_pytorch {
                return Ok(MeetingEnd::FoundPyTorch);
            } else if standby.is_some_and(Listener::has_caller) {
                return Ok(MeetingEnd::Called);
            }
            let mut watched = vec![self.fd(), signals.endings_fd()];
            watched.extend(standby.map(AsFd::as_fd));
            let mut watched: Vec<_> = watched.into_iter().map(wait::readable).collect();
            wait::until(self.link.poll_timeout(), &mut watched);
            if let Some(signal) = signals.take_endings().pop() {
                return Err(Report::stopped_before_start(signal).into());
            }
        }
    }
}
