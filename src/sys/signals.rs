//! Masks, dispositions and sending, for all 64 signals.

use std::ptr::{null, null_mut};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;

use crate::base::signal::{Signal, SignalSet};

const SET_BYTES: usize = size_of::<u64>();

fn change_mask(how: i32, set: SignalSet) -> SignalSet {
    let mut before = SignalSet::NONE;
    // SAFETY: both pointers are to sets of the stated size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &set.0, &mut before.0, SET_BYTES) };
    before
}

/// Returns the mask that was in force.
pub fn set_mask(set: SignalSet) -> SignalSet {
    change_mask(libc::SIG_SETMASK, set)
}

pub fn unblock(set: SignalSet) {
    change_mask(libc::SIG_UNBLOCK, set);
}

pub fn is_pending(signal: Signal) -> bool {
    let mut pending = SignalSet::NONE;
    // SAFETY: the pointer is to a set of the stated size.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &mut pending.0, SET_BYTES) };
    pending.contains(signal)
}

/// The kernel's `sigaction`: the handler comes first, and all zeros mean the default action.
type Action = [usize; 4];

pub fn restore_default(signal: Signal) {
    let action: Action = [0; 4];
    // SAFETY: the kernel only reads `action`, which is as large as its own struct.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal.0, &action, null_mut::<Action>(), SET_BYTES)
    };
}

pub fn is_ignored(signal: Signal) -> bool {
    let mut action: Action = [0; 4];
    // SAFETY: the kernel only writes `action`, which is as large as its own struct.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal.0, null::<Action>(), &mut action, SET_BYTES)
    };
    action[0] == libc::SIG_IGN
}

pub fn send(process: Pid, signal: Signal) -> nix::Result<()> {
    // 0 would mean trainit's own group, and a negative number another group or every process.
    if process.as_raw() <= 0 {
        return Err(Errno::ESRCH);
    }
    kill(process.as_raw(), signal)
}

pub fn send_to_group(leader: Pid, signal: Signal) -> nix::Result<()> {
    // Negated, 0 would mean trainit's own group, and 1 every process.
    if leader.as_raw() <= 1 {
        return Err(Errno::ESRCH);
    }
    kill(-leader.as_raw(), signal)
}

fn kill(target: libc::pid_t, signal: Signal) -> nix::Result<()> {
    // SAFETY: kill takes no pointer.
    Errno::result(unsafe { libc::kill(target, signal.0) }).map(drop)
}

pub fn receive_when_parent_dies(signal: Signal) -> nix::Result<()> {
    // SAFETY: this request takes no pointer.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal.0 as libc::c_ulong) })
        .map(drop)
}
