//! Settings of the C library, and limits of the process.

use nix::libc;
use nix::sys::resource::{Resource, getrlimit};

/// Keeps a static `getaddrinfo` from loading the image's `libnss_*`, which may not match it.
pub fn resolve_by_files_and_dns_only() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                order: *const libc::c_char,
            ) -> i32;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both are C strings, and this runs once, before any thread resolves a name.
        ONCE.call_once(|| unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
            // Otherwise each resolving thread reserves 64 MiB of address space.
            libc::mallopt(libc::M_ARENA_MAX, 1);
        });
    }
}

/// Returns what planning allocated to the kernel.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: they read the heap's totals, and touch only memory that is already free.
    unsafe {
        // A small job would shrink its heap only to grow it again.
        if libc::mallinfo().arena > 512 << 10 {
            libc::malloc_trim(0);
        }
    }
}

/// How many bytes of arguments and variables `exec` accepts.
pub fn exec_size_limit() -> usize {
    let stack = getrlimit(Resource::RLIMIT_STACK).map_or(u64::MAX, |(soft, _)| soft);
    // A quarter of the stack, but no more than its usual size gives: children may lower theirs.
    (stack / 4).clamp(128 << 10, 2 << 20) as usize
}

/// How many processors this process may run on.
pub fn usable_cpus() -> Option<usize> {
    let mut mask = [0u64; 64];
    // SAFETY: the pointer and the size describe `mask`.
    let result =
        unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    if result != 0 {
        return None;
    }
    Some(mask.iter().map(|bits| bits.count_ones() as usize).sum())
}

pub fn random_bytes() -> nix::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    // SAFETY: the pointer and the length describe `bytes`. A request this small is never cut short.
    nix::errno::Errno::result(unsafe {
        libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0)
    })?;
    Ok(bytes)
}

/// Blanks a variable where the kernel put it, which is what `/proc/PID/environ` shows.
pub fn erase_variable(name: &str) {
    let Ok(name) = std::ffi::CString::new(name) else { return };
    // SAFETY: `getenv` points into the process's own stack, at a C string that is writable and
    // that nothing borrows: trainit copies its variables at the start, and never sets one.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        if !value.is_null() {
            value.write_bytes(0, libc::strlen(value));
        }
    }
}
