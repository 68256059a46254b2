//! A job in a directory of its own, with only the variables that a test gives it.

mod cluster;
mod live;
pub mod variables;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::rc::Rc;
use std::sync::atomic::{AtomicU16, Ordering};

pub use cluster::Cluster;
pub use live::{Live, Place, await_that};
use serde_json::Value;
use tempfile::TempDir;

use crate::remote::TIMEOUT;

/// `make test` names the static binary.
pub fn binary() -> String {
    std::env::var("TESTED_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_trainit").to_owned())
}

pub fn probe() -> String {
    let probe = Path::new(env!("CARGO_BIN_EXE_trainit")).with_file_name("examples/probe");
    assert!(probe.exists(), "run cargo build --examples first");
    probe.to_str().unwrap().to_owned()
}

/// Says so past the harness's capture. In CI nothing may be skipped.
pub fn skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} can't run: {reason}");
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

pub fn has_program(name: &str) -> bool {
    let is_there = std::env::split_paths(PATH).any(|directory| directory.join(name).exists());
    if !is_there {
        skip(&format!("{name} is not installed"));
    }
    is_there
}

/// Below the range from which the kernel takes ports for outgoing connections.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 12_000 + (std::process::id() % 100) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    // Listening to try one would leave a copy in another test's fork for a moment.
    let tables = ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")));
    let in_use: String = tables.into_iter().flatten().collect();
    ports.find(|port| !in_use.contains(&format!(":{port:04X} "))).unwrap()
}

const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";

#[derive(Clone)]
pub struct Job {
    directory: Rc<TempDir>,
    env: BTreeMap<OsString, OsString>,
    hostname: String,
}

pub fn job() -> Job {
    let job = Job {
        directory: Rc::new(TempDir::new().unwrap()),
        env: BTreeMap::new(),
        hostname: "unlisted".to_owned(),
    };
    let directory = job.path("");
    job.env("PATH", PATH).env("TMPDIR", directory).env("TRAINIT", binary()).env("PROBE", probe())
}

impl Job {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    /// `A=1 B=2`
    pub fn vars(self, variables: &str) -> Self {
        variables
            .split_whitespace()
            .filter_map(|entry| entry.split_once('='))
            .fold(self, |job, (name, value)| job.env(name, value))
    }

    pub fn on(self, hostname: &str) -> Self {
        Self { hostname: hostname.to_owned(), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name.trim_start_matches('/'))
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self
    }

    /// Through `install`, since a file that another thread's fork holds open for writing can't run.
    pub fn script(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let job = self.file("script.text", contents);
        assert!(
            Command::new("install")
                .arg("-D")
                .args([job.path("script.text"), job.path(name)])
                .status()
                .unwrap()
                .success()
        );
        job
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Shell words, in which `trainit` is one that replays this job, and `probe` is the probe.
    pub fn words(&self, line: &str) -> Vec<String> {
        let expand = |word: String| match word.as_str() {
            "trainit" => vec![
                binary(),
                "--root".to_owned(),
                self.path("").display().to_string(),
                "--hostname".to_owned(),
                self.hostname.clone(),
            ],
            "probe" => vec![probe()],
            _ => vec![word],
        };
        shlex::split(line).unwrap().into_iter().flat_map(expand).collect()
    }

    pub fn command(&self, line: &str) -> Command {
        let words = self.words(line);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .envs(&self.env)
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
    }

    pub fn shell(&self, script: &str) -> Finished {
        finish(self.clone().env("SCRIPT", script).command(r#"sh -c 'eval "$SCRIPT"'"#))
    }

    pub fn run(&self, arguments: &str) -> Finished {
        finish(self.command(&format!("trainit {arguments}")))
    }

    #[track_caller]
    pub fn explain(&self, arguments: &str) -> Explained {
        let plan =
            serde_json::from_str(&self.run(&format!("--explain=json {arguments}")).succeeded())
                .unwrap();
        let text = |value: &OsString| value.to_string_lossy().into_owned();
        Explained {
            plan,
            preset: self.env.iter().map(|(name, value)| (text(name), text(value))).collect(),
        }
    }

    /// What a real worker finds.
    #[track_caller]
    pub fn dump(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(arguments).succeeded()).unwrap()
    }

    /// Checks that the job exits 125, says all of `words`, and starts nothing.
    #[track_caller]
    pub fn refused(&self, options: &str, words: &[&str]) {
        self.run(&format!("{options} touch started")).failed(125, words);
        assert!(!self.path("started").exists());
    }
}

pub fn finish(command: Command) -> Finished {
    assert_cmd::Command::from_std(command).timeout(TIMEOUT).output().unwrap().into()
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn failed(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self.said(words)
    }

    #[track_caller]
    pub fn said(self, words: &[&str]) -> Self {
        words.iter().for_each(|word| {
            assert!(self.stderr.contains(word), "no {word:?} in: {}", self.stderr)
        });
        self
    }
}

pub struct Explained {
    pub plan: Value,
    preset: BTreeMap<String, String>,
}

impl Explained {
    /// The value that a worker would find.
    pub fn var(&self, worker: usize, name: &str) -> Option<&str> {
        self.plan["workers"][worker]["env"][name]
            .as_str()
            .or(self.preset.get(name).map(String::as_str))
    }

    pub fn tf_config(&self, worker: usize) -> Value {
        self.var(worker, "TF_CONFIG")
            .map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
    }

    pub fn argv(&self) -> Vec<String> {
        serde_json::from_value(self.plan["workers"][0]["argv"].clone()).unwrap()
    }

    #[track_caller]
    pub fn has_facts(self, facts: Value) -> Self {
        for (name, value) in facts.as_object().unwrap() {
            assert_eq!(&self.plan["job"][name], value, "{name} in {:#}", self.plan);
        }
        self
    }

    /// `A=1 B=`, where an empty value means unset.
    #[track_caller]
    pub fn exports(self, variables: &str) -> Self {
        self.worker_has(0, variables)
    }

    #[track_caller]
    pub fn worker_has(self, worker: usize, variables: &str) -> Self {
        for (name, value) in
            variables.split_whitespace().map(|entry| entry.split_once('=').unwrap())
        {
            assert_eq!(
                self.var(worker, name),
                Some(value).filter(|value| !value.is_empty()),
                "{name} in {:#}",
                self.plan
            );
        }
        self
    }

    #[track_caller]
    pub fn warns(self, word: &str) -> Self {
        assert!(
            self.plan["warnings"].to_string().contains(word),
            "no {word} in {}",
            self.plan["warnings"]
        );
        self
    }

    #[track_caller]
    pub fn has_no_warning(self) -> Self {
        assert_eq!(self.plan["warnings"], serde_json::json!([]));
        self
    }
}

/// A prefix for a command that needs namespaces of its own, if this user may make them.
pub fn unshared(kinds: &str) -> Option<String> {
    let user = if nix::unistd::geteuid().is_root() { "" } else { "--user --map-root-user" };
    Place::Pid1.is_possible().then(|| format!("unshare {user} {kinds}"))
}
