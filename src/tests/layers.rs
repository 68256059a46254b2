//! Imports flow one way, and the pure modules stay pure.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may import only those after it.
const LAYERS: [&str; 17] = [
    "app",
    "cli",
    "runtime",
    "report",
    "link",
    "supervisor",
    "training",
    "process_tree",
    "plan",
    "setup",
    "framework",
    "detect",
    "mpi",
    "host",
    "job",
    "sys",
    "base",
];
const PURE: [&str; 5] = ["link", "supervisor", "training", "process_tree", "job"];
/// What a pure module may import, beside the other pure ones.
const SHARED: &str = "base";
const IMPURE: [&str; 14] = [
    "nix::",
    "libc::",
    "std::fs",
    "std::io",
    "std::env",
    "std::process",
    "std::thread",
    "TcpStream",
    "::now(",
    ".elapsed(",
    "log::",
    "println!",
    "\"/proc",
    "unsafe",
];

pub fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The top-level modules that `code` names, in a file that lies `depth` modules below the root.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let root = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(code.split(&root).skip(1));
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![path],
    });
    let names = names.map(|name| name.split(|c| !is_name(c)).next().unwrap());
    names.filter(|name| LAYERS.contains(name)).collect()
}

fn faults(layer: &str, code: &str, depth: usize) -> Vec<String> {
    let row = |name: &str| LAYERS.iter().position(|known| *known == name).unwrap();
    let is_pure = PURE.contains(&layer);
    let is_allowed = |name: &&str| {
        row(name) >= row(layer) && (!is_pure || PURE.contains(name) || *name == SHARED)
    };
    let wrong = imports(code, depth).into_iter().filter(|name| !is_allowed(name));
    let impure = IMPURE.into_iter().filter(|word| is_pure && code.contains(word));
    wrong.chain(impure).map(str::to_owned).collect()
}

#[test]
fn no_module_imports_from_above_and_the_pure_ones_touch_no_system() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in sources(&root) {
        let parts: Vec<_> = path.strip_prefix(&root).unwrap().iter().collect();
        let layer = parts[0].to_str().unwrap();
        if ["main.rs", "tests"].contains(&layer) || path.ends_with("sys/entry.rs") {
            continue;
        }
        assert!(LAYERS.contains(&layer), "{} is in no layer", path.display());
        let depth = parts.len() - usize::from(path.ends_with("mod.rs"));
        let found = faults(layer, &fs::read_to_string(&path).unwrap(), depth);
        assert!(found.is_empty(), "{} may not use {found:?}", path.display());
    }
}

#[test]
fn each_spelling_of_a_wrong_import_is_noticed() {
    assert_eq!(faults("plan", "use crate::cli::Options;", 2), ["cli"]);
    assert_eq!(faults("plan", "use crate::{base::text,\n runtime};", 2), ["runtime"]);
    assert_eq!(faults("plan", "super::super::app::main()", 2), ["app"]);
    assert_eq!(faults("supervisor", "crate::sys::f(Instant::now())", 2), ["sys", "::now("]);
    assert!(faults("plan", "use crate::{host, job::Job};", 2).is_empty());
}
