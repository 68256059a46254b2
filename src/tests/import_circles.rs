//! The files of a folder don't import each other in circles.
//!
//! A subfolder counts as one file. A folder's `mod.rs` is no part of a circle, since its files may
//! use the types that it defines, but a name that it only passes on counts for the file behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::layers::sources;

/// A path such as `crate::cli::table`, without the `crate`.
type ModulePath = Vec<String>;
/// The code of each file, by its module.
type Modules = BTreeMap<ModulePath, String>;
/// For each file of one folder, the others that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// Names, `::` and single characters, without comments and without a module of tests.
fn tokens(code: &str) -> Vec<&str> {
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next() {
            let length = if is_in_name(first) {
                rest.find(|c| !is_in_name(c)).unwrap_or(rest.len())
            } else if rest.starts_with("::") {
                2
            } else {
                first.len_utf8()
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// Reads a path, or a tree of paths such as `a::{b, c::d}`, that continues `path`. Returns the
/// tokens after it.
fn read_paths<'a>(
    mut path: ModulePath,
    tokens: &'a [&'a str],
    found: &mut Vec<ModulePath>,
) -> &'a [&'a str] {
    let [first, rest @ ..] = tokens else { return tokens };
    match *first {
        "{" => {
            let mut rest = rest;
            loop {
                rest = match rest {
                    [] => return rest,
                    ["}", after @ ..] => return after,
                    [",", after @ ..] | ["as", _, after @ ..] => after,
                    _ => read_paths(path.clone(), rest, found),
                };
            }
        }
        "crate" => path.clear(),
        "super" => path.truncate(path.len().saturating_sub(1)),
        "self" => {}
        name => path.push(name.to_owned()),
    }
    if let ["::", after @ ..] = rest {
        return read_paths(path, after, found);
    }
    found.push(path);
    rest
}

/// Every path that follows `use`, or starts with `crate` or `super`, in the code of `module`.
fn paths_in(module: &[String], code: &str) -> Vec<ModulePath> {
    let tokens = tokens(code);
    let mut found = Vec::new();
    let mut rest = tokens.as_slice();
    while !rest.is_empty() {
        rest = match rest {
            ["use", after @ ..] => read_paths(module.to_vec(), after, &mut found),
            ["crate" | "super", "::", ..] => read_paths(module.to_vec(), rest, &mut found),
            _ => &rest[1..],
        };
    }
    found
}

/// The file of `folder` that `path` leads into, directly or through a `use` in its `mod.rs`.
fn file_behind(modules: &Modules, folder: &[String], path: &[String]) -> Option<String> {
    let file_of = |path: &[String]| {
        let name = path.strip_prefix(folder)?.first()?;
        if modules.contains_key(&path[..=folder.len()]) { Some(name.clone()) } else { None }
    };
    if let Some(file) = file_of(path) {
        return Some(file);
    }
    let name = path.strip_prefix(folder)?.first()?;
    let mut passed_on = paths_in(folder, &modules[folder]);
    passed_on.retain(|source| source.last() == Some(name));
    passed_on.iter().find_map(|source| file_of(source))
}

fn imports_by_folder(modules: &Modules) -> BTreeMap<ModulePath, Imports> {
    let mut folders: BTreeMap<ModulePath, Imports> = BTreeMap::new();
    for (module, code) in modules {
        for path in paths_in(module, code) {
            // The root is left out, since the layers order what lies in it.
            for depth in 1..module.len() {
                let (folder, own) = (&module[..depth], &module[depth]);
                if let Some(other) = file_behind(modules, folder, &path)
                    && other != *own
                {
                    let imports = folders.entry(folder.to_vec()).or_default();
                    imports.entry(own.clone()).or_default().insert(other);
                }
            }
        }
    }
    folders
}

/// The files that `start` imports, directly or through others.
fn reachable<'a>(imports: &'a Imports, start: &str) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut waiting = vec![start];
    while let Some(file) = waiting.pop() {
        for other in imports.get(file).into_iter().flatten() {
            if reached.insert(other.as_str()) {
                waiting.push(other);
            }
        }
    }
    reached
}

/// Each group of files that all lead to each other, as in `cli: help manual`.
fn circles(modules: &Modules) -> Vec<String> {
    let mut circles = BTreeSet::new();
    for (folder, imports) in imports_by_folder(modules) {
        for file in imports.keys() {
            let mut members = Vec::from_iter(reachable(&imports, file));
            members.retain(|other| reachable(&imports, other).contains(file.as_str()));
            if !members.is_empty() {
                circles.insert(format!("{}: {}", folder.join("/"), members.join(" ")));
            }
        }
    }
    circles.into_iter().collect()
}

/// `file` is relative to `src`.
fn module_of(file: &str) -> ModulePath {
    let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
    path.split('/').map(str::to_owned).collect()
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = Modules::new();
    for path in sources(&root) {
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if file.ends_with(".rs") && !file.starts_with("tests/") {
            modules.insert(module_of(file), fs::read_to_string(&path).unwrap());
        }
    }
    assert_eq!(circles(&modules), Vec::<String>::new());
}

#[test]
fn a_circle_is_found_however_its_imports_are_spelled() {
    // `one` imports `two`, which imports `three`. The code of `three/deep.rs` may close the circle.
    let circles_with = |code: &str| {
        let files = [
            ("top/mod.rs", "pub use one::{First, Other}; pub struct Shared;"),
            ("top/one.rs", "use super::two::Second;"),
            ("top/two.rs", "use super::{Shared, three};"),
            ("top/three/mod.rs", ""),
            ("top/three/deep.rs", code),
        ];
        circles(&files.map(|(file, code)| (module_of(file), code.to_owned())).into())
    };
    for closing in [
        "use super::super::one::First;",
        "use crate::top::one;",
        "use crate::{base::text as words, top::{\n    one::{self},\n}};",
        "use crate::top::First;",
        "fn f() { crate::top::one::run() }",
    ] {
        assert_eq!(circles_with(closing), ["top: one three two"], "{closing}");
    }
    assert_eq!(circles_with("use crate::top::two;"), ["top: three two"]);
    for harmless in ["use crate::top::Shared;", "/// See crate::top::one.", "use super::one;"] {
        assert!(circles_with(harmless).is_empty(), "{harmless}");
    }
}
