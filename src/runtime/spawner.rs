//! Starting the workers and the `--on-failure` command, and letting go of what only they need.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use log::{debug, warn};
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, chdir, getpid, pipe2};

use super::output::Stream;
use super::program::{self, Command};
use super::terminal::Terminal;
use super::{WorkerCommand, diagnose, is_pid_1};
use crate::base::error::Result;
use crate::base::words;
use crate::host::cpus::CpuList;
use crate::process_tree::programs::is_shell_name;
use crate::setup::limits::OpenFiles;
use crate::sys::spawn::{Setup, spawn};
use crate::sys::{descriptors, runtime};

/// Kills a worker's group if trainit is killed. mpirun and shells end a job with SIGKILL to its
/// process group, which the worker has left, and that signal can't be forwarded.
pub struct KillOnParentExit([OwnedFd; 2]);

impl KillOnParentExit {
    /// As PID 1, trainit takes everything with it anyway.
    pub fn of(leader: Pid) -> Option<Self> {
        let ends = Self((!is_pid_1()).then(|| pipe2(OFlag::O_CLOEXEC).ok())??.into());
        // Whichever end the kernel closes first sets off the other.
        for end in &ends.0 {
            descriptors::kill_group_on_hangup(end.as_fd(), leader).ok()?;
        }
        Some(ends)
    }
}

impl Drop for KillOnParentExit {
    fn drop(&mut self) {
        for end in &self.0 {
            let _ = fcntl(end, FcntlArg::F_SETFL(OFlag::empty()));
        }
    }
}

pub struct Spawner {
    workers: Vec<WorkerCommand>,
    /// Found before the first starts, so that a missing one starts nothing.
    commands: Vec<Result<Command>>,
    hook: Option<Command>,
    environment: Vec<CString>,
    /// The workers' directory, which trainit has already left.
    directory: Option<OwnedFd>,
    is_preparation: bool,
    has_listen_pid: bool,
    pub keeps_terminal: bool,
}

/// The limit on open files before trainit raised its own, which the workers get back.
static ORIGINAL_OPEN_FILES: std::sync::OnceLock<(u64, u64)> = std::sync::OnceLock::new();

/// Returns how many files trainit may now have open.
pub fn raise_open_files() -> u64 {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    ORIGINAL_OPEN_FILES.get_or_init(|| (soft, hard));
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard)
}

/// The limit on open files that the workers get.
pub fn workers_open_files() -> Option<OpenFiles> {
    match ORIGINAL_OPEN_FILES.get() {
        Some(&(soft, hard)) => Some(OpenFiles { soft, hard }),
        None => OpenFiles::current(),
    }
}

pub fn original_open_files() -> Option<(u64, u64)> {
    ORIGINAL_OPEN_FILES.get().copied()
}

pub fn current_directory() -> Option<OwnedFd> {
    open(".", OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).ok()
}

impl Spawner {
    pub fn new(
        workers: Vec<WorkerCommand>,
        mut environment: Vec<CString>,
        hook: &[OsString],
        is_preparation: bool,
    ) -> Result<Self> {
        let is_own = |entry: &CString| {
            let pid = entry.to_bytes().strip_prefix(b"LISTEN_PID=");
            pid.is_some_and(|pid| pid == getpid().to_string().as_bytes())
        };
        let has_listen_pid = environment.extract_if(.., |entry| is_own(entry)).count() > 0;
        let find = |worker: &WorkerCommand| {
            Command::find(&worker.argv, &merged(&environment, &worker.environment, &[]))
        };
        let commands = workers.iter().map(find).collect();
        // A fault in it must show now, not at the failure that it was meant for.
        let hook = (!hook.is_empty())
            .then(|| Command::find_runnable(hook, &merged(&environment, &[], &[]), "--on-failure"));
        if workers.len() > 1 {
            raise_open_files();
        }
        let hook = hook.transpose()?;
        let mut directory = if is_preparation { None } else { current_directory() };
        directory.take_if(|_| chdir("/").is_err());
        Ok(Self {
            workers,
            commands,
            hook,
            environment,
            directory,
            is_preparation,
            has_listen_pid,
            keeps_terminal: false,
        })
    }

    pub fn file(&self, worker: usize) -> Option<&Path> {
        Some(&self.commands.get(worker)?.as_ref().ok()?.file)
    }

    /// The value that this worker gets, unless the driver changes it.
    pub fn variable(&self, worker: usize, name: &str) -> Option<OsString> {
        let mut entries = self.environment.iter().chain(&self.workers.get(worker)?.environment);
        let value =
            entries.find_map(|it| it.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        Some(OsStr::from_bytes(value?).to_owned())
    }

    /// Judged by its file, for when there is no process to ask.
    pub fn is_shell(&self, worker: usize) -> bool {
        self.file(worker)
            .is_some_and(|file| is_script(file) || is_shell_name(&file.to_string_lossy()))
    }

    /// Ctrl-C would end a script's `tee` before its trainer has saved. So trainit keeps the
    /// terminal, and applies its rules to the signal, until the script tries to read.
    fn runs_script(&self, worker: usize) -> bool {
        let arguments =
            || self.workers[worker].argv.iter().skip(1).map(|word| word.to_string_lossy());
        let is_interactive =
            arguments().all(|word| word.starts_with('-')) || arguments().any(|word| word == "-i");
        self.file(worker).is_some_and(is_script) || self.is_shell(worker) && !is_interactive
    }

    pub fn start(
        &self,
        place: usize,
        output: Option<[BorrowedFd; 2]>,
        variables: Vec<(&str, OsString)>,
        terminal: &mut Terminal,
    ) -> Result<Pid> {
        if let Some(Err(error)) =
            self.commands.iter().find(|command| place == 0 && command.is_err())
        {
            return Err(error.clone());
        }
        let (worker, command) =
            (&self.workers[place], self.commands[place].as_ref().map_err(Clone::clone)?);
        let may_take_terminal =
            self.workers.len() == 1 && !self.is_preparation && !self.keeps_terminal;
        let mut foreground = if may_take_terminal { Terminal::for_start() } else { None };
        foreground.take_if(|_| self.runs_script(place));
        let setup = Setup {
            terminal: foreground.as_ref().map(AsFd::as_fd),
            listen_pid: self.has_listen_pid,
            cpus: worker.cpus.as_ref().map(CpuList::to_mask),
            // For a py-spy in `--on-failure`.
            lets_siblings_trace: self.hook.is_some(),
            ..self.setup(output)
        };
        let variables = program::environment(variables);
        let environment = merged(&self.environment, &worker.environment, &variables);
        let result = command.start(&environment, |program| spawn(program, &setup));
        if let Some(error) = setup.binding_error.get() {
            warn!("cannot bind {} to its CPUs: {}", worker.spec.name, error.desc());
        }
        if let Some(fd) = foreground {
            // Even a child that failed to exec has taken it.
            *terminal = Terminal::lent(fd, *result.as_ref().unwrap_or(&getpid()));
        }
        result.inspect(|pid| {
            debug!(
                "started {} as process {pid}: {}",
                worker.spec.name,
                words::for_shell(&worker.argv)
            )
        })
    }

    pub fn start_hook(&self, variables: Vec<(&str, OsString)>) -> Option<Result<Pid>> {
        // Stdout belongs to the workers.
        let setup = self.setup(Some([Stream::Err.fd(); 2]));
        let variables = program::environment(variables);
        let own = match &self.workers[..] {
            [only] => &only.environment[..],
            _ => &[],
        };
        let environment = merged(&self.environment, own, &variables);
        Some(self.hook.as_ref()?.start(&environment, |program| spawn(program, &setup)))
    }

    fn setup<'a>(&'a self, output: Option<[BorrowedFd<'a>; 2]>) -> Setup<'a> {
        let directory = self.directory.as_ref().map(AsFd::as_fd);
        Setup { directory, output, open_files: original_open_files(), ..Setup::default() }
    }

    /// Nothing more will start, so trainit pins no directory, socket or memory for it.
    pub fn release(&mut self) {
        (self.workers, self.environment, self.directory) = Default::default();
        for command in self.commands.iter_mut().flatten() {
            command.release();
        }
        if !self.is_preparation {
            let _ = chdir("/");
            descriptors::close_inherited();
        }
        runtime::release_free_memory();
    }
}

fn is_script(file: &Path) -> bool {
    diagnose::is_plain_script(file)
        || diagnose::interpreter_words(file).iter().any(|word| is_shell_name(word))
}

/// `changes` replace the entries of their names.
fn merged<'a>(shared: &'a [CString], own: &'a [CString], changes: &'a [CString]) -> Vec<&'a CStr> {
    let name = |entry: &'a CString| {
        entry.as_bytes().split_inclusive(|byte| *byte == b'=').next().unwrap_or_default()
    };
    let changed: Vec<_> = changes.iter().map(name).collect();
    let is_kept = |entry: &&CString| !changed.iter().any(|name| entry.as_bytes().starts_with(name));
    shared.iter().chain(own).filter(is_kept).chain(changes).map(CString::as_c_str).collect()
}
