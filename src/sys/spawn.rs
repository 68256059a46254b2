//! Starting a program with a clean slate of signals.
//!
//! `posix_spawn` can't hand over the terminal, restore a limit or learn the child's pid before
//! `exec`, and `fork` would copy page tables for nothing.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{self, Pid};

use super::signals;
use crate::base::signal::{Signal, SignalSet};

/// Unoptimized code needs a larger stack.
const CHILD_STACK_BYTES: usize = if cfg!(debug_assertions) { 64 << 10 } else { 8 << 10 };

pub struct Program<'a> {
    pub path: &'a CStr,
    pub argv: &'a [&'a CStr],
    pub env: &'a [&'a CStr],
}

#[derive(Default)]
pub struct Setup<'a> {
    pub directory: Option<BorrowedFd<'a>>,
    /// A terminal whose foreground the child takes.
    pub terminal: Option<BorrowedFd<'a>>,
    /// A replacement for stdin.
    pub input: Option<BorrowedFd<'a>>,
    /// Replacements for stdout and stderr.
    pub output: Option<[BorrowedFd<'a>; 2]>,
    /// The soft and hard limit on open files, if trainit has raised its own.
    pub open_files: Option<(u64, u64)>,
    /// Adds `LISTEN_PID` with the child's pid, for socket activation.
    pub listen_pid: bool,
    /// The CPUs that the child is bound to.
    pub cpus: Option<CpuSet>,
    /// Why the child could not be bound. It runs all the same.
    pub binding_error: Cell<Option<Errno>>,
    /// Under Yama only a parent may trace a process. This lets trainit's other children do so too.
    pub lets_siblings_trace: bool,
}

/// What the child needs for `exec`, and where it leaves its error.
struct Handover<'a> {
    path: &'a CStr,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    setup: &'a Setup<'a>,
    error: Option<Errno>,
}

fn pointers(strings: &[&CStr]) -> Vec<*const c_char> {
    // Two nulls, so that the child can add one entry without allocating.
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null(); 2]).collect()
}

impl<'a> Handover<'a> {
    fn new(program: &Program<'a>, setup: &'a Setup<'a>) -> Self {
        let argv = pointers(program.argv);
        let env = pointers(program.env);
        Self { path: program.path, argv, env, setup, error: None }
    }

    fn exec(&self) -> Errno {
        for number in 1..=Signal::LAST {
            signals::restore_default(Signal(number));
        }
        signals::set_mask(SignalSet::NONE);
        // SAFETY: both arrays end in null and point to strings that outlive this call.
        unsafe { libc::execve(self.path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
        Errno::last()
    }

    /// Runs in the child, in the parent's memory, so it must not allocate or lock.
    fn become_program(&mut self) -> nix::Result<Errno> {
        let own = unistd::getpid();
        // A sandbox may refuse these two, and the program is still worth running.
        let _ = unistd::setpgid(own, own);
        if let Some(terminal) = self.setup.terminal {
            let _ = unistd::tcsetpgrp(terminal, own);
        }
        if let Some(directory) = self.setup.directory {
            unistd::fchdir(directory)?;
        }
        if let Some(input) = self.setup.input {
            redirect(libc::STDIN_FILENO, input)?;
        }
        if let Some([stdout, stderr]) = self.setup.output {
            redirect(libc::STDOUT_FILENO, stdout)?;
            redirect(libc::STDERR_FILENO, stderr)?;
        }
        if let Some((soft, hard)) = self.setup.open_files {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        }
        if let Some(cpus) = &self.setup.cpus {
            self.setup.binding_error.set(sched_setaffinity(own, cpus).err());
        }
        if self.setup.lets_siblings_trace {
            let parent = unistd::getppid().as_raw() as libc::c_ulong;
            // SAFETY: the call takes only numbers. Without Yama it fails, and is not needed.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, parent, 0, 0, 0) };
        }
        let mut variable = [0u8; 32];
        if self.setup.listen_pid && write!(&mut variable[..], "LISTEN_PID={own}").is_ok() {
            let spare = self.env.len() - 2;
            self.env[spare] = variable.as_ptr().cast();
        }
        Ok(self.exec())
    }
}

/// Only for the child: makes the descriptor `stream` a copy of `replacement`.
fn redirect(stream: c_int, replacement: BorrowedFd) -> nix::Result<()> {
    // SAFETY: this changes only the child's own table of descriptors.
    Errno::result(unsafe { libc::dup2(replacement.as_raw_fd(), stream) }).map(drop)
}

extern "C" fn run_child(handover: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed its own `Handover`, and is suspended until this child execs or ends.
    let handover = unsafe { &mut *handover.cast::<Handover>() };
    let (Ok(error) | Err(error)) = handover.become_program();
    handover.error = Some(error);
    127
}

/// Starts `program` as the leader of a new process group.
pub fn spawn(program: &Program, setup: &Setup) -> nix::Result<Pid> {
    let mut handover = Handover::new(program, setup);
    let mut stack = [MaybeUninit::<u128>::uninit(); CHILD_STACK_BYTES / size_of::<u128>()];
    let stack_top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // No handler of the parent may run in the child.
    let mask = signals::set_mask(SignalSet::ALL);
    // SAFETY: the child has its own aligned stack, and CLONE_VFORK keeps this thread, and so that
    // stack and `handover`, untouched until the child has left this memory.
    let child =
        unsafe { libc::clone(run_child, stack_top.cast(), flags, (&raw mut handover).cast()) };
    let child = Errno::result(child).map(Pid::from_raw);
    signals::set_mask(mask);
    let child = child?;
    if let Some(error) = handover.error {
        let _ = nix::sys::wait::waitpid(child, None);
        return Err(error);
    }
    Ok(child)
}

/// Replaces trainit with `program`. Returns only if that fails.
pub fn exec(program: &Program) -> Errno {
    let error = Handover::new(program, &Setup::default()).exec();
    signals::set_mask(SignalSet::ALL);
    error
}
