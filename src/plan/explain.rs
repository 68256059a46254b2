//! Showing a plan: to people, to programs, and as one line of the log.

use std::ffi::OsStr;
use std::fmt::Write;

use super::{Plan, Worker};
use crate::base::json::Json;
use crate::base::{text, words};
use crate::detect::LOCAL;
use crate::job::{Address, Fact, Job, Known, Named, VARIABLE_PREFIX};
use crate::mpi::bundle;

const SCHEMA: usize = 1;
const VALUE_COLUMN: usize = 44;

fn lossy(bytes: &OsStr) -> Json {
    bytes.to_string_lossy().into_owned().into()
}

fn facts(job: &Job) -> Vec<(&'static str, Option<Fact<Json>>)> {
    let [platforms, id, hosts, num_nodes, coordinator_host, coordinator_port] = job.shared_facts();
    let [node_rank, role, role_index, world_size, rank, local_rank, num_gpus] = job.own_facts();
    vec![
        platforms,
        id,
        hosts,
        num_nodes,
        node_rank,
        role,
        role_index,
        coordinator_host,
        coordinator_port,
        world_size,
        rank,
        local_rank,
        num_gpus,
    ]
}

fn named(job: &Job) -> [(&'static str, &Named); 3] {
    [("inputs", &job.data.inputs), ("outputs", &job.data.outputs), ("meta", &job.data.meta)]
}

/// What trainit sets for a worker. the environment bundle may hold secrets, so only their names show.
fn variables<'a>(plan: &'a Plan, worker: &'a Worker) -> impl Iterator<Item = (&'a String, Json)> {
    let all: std::collections::BTreeMap<_, _> =
        plan.shared.iter().chain(&worker.variables).collect();
    all.into_iter().map(|(name, value)| {
        match bundle::describe(
            name,
            if plan.shared.contains_key(name) { &plan.shared } else { &worker.variables },
        ) {
            Some(description) => (name, description.into()),
            None => (name, lossy(value)),
        }
    })
}

pub fn json(plan: &Plan) -> String {
    let job = &plan.job;
    let (mut values, mut sources) = (Vec::new(), Vec::new());
    let params = job.data.params.clone().map(|params| params.map(Json::Object));
    for (name, fact) in facts(job) {
        sources.extend(fact.as_ref().map(|fact| (name.to_owned(), Json::from(&*fact.source))));
        values.push((name, fact.map(|fact| fact.value).into()));
    }
    for (name, entries) in named(job) {
        sources.extend(
            entries.iter().map(|(key, fact)| (format!("{name}.{key}"), Json::from(&*fact.source))),
        );
        values.push((
            name,
            Json::object(entries.iter().map(|(key, fact)| (key, lossy(&fact.value)))),
        ));
    }
    sources
        .extend(params.as_ref().map(|params| ("params".to_owned(), Json::from(&*params.source))));
    values.push(("params", params.map_or(Json::Object(Vec::new()), |params| params.value)));

    let texts = |texts: &[String]| Json::array(texts.iter().map(String::as_str));
    Json::object([
        ("schema", SCHEMA.into()),
        ("job", Json::object(values)),
        ("sources", Json::object(sources)),
        ("workers", Json::array(plan.workers.iter().map(|worker| worker_json(plan, worker)))),
        ("warnings", texts(&plan.warnings)),
        ("notes", texts(&plan.notes)),
    ])
    .pretty()
}

fn worker_json(plan: &Plan, worker: &Worker) -> Json {
    let mut members = vec![
        ("argv", Json::array(worker.argv.iter().map(|word| lossy(word)))),
        ("env", Json::object(variables(plan, worker))),
    ];
    if let Some(binding) = &worker.binding {
        members.push(("cpus", binding.cpus.to_string().into()));
        members.push(("gpus", Json::array(binding.gpus.iter().map(String::as_str))));
    }
    Json::object(members)
}

pub fn text(plan: &Plan) -> String {
    let mut page = String::from("Job\n");
    let rows = rows(&plan.job);
    let name_width =
        rows.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or(0).min(VALUE_COLUMN);
    let value_width = rows
        .iter()
        .map(|(_, value, _)| value.chars().count())
        .filter(|width| *width <= VALUE_COLUMN)
        .max()
        .unwrap_or(0);
    for (name, value, source) in rows {
        line(&mut page, format!("  {name:name_width$}  {value:value_width$}  {source}").trim_end());
    }
    for (place, worker) in plan.workers.iter().enumerate() {
        let title = if plan.workers.len() > 1 {
            format!("Process {} of {}", place + 1, plan.workers.len())
        } else {
            "Worker".to_owned()
        };
        let _ = writeln!(page, "\n{title}");
        line(&mut page, &format!("  $ {}", words::for_shell(&worker.argv)));
        if let Some(binding) = &worker.binding {
            let gpus = text::some_of(&binding.gpus);
            line(&mut page, &format!("  bound to CPUs {}, near GPU {gpus}", binding.cpus));
        }
        for (name, value) in
            variables(plan, worker).filter(|(name, _)| !name.starts_with(VARIABLE_PREFIX))
        {
            // The toolkit's two dozen would bury the rest.
            if !name.starts_with("SM_") {
                line(&mut page, &format!("  {name}={}", text::shorten(&value.plain(), 400)));
            }
        }
        let also =
            if plan.shared.keys().any(|name| name.starts_with("SM_")) { "SM_* and " } else { "" };
        line(&mut page, &format!("  ({also}{VARIABLE_PREFIX}*: see --print-env)"));
    }
    for (title, texts) in [("Notes", &plan.notes), ("Warnings", &plan.warnings)]
        .into_iter()
        .filter(|(_, texts)| !texts.is_empty())
    {
        let _ = writeln!(page, "\n{title}");
        texts.iter().for_each(|text| line(&mut page, &format!("  {text}")));
    }
    page
}

fn line(page: &mut String, text: &str) {
    page.push_str(&text::printable(text));
    page.push('\n');
}

/// Name, value and source. Ranks are left out where the job has none.
fn rows(job: &Job) -> Vec<(String, String, String)> {
    let show = |value: &Json| match value.items() {
        Some(items) if items.iter().all(|item| item.as_str().is_some()) => {
            text::some_of(&Vec::from_iter(items.iter().filter_map(Json::as_str)))
        }
        _ => text::shorten(&value.plain(), 200),
    };
    let matters = |name: &str| {
        !job.is_alone()
            && ["hosts", "num_nodes", "node_rank", "role", "coordinator_host"].contains(&name)
    };
    let mut rows = Vec::new();
    for (name, fact) in facts(job) {
        match fact {
            Some(fact) if name == "platforms" => {
                rows.push((name.to_owned(), show(&fact.value), String::new()))
            }
            Some(fact) => rows.push((name.to_owned(), show(&fact.value), fact.source.to_string())),
            None if matters(name) => {
                rows.push((name.to_owned(), "unknown".to_owned(), String::new()))
            }
            None => {}
        }
    }
    for (name, entries) in named(job) {
        rows.extend(entries.iter().map(|(key, fact)| {
            (format!("{name}.{key}"), show(&lossy(&fact.value)), fact.source.to_string())
        }));
    }
    if let Some(params) = &job.data.params {
        let row = |(key, value): &(String, Json)| {
            (format!("params.{key}"), text::shorten(&value.plain(), 200), params.source.to_string())
        };
        rows.extend(params.value.iter().map(row));
    }
    rows
}

/// Who this node is. `None` for a job on no platform, and for all but a node's first rank.
pub fn identity(job: &Job) -> Option<String> {
    if job.platforms == [LOCAL] && job.num_nodes.get() == Some(1) || job.local_rank.get() > Some(0)
    {
        return None;
    }
    let of = |total: Option<usize>| total.map(|total| format!(" of {total}")).unwrap_or_default();
    let node = match (job.node_rank.get(), job.num_nodes.get()) {
        (Some(rank), nodes) => Some(format!("node {rank}{}", of(nodes))),
        (None, nodes) => nodes.map(|nodes| format!("{nodes} nodes")),
    };
    let ranks = match (job.rank.get(), job.node_rank.get().zip(job.local_size.get())) {
        (Some(rank), _) => Some(format!("rank {rank}{}", of(job.world_size.get()))),
        (None, Some((node, count))) => Some(format!(
            "ranks {}-{}{}",
            node * count,
            node * count + count - 1,
            of(job.world_size.get())
        )),
        (None, None) => None,
    };
    let role =
        job.role.get().filter(|role| ranks.is_none() || !role.trains()).map(|role| {
            match job.role_index.get() {
                Some(index) => format!("{} {index}", role.name()),
                None => role.name().to_owned(),
            }
        });
    let coordinator = job
        .coordinator_host
        .value()
        .zip(job.coordinator_port.get())
        .filter(|_| !job.is_alone() && !job.is_launcher());
    let coordinator =
        coordinator.map(|(host, port)| format!("coordinator {}", Address::at(host, port)));
    let parts: Vec<_> = [node, role, ranks, coordinator].into_iter().flatten().collect();
    Some(format!(
        "{}: {}",
        job.platforms.join(" > "),
        if parts.is_empty() { "role unknown".to_owned() } else { parts.join(", ") }
    ))
}
