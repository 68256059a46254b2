//! The recorded environments in `tests/cases`, each with the facts that it must give.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Job, job};

fn cases() -> Vec<(Value, Job)> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cases")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = files.filter(|file| {
        file.extension().is_some_and(|extension| extension == "json")
            && !file.ends_with("hostlists.json")
    });
    let cases = files.flat_map(|file| {
        serde_json::from_slice::<Vec<Value>>(&std::fs::read(file).unwrap()).unwrap()
    });
    let set_up = |case: Value| {
        let entries = |key: &str| {
            case[key]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name, value.as_str().unwrap()))
        };
        let with_env = entries("env")
            .fold(job().on(case["hostname"].as_str().unwrap()), |job, (name, value)| {
                job.env(name, value)
            });
        let job = entries("files").fold(with_env, |job, (name, text)| job.file(name, text));
        (case, job)
    };
    cases.map(set_up).collect()
}

#[test]
fn every_case_gives_its_facts() {
    let cases = cases();
    assert!(cases.len() >= 155);
    for (case, job) in cases {
        println!("{}", case["name"]);
        let mut expected = case["expect"].as_object().unwrap().clone();
        if let Some(variable) = expected.remove("error") {
            job.refused("", &[variable.as_str().unwrap(), "--platform local"]);
            job.explain("--platform local").has_facts(json!({"platforms": ["local"]}));
            continue;
        }
        let mut explained = job.explain("--args params true");
        assert!(explained.plan["job"]["platforms"].as_array().unwrap().contains(&case["platform"]));
        if let Some(warning) = expected.remove("warning") {
            explained = explained.warns(warning.as_str().unwrap());
        }
        if let Some(config) = expected.remove("tf_config") {
            assert_eq!(explained.tf_config(0), config);
        }
        if let Some(arguments) = expected.remove("param_args") {
            assert_eq!(json!(explained.argv()[1..]), arguments);
        }
        explained.has_facts(expected.into());
    }
}

#[test]
fn a_second_trainit_changes_nothing() {
    for (case, job) in cases().into_iter().filter(|(case, _)| case["expect"]["error"].is_null()) {
        let workers_variables = |options: &str| {
            let mut env = job.dump(&format!("{options} probe dump"))["env"].take();
            env.as_object_mut().unwrap().retain(|name, _| {
                name != "TRAINIT_JOB_PRIVATE" && !name.starts_with("OMPI_TRAINIT_")
            });
            env
        };
        let once = workers_variables("--env-file none");
        let twice = workers_variables("--env-file none trainit --env-file none");
        assert_eq!(once, twice, "{}", case["name"]);
    }
}
