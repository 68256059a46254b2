//! Showing a plan: to people, to programs, and as one line of the log.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::SystemTime;

use super::{Plan, Worker};
use crate::base::json::Json;
use crate::base::{text, words};
use crate::detect::LOCAL;
use crate::job::{Address, Fact, Job, Known, Named, VARIABLE_PREFIX};
use crate::mpi::bundle;

const SCHEMA: usize = 1;
const WIDEST_COLUMN: usize = 44;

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

/// The variables that trainit sets for a worker. The environment bundle may hold secrets, so only
/// the names in it are shown.
fn variables<'a>(plan: &'a Plan, worker: &'a Worker) -> impl Iterator<Item = (&'a String, Json)> {
    let all: BTreeMap<_, _> = plan.shared.iter().chain(&worker.variables).collect();
    all.into_iter().map(|(name, value)| {
        let set = if plan.shared.contains_key(name) { &plan.shared } else { &worker.variables };
        (name, bundle::describe(name, set).map_or_else(|| lossy(value), Json::from))
    })
}

pub fn json(plan: &Plan) -> String {
    let job = &plan.job;
    let mut values = Vec::new();
    let mut sources = Vec::new();
    let mut add_source = |name: &str, source: &str| sources.push((name.to_owned(), source.into()));
    for (name, fact) in facts(job) {
        if let Some(fact) = &fact {
            add_source(name, &fact.source);
        }
        values.push((name, fact.map(|fact| fact.value).into()));
    }
    if let Some(limit) = &plan.time_limit {
        let since_1970 = limit.value.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        add_source("time_limit", &limit.source);
        values.push(("time_limit", Json::Number(since_1970.as_secs().to_string())));
    }
    for (name, entries) in named(job) {
        for (key, fact) in entries {
            add_source(&format!("{name}.{key}"), &fact.source);
        }
        let members = entries.iter().map(|(key, fact)| (key, lossy(&fact.value)));
        values.push((name, Json::object(members)));
    }
    if let Some(params) = &job.data.params {
        add_source("params", &params.source);
    }
    values.push(("params", Json::Object(job.data.params.value().cloned().unwrap_or_default())));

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
    let mut rows = rows(&plan.job);
    if let Some(limit) = &plan.time_limit {
        let time = humantime::format_rfc3339_seconds(limit.value).to_string();
        rows.push(Row::new("time_limit", time, &limit.source));
    }
    write_table(&mut page, &rows);
    for (place, worker) in plan.workers.iter().enumerate() {
        page.push('\n');
        match plan.workers.len() {
            1 => line(&mut page, "Worker"),
            count => line(&mut page, &format!("Process {} of {count}", place + 1)),
        }
        write_worker(&mut page, plan, worker);
    }
    write_section(&mut page, "Notes", &plan.notes);
    write_section(&mut page, "Warnings", &plan.warnings);
    page
}

fn write_table(page: &mut String, rows: &[Row]) {
    let name_widths = rows.iter().map(|row| row.name.chars().count());
    let name_width = name_widths.max().unwrap_or(0).min(WIDEST_COLUMN);
    let value_widths = rows.iter().map(|row| row.value.chars().count());
    let value_width = value_widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0);
    for Row { name, value, source } in rows {
        line(page, format!("  {name:name_width$}  {value:value_width$}  {source}").trim_end());
    }
}

fn write_worker(page: &mut String, plan: &Plan, worker: &Worker) {
    line(page, &format!("  $ {}", words::for_shell(&worker.argv)));
    if let Some(binding) = &worker.binding {
        let gpus = text::some_of(&binding.gpus);
        line(page, &format!("  bound to CPUs {}, near GPU {gpus}", binding.cpus));
    }
    for (name, value) in variables(plan, worker) {
        // These two families, of two dozen each, would bury the rest.
        if !name.starts_with(VARIABLE_PREFIX) && !name.starts_with("SM_") {
            line(page, &format!("  {name}={}", text::shorten(&value.plain(), 400)));
        }
    }
    let is_sagemaker = plan.shared.keys().any(|name| name.starts_with("SM_"));
    let also = if is_sagemaker { "SM_* and " } else { "" };
    line(page, &format!("  ({also}{VARIABLE_PREFIX}*: see --print-env)"));
}

fn write_section(page: &mut String, title: &str, texts: &[String]) {
    if texts.is_empty() {
        return;
    }
    page.push('\n');
    line(page, title);
    for text in texts {
        line(page, &format!("  {text}"));
    }
}

fn line(page: &mut String, text: &str) {
    page.push_str(&text::printable(text));
    page.push('\n');
}

struct Row {
    name: String,
    value: String,
    source: String,
}

impl Row {
    fn new(name: &str, value: String, source: &str) -> Self {
        Self { name: name.to_owned(), value, source: source.to_owned() }
    }
}

/// An unknown fact gets a row only if a job of several processes needs it.
fn rows(job: &Job) -> Vec<Row> {
    const NEEDED: [&str; 5] = ["hosts", "num_nodes", "node_rank", "role", "coordinator_host"];
    let show = |value: &Json| match value.items() {
        Some(items) if items.iter().all(|item| item.as_str().is_some()) => {
            text::some_of(&Vec::from_iter(items.iter().filter_map(Json::as_str)))
        }
        _ => text::shorten(&value.plain(), 200),
    };
    let mut rows = Vec::new();
    for (name, fact) in facts(job) {
        if let Some(fact) = fact {
            let source = if name == "platforms" { "" } else { &fact.source };
            rows.push(Row::new(name, show(&fact.value), source));
        } else if !job.is_alone() && NEEDED.contains(&name) {
            rows.push(Row::new(name, "unknown".to_owned(), ""));
        }
    }
    for (name, entries) in named(job) {
        for (key, fact) in entries {
            rows.push(Row::new(&format!("{name}.{key}"), show(&lossy(&fact.value)), &fact.source));
        }
    }
    if let Some(params) = &job.data.params {
        for (key, value) in &params.value {
            let value = text::shorten(&value.plain(), 200);
            rows.push(Row::new(&format!("params.{key}"), value, &params.source));
        }
    }
    rows
}

/// Who this node is. `None` for a job on no platform, and for all but a node's first rank.
pub fn identity(job: &Job) -> Option<String> {
    let is_plain = job.platforms == [LOCAL] && job.num_nodes.get() == Some(1);
    if is_plain || job.local_rank.get().is_some_and(|rank| rank > 0) {
        return None;
    }
    let mut parts = Vec::new();
    match (job.node_rank.get(), job.num_nodes.get()) {
        (Some(rank), nodes) => parts.push(format!("node {rank}{}", of(nodes))),
        (None, Some(nodes)) => parts.push(format!("{nodes} nodes")),
        (None, None) => {}
    }
    let ranks = own_ranks(job);
    if let Some(role) = job.role.get()
        && (ranks.is_none() || !role.trains())
    {
        parts.push(match job.role_index.get() {
            Some(index) => format!("{} {index}", role.name()),
            None => role.name().to_owned(),
        });
    }
    parts.extend(ranks);
    if let (Some(host), Some(port)) = (job.coordinator_host.value(), job.coordinator_port.get())
        && !job.is_alone()
        && !job.is_launcher()
    {
        parts.push(format!("coordinator {}", Address::at(host, port)));
    }
    if parts.is_empty() {
        parts.push("role unknown".to_owned());
    }
    Some(format!("{}: {}", job.platforms.join(" > "), parts.join(", ")))
}

fn own_ranks(job: &Job) -> Option<String> {
    let of_all = of(job.world_size.get());
    if let Some(rank) = job.rank.get() {
        return Some(format!("rank {rank}{of_all}"));
    }
    let count = job.local_size.get()?;
    let first = job.first_rank.unwrap_or(job.node_rank.get()? * count);
    Some(format!("ranks {first}-{}{of_all}", first + count - 1))
}

fn of(total: Option<usize>) -> String {
    total.map(|total| format!(" of {total}")).unwrap_or_default()
}
