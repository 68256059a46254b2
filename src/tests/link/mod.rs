//! The link on a perfect network, for what happens before and beside the attempts.

mod admission;
mod meeting;
mod sharing;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::base::node::Node;
use crate::base::process::Pid;
use crate::link::messages::Shape;
use crate::link::{Config, Connection, Effect, Event, FIRST_ACCEPTED, Fault, Link, Part, Task};
use crate::supervisor::verdict::Cause;
use crate::supervisor::{self, Order, Policy, Supervisor, Surroundings, WorkerSpec};

const JOIN_TIMEOUT: Duration = seconds(60);

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A node of a job of so many, with one worker.
fn config(index: usize, trainers: usize) -> Config {
    Config {
        job: "job".to_owned(),
        key: Default::default(),
        seed: [0; 32],
        node: Node { index: Some(index), host: format!("host{index}"), ..Node::default() },
        shape: Shape { trainers, workers: Some(1), ..Shape::default() },
        command_hash: 0,
        hosts: Default::default(),
        address: "hub".to_owned(),
        join_timeout: JOIN_TIMEOUT,
        policy: Policy { is_linked: true, ..Policy::default() },
        options: Default::default(),
        agenda: Default::default(),
    }
}

struct Peer {
    link: Link,
    /// Without one, the node is still planning.
    supervisor: Option<Supervisor>,
    log: Vec<String>,
    tasks: Vec<Task>,
}

/// Peers are named by the order in which they came.
struct Star {
    now: Instant,
    peers: BTreeMap<usize, Peer>,
    count: usize,
    /// The peer at node 0's address.
    listener: Option<usize>,
    /// The other end of each connection.
    wires: BTreeMap<(usize, Connection), (usize, Connection)>,
    next_connection: Connection,
}

impl Star {
    fn of(configs: impl IntoIterator<Item = Config>) -> Self {
        let mut star = Self {
            now: Instant::now(),
            peers: BTreeMap::new(),
            count: 0,
            listener: None,
            wires: BTreeMap::new(),
            next_connection: FIRST_ACCEPTED,
        };
        for config in configs {
            star.add(config);
        }
        star
    }

    fn add(&mut self, mut config: Config) -> usize {
        let id = self.count;
        self.count += 1;
        config.seed[0] = self.count as u8;
        let mut part = Part::Member;
        if config.node.index == Some(0) {
            self.listener.get_or_insert(id);
            part = Part::Hub { max_unauthenticated: 8 };
        }
        let link = Link::new(self.now, config, part);
        self.peers.insert(id, Peer { link, supervisor: None, log: Vec::new(), tasks: Vec::new() });
        self.wait(Duration::ZERO);
        id
    }

    /// Gives every peer a supervisor with one worker.
    fn start(&mut self) {
        for (id, peer) in &mut self.peers {
            let policy = Policy { is_linked: true, ..Policy::default() };
            let spec = WorkerSpec { rank: Some(*id), ..WorkerSpec::default() };
            peer.supervisor =
                Some(Supervisor::new(self.now, policy, Surroundings::default(), vec![spec]));
        }
        self.wait(Duration::ZERO);
    }

    fn remove(&mut self, id: usize) {
        self.peers.remove(&id);
        self.listener.take_if(|listener| *listener == id);
        for end in self.wires.keys().filter(|end| end.0 == id).copied().collect::<Vec<_>>() {
            self.close(end);
        }
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..100_000 {
            self.settle();
            let timeouts =
                self.peers.iter().filter_map(|(id, it)| Some((it.link.poll_timeout()?, *id)));
            let Some((due, id)) = timeouts.min().filter(|(due, _)| *due <= end) else {
                self.now = end;
                return;
            };
            self.now = self.now.max(due);
            self.tell(id, Event::Timeout);
        }
        panic!("the link spins");
    }

    fn settle(&mut self) {
        while let Some((id, effect)) = self.next_effect() {
            self.carry_out(id, effect);
        }
    }

    fn next_effect(&mut self) -> Option<(usize, Effect)> {
        let now = self.now;
        self.peers.iter_mut().find_map(|(id, peer)| {
            let effect = peer.link.poll_effect(now).or_else(|| {
                peer.link.observe(now, peer.supervisor.as_ref()?);
                peer.link.poll_effect(now)
            });
            Some((*id, effect?))
        })
    }

    fn carry_out(&mut self, id: usize, effect: Effect) {
        match effect {
            Effect::Dial(own) => {
                let Some(hub) = self.listener else {
                    return self.tell(id, Event::Closed(own, Fault::Refused));
                };
                self.next_connection += 1;
                let accepted = self.next_connection;
                self.wires.extend([((id, own), (hub, accepted)), ((hub, accepted), (id, own))]);
                self.tell(hub, Event::Accepted(accepted));
            }
            Effect::Send(own, frame) => {
                if let Some(&(other, connection)) = self.wires.get(&(id, own)) {
                    self.tell(other, Event::Received(connection, &frame));
                }
            }
            Effect::Close(own) => self.close((id, own)),
            Effect::Log(_, line) => self.peer(id).log.push(line),
            Effect::Task(Task::Order(order @ Order::Start { .. })) => {
                let now = self.now;
                let supervisor = self.peer(id).supervisor.as_mut().unwrap();
                supervisor.handle(now, supervisor::Event::Order(order));
                supervisor.handle(now, supervisor::Event::Spawned(Ok(Pid::from_raw(7))));
            }
            Effect::Task(task) => self.peer(id).tasks.push(task),
        }
    }

    fn close(&mut self, end: (usize, Connection)) {
        if let Some(other) = self.wires.remove(&end) {
            self.wires.remove(&other);
            self.tell(other.0, Event::Closed(other.1, "closed".into()));
        }
    }

    fn tell(&mut self, id: usize, event: Event) {
        if let Some(peer) = self.peers.get_mut(&id) {
            peer.link.handle(self.now, event);
        }
    }

    fn peer(&mut self, id: usize) -> &mut Peer {
        self.peers.get_mut(&id).unwrap()
    }

    fn link(&self, id: usize) -> &Link {
        &self.peers[&id].link
    }

    /// The error that this peer was told to end with.
    fn error(&self, id: usize) -> Option<String> {
        self.peers[&id].tasks.iter().find_map(|task| match task {
            Task::Order(Order::Verdict(verdict)) => match &verdict.cause {
                Cause::Error(error) => Some(error.to_string()),
                _ => None,
            },
            _ => None,
        })
    }

    #[track_caller]
    fn assert_error(&self, id: usize, words: &str) {
        let error = self.error(id);
        assert!(error.as_ref().is_some_and(|error| error.contains(words)), "{id} has {error:?}");
    }

    /// How many lines of this peer's log have these words.
    fn says(&self, id: usize, words: &str) -> usize {
        self.peers[&id].log.iter().filter(|line| line.contains(words)).count()
    }
}
