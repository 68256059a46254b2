//! The link's decoder, and both ends behind it, take any bytes.

use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::base::node::Node;
use crate::link::messages::{Shape, ToHub, VERSION};
use crate::link::trust::{Key, Side};
use crate::link::wire::{self, Decoder};
use crate::link::{Config, Effect, Event, FIRST_ACCEPTED, Link, Part, Task};
use crate::report::status::{Clock, Status};
use crate::report::{History, hang, json};
use crate::supervisor::{
    self, Policy, RestartLimit, RestartPolicy, Signs, Supervisor, Surroundings, WorkerSpec,
};

/// One node of two, whose worker ends whenever it is looked at.
struct Subject {
    now: Instant,
    link: Link,
    supervisor: Supervisor,
    history: History,
    sent: Vec<Value>,
}

impl Subject {
    fn new(part: Part) -> Self {
        let now = Instant::now();
        let index = Some(usize::from(matches!(part, Part::Member)));
        let node = Node { index, ..Node::default() };
        let mut policy = Policy { is_linked: true, ..Policy::default() };
        let limit = RestartLimit::Count(2);
        policy.recovery.restarts =
            Some(RestartPolicy { limit, reset_after: None, fatal_statuses: Vec::new() });
        let config = Config {
            job: String::new(),
            key: Key::default(),
            seed: [0; 32],
            node: node.clone(),
            shape: Shape { trainers: 2, ..Shape::default() },
            hosts: Default::default(),
            address: String::new(),
            join_timeout: Duration::from_secs(60),
            command_hash: 1,
            policy: policy.clone(),
            options: Default::default(),
            agenda: Default::default(),
        };
        let surroundings = Surroundings { is_pid_1: true, node, ..Surroundings::default() };
        let supervisor = Supervisor::new(now, policy, surroundings, vec![WorkerSpec::default()]);
        let link = Link::new(now, config, part);
        let mut subject =
            Self { now, link, supervisor, history: History::new(true), sent: Vec::new() };
        subject.handle(Event::Timeout);
        subject
    }

    fn handle(&mut self, event: Event) {
        self.now += Duration::from_millis(200);
        self.link.handle(self.now, event);
        self.link.observe(self.now, &self.supervisor);
        while let Some(effect) = self.link.poll_effect(self.now) {
            match effect {
                Effect::Send(_, frame) => {
                    self.sent.push(serde_json::from_slice(&frame[4..]).unwrap())
                }
                Effect::Task(Task::Order(order)) => self.obey(supervisor::Event::Order(order)),
                Effect::Task(Task::Stacks(stacks)) => _ = hang::of_stacks(&stacks),
                _ => {}
            }
            self.link.observe(self.now, &self.supervisor);
        }
        self.link.poll_timeout();
        let mut status = Status::of(&self.supervisor, &Node::default(), Some(&self.link));
        status.bring_up_to(Clock::now());
        status.to_text();
    }

    fn obey(&mut self, event: supervisor::Event) {
        use supervisor::{Effect, Event};
        self.supervisor.handle(self.now, event);
        while let Some(effect) = self.supervisor.poll_effect() {
            let pid = crate::base::process::Pid::from_raw(2);
            let exit = crate::base::process::Exit::Code(0);
            let answers = match effect {
                Effect::Spawn { .. } => vec![Event::Spawned(Ok(pid))],
                Effect::ReadProcesses(_) => {
                    vec![
                        Event::Exited {
                            pid,
                            exit,
                            had_terminal: false,
                            complaint: Default::default(),
                        },
                        Event::Reaped { has_children: false },
                    ]
                }
                Effect::Collect { .. } => vec![Event::Collected(Default::default())],
                Effect::Restarting(verdict) => {
                    self.history.restart(&verdict, &self.supervisor.outcome());
                    Vec::new()
                }
                _ => Vec::new(),
            };
            for answer in answers {
                self.supervisor.handle(self.now, answer);
            }
        }
    }

    fn receive(&mut self, connection: u64, message: &Value) {
        self.handle(Event::Received(connection, &wire::encode(message)));
    }

    fn nonce_in(&self, kind: &str) -> String {
        self.sent.iter().find_map(|it| it[kind]["nonce"].as_str()).unwrap().to_owned()
    }

    fn report(self) -> Value {
        serde_json::from_str(&json::render(&self.history.finish(self.supervisor.outcome())))
            .unwrap()
    }
}

/// Puts numbers from the edges of each type's range in place of some of those in `value`.
fn distort(value: &mut Value, choices: &mut impl Iterator<Item = u8>) {
    const EDGES: [u64; 8] = [0, 1, 2, 255, 999_999_999, i32::MAX as u64, u32::MAX as u64, u64::MAX];
    match value {
        Value::Number(_) => {
            if let Some(edge) = choices.next().and_then(|choice| EDGES.get(usize::from(choice))) {
                *value = json!(edge);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| distort(item, choices)),
        Value::Object(fields) => fields.values_mut().for_each(|field| distort(field, choices)),
        _ => {}
    }
}

fn budget() -> Value {
    json!({"spent": 1, "fruitless": 1, "died_young": 1, "last_steps": [{"start": 1, "end": 1}]})
}

/// One of each thing that a node, and that node 0, can say.
fn samples() -> (Vec<Value>, Vec<Value>) {
    let time = json!({"secs": 1, "nanos": 0});
    let node = json!({"role": "Trainer", "index": 1, "host": "h"});
    let end = |exit| {
        json!({"name": "n", "rank": 1, "node": node, "exit": exit, "time": time, "ran_for": time,
            "last_lines": ["l"], "is_victim": false, "has_lost_loader": false, "was_late": false,
            "out_of_memory": {"limit": 1}})
    };
    let ends = [end(json!({"Killed": 9})), end(json!({"Code": 1}))];
    let workers =
        json!([{"rank": 1, "pid": 1, "state": "running", "steps": 1, "progress_age": time}]);
    let request = json!({"signal": 15, "origin": "Platform"});
    let hang = json!({"Hang": {"limit": "Fixed", "after": time}});
    let kinds =
        [json!("Failure"), hang, json!({"Stop": request}), json!("LostPeer"), json!("Finished")];
    let gains = json!({"steps": {"start": 1, "end": 1}, "knows_checkpoints": false,
        "has_new_checkpoint": false, "was_cut_short": false});
    let stacks = json!({"ranks_left_out": 1, "missing_nodes": [], "missing_count": 1, "groups": [
        {"ranks": [[1, 1], [3, 4]], "names": [], "count": 1, "place": {"is_observed": true,
            "condition": "Running", "waits_in_collective": true, "frames": [], "fingerprint": 1}}]});

    let mut stages = vec![
        json!({"Ready": {"entries": []}}),
        json!({"Running": {"needs_restart_for_memory": false}}),
        json!({"Running": {"needs_restart_for_memory": true}}),
    ];
    let mut phases = vec![json!("Gathering"), json!("Running"), json!("Over")];
    for (kind, end) in kinds.iter().zip(ends.iter().cycle()) {
        let report = json!({"failure": end, "rank_states": [], "time": time,
            "has_finished_worker": false, "gains": gains});
        stages.push(json!({"Ended": {"kind": kind, "report": report}}));
        phases.push(json!({"Stopping": {"kind": kind, "node": node}}));
    }

    let mut to_hub: Vec<_> =
        stages.iter().map(|stage| json!({"State": {"attempt": 0, "stage": stage}})).collect();
    let waits = json!({"rank": 1, "backlog": 1, "variance": 1, "waiting_share": 1,
        "seconds_per_step": 1, "seconds_per_collective": 1});
    let signs = Signs { output: 1, advances: 1, steps: 1, ..Signs::default() };
    to_hub.extend([
        json!({"Signs": {"attempt": 0, "signs": signs}}),
        json!({"Details": {"workers": workers, "waits": {"least": waits, "median": waits}}}),
        json!("StacksWanted"),
        json!({"Stacks": stacks}),
        json!({"Pong": 1}),
    ]);

    let progress = json!({"steps": 1, "still_for": time, "straggler": {"rank": 1, "seconds": 1}});
    let mut to_member = vec![
        json!({"Roster": {"awaited": "", "counts": [["lost", 1], ["ended", 1]], "progress": progress,
            "lines": [{"node": node, "presence": "lost", "workers": workers}]}}),
        json!({"Stacks": stacks}),
    ];
    let causes =
        [json!({"Failure": ends[0]}), json!({"Stopped": {"node": node, "request": request}})];
    for (phase, cause) in phases.iter().flat_map(|phase| causes.iter().map(move |it| (phase, it))) {
        let verdict = json!({"attempt": 0, "cause": cause, "ran_for": time,
            "next": {"Restart": {"allowance": {"Counted": {"spent": 1, "of": 2}}, "after": time}}});
        to_member.push(json!({"State": {"run": {"id": 1, "command_hash": 1}, "attempt": 0,
            "phase": phase, "budget": budget(), "max_restarts": 2, "has_restart_left": true,
            "check_interval": time, "ruling": {"torn": []}, "verdict": verdict}}));
    }
    (to_hub, to_member)
}

fn distorted() -> impl Strategy<Value = Vec<(Index, Vec<u8>)>> {
    vec((any::<Index>(), vec(0..32u8, 16)), 1..8)
}

#[test]
fn the_samples_are_messages() {
    let (to_hub, to_member) = samples();
    for message in to_hub {
        serde_json::from_value::<ToHub>(message).unwrap();
    }
    for message in to_member {
        serde_json::from_value::<crate::link::messages::ToMember>(message).unwrap();
    }
}

proptest! {
    #![proptest_config(crate::tests::config())]

    #[test]
    fn messages_survive_any_cutting(serials in vec(any::<u64>(), 0..5), size in 1..40usize) {
        let messages: Vec<_> = serials.into_iter().map(ToHub::Pong).collect();
        let bytes = Vec::from_iter(messages.iter().map(wire::encode)).concat();
        let (mut decoder, mut decoded) = (Decoder::default(), Vec::<ToHub>::new());
        for piece in bytes.chunks(size) {
            decoder.push(piece);
            decoded.extend(std::iter::from_fn(|| decoder.next::<ToHub>(100).unwrap()));
        }
        prop_assert_eq!(decoded, messages);
    }

    #[test]
    fn an_unauthenticated_peers_bytes_get_nothing_but_the_challenge(
        which in any::<Index>(),
        flips in vec(any::<(Index, u8)>(), 0..4),
        noise in vec(any::<u8>(), 0..8),
    ) {
        let mut bytes = wire::encode(which.get(&samples().0)).to_vec();
        for (place, byte) in flips {
            *place.get_mut(&mut bytes) = byte;
        }
        let mut hub = Subject::new(Part::Hub { max_unauthenticated: 4 });
        hub.handle(Event::Accepted(FIRST_ACCEPTED));
        hub.handle(Event::Received(FIRST_ACCEPTED, &[bytes, noise].concat()));
        prop_assert_eq!((hub.sent.len(), hub.supervisor.phase_name()), (1, "waiting"));
    }

    #[test]
    fn node_0_survives_any_numbers_from_a_member(memory in vec(0..12u8, 0..10), messages in distorted()) {
        let mut hub = Subject::new(Part::Hub { max_unauthenticated: 4 });
        hub.handle(Event::Accepted(FIRST_ACCEPTED));
        let mut hello = json!({"job": "", "nonce": "n", "incarnation": 1, "command_hash": 1, "options": {},
            "proof": Key::default().prove(Side::Member, &hub.nonce_in("Challenge"), "n"),
            "node": {"role": "Trainer", "index": 1, "host": ""},
            "shape": {"trainers": 2, "servers": 0, "evaluators": 0}});
        if !memory.is_empty() {
            hello["memory"] = json!({"attempt": 1, "budget": budget(), "phase": "Running", "has_finished": false,
                "run": {"id": 1, "command_hash": 1}, "ran_for": {"secs": 1, "nanos": 0}});
            distort(&mut hello["memory"], &mut memory.into_iter());
        }
        hub.receive(FIRST_ACCEPTED, &json!({"Hello": hello}));
        let samples = samples().0;
        hub.receive(FIRST_ACCEPTED, &samples[0]);
        for (which, choices) in messages {
            let mut message = which.get(&samples).clone();
            distort(&mut message, &mut choices.into_iter());
            hub.receive(FIRST_ACCEPTED, &message);
        }
        prop_assert_eq!(&hub.report()["schema"], 1);
    }

    #[test]
    fn a_member_survives_any_numbers_from_node_0(messages in distorted()) {
        let mut member = Subject::new(Part::Member);
        member.receive(0, &json!({"Challenge": {"version": VERSION, "nonce": "n"}}));
        let proof = Key::default().prove(Side::Hub, "n", &member.nonce_in("Hello"));
        member.receive(0, &json!({"Welcome": {"proof": proof, "index": 1, "options": {}}}));
        prop_assert!(member.link.is_connected());
        let samples = samples().1;
        for (which, choices) in messages {
            let mut message = which.get(&samples).clone();
            distort(&mut message, &mut choices.into_iter());
            member.receive(0, &message);
        }
        prop_assert_eq!(&member.report()["schema"], 1);
    }
}
