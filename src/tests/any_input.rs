//! Nothing that a user or a platform can set makes trainit panic, or plan an impossible rank.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::base::env::Environment;
use crate::cli::{self, table, values};
use crate::job::{Known, hostfile, hostlist};
use crate::plan::{Plan, PlanInputs, env_file, explain};

type Variables = Vec<(String, String)>;

/// Every platform case that has variables, with its host name.
static CASES: LazyLock<Vec<(String, Variables)>> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut files: Vec<_> =
        directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    let cases = files.iter().flat_map(|file| {
        serde_json::from_slice::<Vec<Value>>(&std::fs::read(file).unwrap()).unwrap()
    });
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let read = |case: Value| {
        Some((
            text(case.get("hostname")?),
            case["env"]
                .as_object()?
                .iter()
                .map(|(name, value)| (name.clone(), text(value)))
                .collect(),
        ))
    };
    cases.filter_map(read).filter(|(_, variables): &(_, Variables)| !variables.is_empty()).collect()
});

fn fragment() -> impl Strategy<Value = String> {
    let tokens = r#"[0-3]|[0-9]|[\[\]{}():,;*=@#'" .\n\r\\%é-]|x|node|slots=|ms|::1|65535|18446744073709551615|null|"(worker|ps|chief|master|task|cluster)"|%\{TRAINIT_JOB_RANK\}|\(x[0-3]\)"#;
    vec(proptest::string::string_regex(tokens).unwrap(), 0..8).prop_map(|tokens| tokens.concat())
}

fn option() -> impl Strategy<Value = Vec<String>> {
    // These options read files or start nothing.
    let specs: Vec<_> = table::all()
        .filter(|spec| !["root", "hostname", "install", "help", "version"].contains(&spec.long))
        .collect();
    let text = prop_oneof![3 => "[0-4]", 1 => "node\\[1-[1-4]\\]", 1 => fragment()];
    (any::<Index>(), any::<Index>(), text).prop_map(move |(spec, choice, text)| {
        let spec = spec.get(&specs);
        if spec.value == table::Value::None {
            return vec![format!("--{}", spec.long)];
        }
        let mut choices: Vec<_> = (spec.choices)().into_iter().map(str::to_owned).collect();
        choices.push(text.replace('@', ""));
        vec![format!("--{}={}", spec.long, choice.get(&choices))]
    })
}

fn as_env(variables: &Variables) -> Environment {
    variables.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// Checks one plan, and returns its first worker's environment.
fn plan(
    env: Environment,
    hostname: &str,
    options: &[Vec<String>],
    word: &str,
) -> Option<Environment> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let fixed = ["--root", root.to_str()?, "--hostname", hostname, "--", "python", word];
    let arguments: Vec<OsString> =
        options.concat().iter().map(String::as_str).chain(fixed).map(OsString::from).collect();
    let options = cli::parse(&arguments, &env).ok()?;
    let inputs = PlanInputs::new(env, options.plan, false);
    let plan = Plan::new(&inputs, None).ok()?;

    let job = &plan.job;
    for (index, count) in [
        (&job.node_rank, &job.num_nodes),
        (&job.rank, &job.world_size),
        (&job.local_rank, &job.local_size),
    ] {
        assert!(index.get().zip(count.get()).is_none_or(|(index, count)| index < count), "{job:?}");
    }
    assert!(
        job.hosts.value().is_none_or(|hosts| Some(hosts.len()) == job.num_nodes.get()),
        "{job:?}"
    );
    serde_json::from_str::<Value>(&explain::json(&plan)).unwrap();
    assert!(
        explain::text(&plan).starts_with("Job\n")
            && env_file::render(&plan.recorded).ends_with(b"\n")
    );
    explain::identity(job);
    let own = plan
        .shared
        .iter()
        .chain(&plan.workers[0].variables)
        .map(|(name, value)| (name.into(), value.clone()));
    Some(
        plan.inherited(&inputs.host)
            .map(|(name, value)| (name.clone(), value.clone()))
            .chain(own)
            .collect(),
    )
}

/// A refusal passes the property below, so make sure that it isn't all refusals.
#[test]
fn most_undamaged_cases_are_planned() {
    let planned = CASES
        .iter()
        .filter_map(|(hostname, variables)| plan(as_env(variables), hostname, &[], "x"));
    assert!(planned.count() >= 100);
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn parsers_answer_or_refuse(parts in vec(fragment(), 1..4)) {
        let text = parts.concat();
        let names = hostlist::expand(&text).into_iter().chain(hostfile::parse(&text).map(|list| list.hosts)).flatten();
        for name in names {
            prop_assert!(!name.is_empty() && !name.starts_with('-') && !name.contains([' ', ',', '[', '\n', '\'']), "{name:?}");
        }
        prop_assert!(values::duration(&text).is_none() || text.contains(|c: char| c.is_ascii_digit()));
    }

    /// Two cases laid over each other, damaged, planned with any options, and then planned again
    /// by an inner trainit under a third.
    #[test]
    fn any_job_is_planned_or_refused(
        cases in any::<[Index; 3]>(),
        overlaid in any::<[bool; 2]>(),
        damage in vec((any::<Index>(), any::<Index>(), 0..4, fragment()), 0..3),
        options in [vec(option(), 0..4), vec(option(), 0..2)],
        word in fragment(),
    ) {
        let [(hostname, first), (_, second), (other_host, third)] = cases.map(|case| case.get(&CASES));
        let [adds_second, adds_third] = overlaid;
        let mut variables = if adds_second { second.clone() } else { Vec::new() };
        variables.extend(first.clone());
        for (variable, place, how, text) in damage {
            let (_, value) = variable.get_mut(&mut variables);
            let place = value.floor_char_boundary(place.index(value.len() + 1));
            match how {
                0 => *value = text,
                1 => value.truncate(place),
                2 => value.insert_str(place, &text),
                _ => *value = (place % 4).to_string(),
            }
        }
        if let Some(mut inner) = plan(as_env(&variables), hostname, &options[0], &word) {
            if adds_third {
                inner.extend(as_env(third));
            }
            plan(inner, if adds_third { other_host } else { hostname }, &options[1], "x");
        }
    }
}
