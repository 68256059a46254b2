//! The normalized `TRAINIT_JOB_*` variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::base::env::Variables;
use crate::base::json::Json;
use crate::base::text;
use crate::framework::tf::Document;
use crate::job::{Address, Fact, Job, Known, VARIABLE_PREFIX, variable_name};

const FAMILIES: [&str; 4] = ["INPUT_", "OUTPUT_", "META_", "PARAM_"];
const OTHERS: [&str; 4] = ["PARAMS", "WORKER_HOSTS", "PS_HOSTS", "ENV_FILE"];

pub fn is_fact_variable(variable: &[u8]) -> bool {
    let Some(name) = variable.strip_prefix(VARIABLE_PREFIX.as_bytes()).map(String::from_utf8_lossy)
    else {
        return false;
    };
    let nothing = Job::default();
    let mut facts = nothing.shared_facts().into_iter().chain(nothing.own_facts());
    FAMILIES.iter().any(|family| name.starts_with(family))
        || OTHERS.contains(&&*name)
        || facts.any(|(fact, _)| variable_name(fact) == name)
}

pub fn own(job: &Job) -> impl Iterator<Item = (String, OsString)> {
    job.own_facts().into_iter().filter_map(variable)
}

pub fn shared(job: &Job, tf: Option<&Document>, warnings: &mut Vec<String>) -> Variables {
    let mut variables: Variables = job.shared_facts().into_iter().filter_map(variable).collect();
    let mut add = |name: &str, value: String| {
        variables.insert(format!("{VARIABLE_PREFIX}{name}"), value.into())
    };
    if let Some(Document { cluster, .. }) = tf
        && (job.hosts.is_some() || !job.is_alone())
    {
        for (name, list) in [
            ("WORKER_HOSTS", address_list(cluster.trainers())),
            ("PS_HOSTS", address_list(cluster.ps.iter())),
        ] {
            if !list.is_empty() {
                add(name, list);
            }
        }
    }
    let data = &job.data;
    if let Some(params) = data.params.value() {
        add("PARAMS", Json::Object(params.clone()).to_string());
    }

    for (family, named) in FAMILIES.into_iter().zip([&data.inputs, &data.outputs, &data.meta]) {
        variables.extend(one_each(
            family,
            named.iter().map(|(name, fact)| (name, fact.value.clone())),
            warnings,
        ));
    }
    let params =
        data.params.value().into_iter().flatten().map(|(name, value)| (name, value.plain().into()));
    variables.extend(one_each("PARAM_", params, warnings));
    variables
}

pub fn address_list<'a>(addresses: impl Iterator<Item = &'a Address>) -> String {
    use std::fmt::Write;
    addresses.fold(String::new(), |mut list, address| {
        let separator = if list.is_empty() { "" } else { "," };
        let _ = write!(list, "{separator}{address}");
        list
    })
}

fn variable((name, fact): (&str, Option<Fact<Json>>)) -> Option<(String, OsString)> {
    let value = fact?.value;
    let list = value
        .items()
        .map(|items| items.iter().filter_map(Json::as_str).collect::<Vec<_>>().join(","));
    Some((
        format!("{VARIABLE_PREFIX}{}", variable_name(name)),
        list.unwrap_or_else(|| value.plain()).into(),
    ))
}

/// A variable for each named value. Where two names would share a variable, neither gets it.
fn one_each<'a>(
    family: &str,
    named: impl Iterator<Item = (&'a String, OsString)>,
    warnings: &mut Vec<String>,
) -> Variables {
    let mut claims: BTreeMap<String, (Vec<&String>, OsString)> = BTreeMap::new();
    for (name, value) in named {
        claims
            .entry(format!("{VARIABLE_PREFIX}{family}{}", variable_name(name)))
            .or_insert((Vec::new(), value))
            .0
            .push(name);
    }
    claims.retain(|variable, (names, _)| {
        if names.len() > 1 {
            warnings.push(format!(
                "{variable} is not set, since it could mean any of {}; rename one",
                text::some_of(names)
            ));
        }
        names.len() == 1
    });
    claims.into_iter().map(|(variable, (_, value))| (variable, value)).collect()
}
