//! A connection to node 0: dialling, greeting, losing it and dialling again.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::config::{Config, GREETING_TIMEOUT, LOST_AFTER, TOKEN_VARIABLE};
use super::events::{Connection, Effect, Event, Fault};
use super::messages::{Hello, Memory, RecoveryOptions, Refusal, ToHub, ToMember, VERSION};
use super::trust::{Nonces, Side};
use super::wire::{self, Decoder};
use crate::base::error::Error;
use crate::base::node::Node;
use crate::job::Placement;
use crate::supervisor::Level;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Client {
    config: Rc<Config>,
    connection: Connection,
    state: State,
    decoder: Decoder,
    nonces: Nonces,
    redial_pause: Duration,
    /// What the hub has given this node, for the next greeting.
    placement: Option<Placement>,
    warned_of_being_spare: bool,
    effects: VecDeque<Effect>,
}

enum State {
    Down {
        redial: Instant,
    },
    AwaitingChallenge {
        since: Instant,
    },
    /// The hub may keep a node in its queue for long, and pings it meanwhile.
    AwaitingWelcome {
        nonces: NoncePair,
        deadline: Instant,
    },
    Up {
        last_heard: Instant,
    },
    /// There is no more to say.
    Closed,
}

struct NoncePair {
    hubs: String,
    own: String,
}

/// What has come of the connection.
#[derive(Debug)]
pub enum News {
    /// The hub wants a `Hello`, for which the owner calls `greet`.
    Challenged(String),
    Queued,
    Welcomed {
        index: usize,
        options: RecoveryOptions,
    },
    Message(ToMember),
    /// The client will dial again.
    Down(Fault),
    /// What answers is not this job's node 0, or has not proved to be. The client dials again.
    Foreign(Error),
    /// The hub has proved itself, and won't have this node.
    Conflict(Error),
    /// The hub has proved itself, and runs a later job.
    NewRun,
    DialledItself,
}

impl Client {
    pub fn new(now: Instant, config: Rc<Config>, connection: Connection) -> Self {
        Self {
            connection,
            state: State::Down { redial: now },
            decoder: Decoder::default(),
            nonces: Nonces::new(&config.seed, connection as u8),
            redial_pause: SHORTEST_PAUSE,
            placement: None,
            warned_of_being_spare: false,
            effects: VecDeque::new(),
            config,
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Down { redial } => Some(redial),
            State::AwaitingChallenge { since } => Some(since + GREETING_TIMEOUT),
            State::AwaitingWelcome { deadline, .. } => Some(deadline),
            State::Up { last_heard } => Some(last_heard + LOST_AFTER),
            State::Closed => None,
        }
    }

    /// Call `poll_news` afterwards, until there is no more.
    pub fn handle(&mut self, now: Instant, event: Event) -> Option<News> {
        match event {
            Event::Timeout if self.poll_timeout().is_some_and(|time| now >= time) => {
                if self.is_open() {
                    return Some(self.hang_up(now, Fault::NoAnswer));
                }
                self.state = State::AwaitingChallenge { since: now };
                self.effects.push_back(Effect::Dial(self.connection));
            }
            Event::Received(_, bytes) if self.is_open() => self.decoder.push(bytes),
            Event::Closed(_, fault) if self.is_open() => {
                self.go_down(now);
                return Some(News::Down(fault));
            }
            _ => {}
        }
        None
    }

    pub fn poll_news(&mut self, now: Instant) -> Option<News> {
        let is_up = matches!(self.state, State::Up { .. });
        let limit = if is_up { wire::MESSAGE_BYTES } else { wire::GREETING_BYTES };
        match self.decoder.next(limit) {
            Ok(message) => Some(self.on_message(now, message?)),
            Err(wire::Garbage) => {
                Some(self.hang_up(now, "what answers there is no trainit".into()))
            }
        }
    }

    pub fn greet(&mut self, now: Instant, hub_nonce: String, node: Node, memory: Option<Memory>) {
        let nonces = NoncePair { hubs: hub_nonce, own: self.nonces.next() };
        let config = &self.config;
        let hello = Hello {
            job: config.job.clone(),
            proof: config.key.prove(Side::Member, &nonces.hubs, &nonces.own),
            nonce: nonces.own.clone(),
            incarnation: config.incarnation(),
            node,
            shape: config.shape,
            command_hash: config.command_hash,
            options: config.options.clone(),
            memory,
            role: config.agenda.role.clone(),
            placement: self.placement,
            local_addr: config.agenda.local_addr.clone(),
            is_check: config.agenda.inventory.is_some(),
        };
        self.state = State::AwaitingWelcome { nonces, deadline: now + GREETING_TIMEOUT };
        self.send(&ToHub::Hello(Box::new(hello)));
    }

    pub fn send(&mut self, message: &ToHub) {
        if self.is_open() {
            self.effects.push_back(Effect::Send(self.connection, wire::encode(message)));
        }
    }

    pub fn close(&mut self) {
        if self.is_open() {
            self.effects.push_back(Effect::Close(self.connection));
        }
        self.state = State::Closed;
        self.decoder = Decoder::default();
    }

    fn is_open(&self) -> bool {
        !matches!(self.state, State::Down { .. } | State::Closed)
    }

    fn on_message(&mut self, now: Instant, message: ToMember) -> News {
        match (&mut self.state, message) {
            (State::AwaitingChallenge { .. }, ToMember::Challenge { version: VERSION, nonce }) => {
                News::Challenged(nonce)
            }
            (State::AwaitingChallenge { .. }, ToMember::Challenge { version, .. }) => {
                let what = format!("speaks version {version} of the link, and this one {VERSION}");
                self.turn_from(now, &what, "run the same trainit on every node")
            }
            (State::AwaitingWelcome { .. }, answer) => self.on_answer(now, answer),
            (State::Up { last_heard }, message) => {
                *last_heard = now;
                if let ToMember::Placement(placement) = message {
                    self.placement.get_or_insert(placement);
                }
                News::Message(message)
            }
            _ => self.hang_up(now, "what answers there spoke out of turn".into()),
        }
    }

    fn on_answer(&mut self, now: Instant, answer: ToMember) -> News {
        match answer {
            ToMember::Welcome { proof, index, options } if self.is_proved(&proof) => {
                self.state = State::Up { last_heard: now };
                self.redial_pause = SHORTEST_PAUSE;
                if let Some(inventory) = self.config.agenda.inventory.clone() {
                    self.send(&ToHub::Inventory(inventory));
                }
                News::Welcomed { index, options }
            }
            ToMember::Queued { proof } if self.is_proved(&proof) => {
                if let State::AwaitingWelcome { deadline, .. } = &mut self.state {
                    *deadline = now + LOST_AFTER;
                }
                self.send(&ToHub::Pong(0));
                News::Queued
            }
            ToMember::Spare { proof } if self.is_proved(&proof) => {
                if !std::mem::replace(&mut self.warned_of_being_spare, true) {
                    let line = "the job has all its nodes, so this one waits as a spare";
                    self.effects.push_back(Effect::Log(Level::Warn, line.to_owned()));
                }
                News::Queued
            }
            ToMember::Refusal(Refusal::Conflict { proof, error }) if self.is_proved(&proof) => {
                News::Conflict(error)
            }
            ToMember::Refusal(Refusal::NewRun { proof }) if self.is_proved(&proof) => News::NewRun,
            ToMember::Refusal(Refusal::TryAgain) => {
                self.hang_up(now, "an earlier run is still ending there".into())
            }
            ToMember::Refusal(Refusal::Yourself) => {
                self.hang_up(now, Fault::Refused);
                News::DialledItself
            }
            ToMember::Refusal(Refusal::OtherJob) => {
                let cure = self.config.agenda.cures.other_job;
                self.turn_from(now, "belongs to another job", cure)
            }
            ToMember::Refusal(Refusal::WrongToken) | ToMember::Welcome { .. } => {
                let what = format!("has another {TOKEN_VARIABLE}");
                self.turn_from(now, &what, "give every node the same, or none")
            }
            _ => self.hang_up(now, "what answers there spoke out of turn".into()),
        }
    }

    fn is_proved(&self, proof: &str) -> bool {
        let State::AwaitingWelcome { nonces, .. } = &self.state else { return false };
        self.config.key.accepts(proof, Side::Hub, &nonces.hubs, &nonces.own)
    }

    fn turn_from(&mut self, now: Instant, what: &str, cure: &str) -> News {
        self.hang_up(now, Fault::NoAnswer);
        News::Foreign(Error::new(format!("the trainit at {} {what}", self.config.address), cure))
    }

    fn hang_up(&mut self, now: Instant, fault: Fault) -> News {
        self.effects.push_back(Effect::Close(self.connection));
        self.go_down(now);
        News::Down(fault)
    }

    fn go_down(&mut self, now: Instant) {
        self.state = State::Down { redial: now + self.redial_pause };
        self.redial_pause = LONGEST_PAUSE.min(self.redial_pause * 3 / 2);
        self.decoder = Decoder::default();
    }
}
