//! The connection to node 0: dialling, greeting, and losing it.

use std::time::{Duration, Instant};

use super::{FIRST_NOTICE, Line, Member, REDIAL_PAUSE};
use crate::base::error::Error;
use crate::link::messages::{
    Hello, JobPhase, Memory, NodeStage, Refusal, ToHub, ToMember, VERSION,
};
use crate::link::trust::Side;
use crate::link::wire::{self, Decoder};
use crate::link::{Effect, LOST_AFTER, SCOUT, TOKEN_VARIABLE};
use crate::supervisor::Level;
use crate::supervisor::verdict::CauseKind;

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

impl Member {
    pub(super) fn line_timeout(&self) -> Option<Instant> {
        match self.line {
            Line::Down { redial } => Some(redial),
            _ if self.is_local => None,
            Line::Greeting { since, .. } => Some(since + GREETING_TIMEOUT),
            Line::Up { last_heard } => Some(last_heard + LOST_AFTER),
            Line::Closed => None,
        }
    }

    pub(super) fn read_messages(&mut self, now: Instant) {
        while matches!(self.line, Line::Greeting { .. } | Line::Up { .. }) {
            let limit = if self.is_joined() { wire::MESSAGE_BYTES } else { wire::STRANGER_BYTES };
            match self.decoder.next(limit) {
                Ok(Some(message)) => self.on_message(now, message),
                Ok(None) => return,
                Err(wire::Garbage) => self.hang_up(now, "what answers there is no trainit"),
            }
        }
    }

    fn on_message(&mut self, now: Instant, message: ToMember) {
        let address = &self.config.address;
        let is_proved = |line: &Line, proof: &str| {
            matches!(line, Line::Greeting { nonces: Some((hubs, own)), .. }
                if self.config.key.accepts(proof, Side::Hub, hubs, own))
        };
        match (&mut self.line, message) {
            (
                Line::Greeting { nonces: None, .. },
                ToMember::Challenge { version: VERSION, nonce },
            ) => {
                self.greet(now, nonce);
            }
            (Line::Greeting { .. }, ToMember::Challenge { version, .. }) => {
                let problem = format!(
                    "the trainit at {address} speaks version {version} of the link, and this one {VERSION}"
                );
                self.on_stranger(now, Error::new(problem, "run the same trainit on every node"));
            }
            (line, ToMember::Welcome { proof, index }) if is_proved(line, &proof) => {
                self.node.index.get_or_insert(index);
                (self.line, self.sent, self.excuse) = (Line::Up { last_heard: now }, None, None);
                (self.redial_pause, self.has_doubted) = (REDIAL_PAUSE.0, false);
                if self.job.is_some() {
                    self.log(Level::Info, "the link to node 0 is back".to_owned());
                }
                self.send_state(now);
            }
            (line, ToMember::Refusal(Refusal::Conflict { proof, error }))
                if is_proved(line, &proof) =>
            {
                self.fail(error);
            }
            (Line::Greeting { .. }, ToMember::Refusal(Refusal::Yourself))
                if self.connection == SCOUT =>
            {
                self.close()
            }
            (Line::Greeting { .. }, ToMember::Refusal(Refusal::OtherJob)) => {
                let problem = format!("the trainit at {address} belongs to another job");
                let cure = "give each job a --link-port of its own, or all nodes one --link-name";
                self.on_stranger(now, Error::new(problem, cure));
            }
            (
                Line::Greeting { .. },
                ToMember::Refusal(Refusal::WrongToken) | ToMember::Welcome { .. },
            ) => {
                let problem = format!("the trainit at {address} has another {TOKEN_VARIABLE}");
                self.on_stranger(now, Error::new(problem, "give every node the same, or none"));
            }
            (Line::Up { last_heard }, message) => {
                *last_heard = now;
                match message {
                    ToMember::State(job) => {
                        self.job = Some(job);
                        self.follow(now);
                    }
                    ToMember::Roster(roster) => self.roster = Some(roster),
                    ToMember::Ping(serial) => self.send(&ToHub::Pong(serial)),
                    _ => self.hang_up(now, "node 0 spoke out of turn"),
                }
            }
            _ => self.hang_up(now, "what answers there spoke out of turn"),
        }
    }

    fn greet(&mut self, now: Instant, hub_nonce: String) {
        let (config, nonce) = (&self.config, self.nonces.next());
        let ran_for = self.attempt.map_or(Duration::ZERO, |(_, since)| now - since);
        let memory = self.job.as_ref().map(|job| Memory {
            attempt: job.attempt,
            spent: job.spent,
            phase: job.phase,
            ran_for,
        });
        self.send(&ToHub::Hello(Hello {
            job: config.job.clone(),
            proof: config.key.prove(Side::Member, &hub_nonce, &nonce),
            nonce: nonce.clone(),
            incarnation: config.incarnation(),
            node: self.node.clone(),
            shape: config.shape,
            memory,
        }));
        self.line = Line::Greeting { since: now, nonces: Some((hub_nonce, nonce)) };
    }

    /// What hasn't proved the token can't end a job that has begun.
    fn on_stranger(&mut self, now: Instant, error: Error) {
        if self.connection == SCOUT {
            self.close();
        } else if self.job.is_some() {
            self.hang_up(now, &error.to_string());
        } else {
            self.fail(self.excuse.clone().unwrap_or(error));
        }
    }

    pub(super) fn hang_up(&mut self, now: Instant, fault: &str) {
        self.effects.push_back(Effect::Close(self.connection));
        self.go_down(now, fault.to_owned());
    }

    pub(super) fn go_down(&mut self, now: Instant, fault: String) {
        let is_expected = self.job.as_ref().is_none_or(|job| {
            matches!(job.phase, JobPhase::Stopping(CauseKind::Signal(_)) | JobPhase::Gathering)
        });
        if self.is_joined() {
            if !is_expected {
                let line = format!(
                    "lost the link to node 0 ({fault}); this ends no worker, and trainit keeps trying"
                );
                self.log(Level::Warn, line);
            }
            if self.stage() != &NodeStage::Ready {
                self.idle = self.idle.map(|_| (now, FIRST_NOTICE));
            }
        }
        (self.line, self.fault) = (Line::Down { redial: now + self.redial_pause }, fault);
        self.redial_pause = REDIAL_PAUSE.1.min(self.redial_pause * 3 / 2);
        self.decoder = Decoder::default();
    }

    pub(super) fn close(&mut self) {
        self.line = Line::Closed;
        self.effects.push_back(Effect::Close(self.connection));
    }
}
