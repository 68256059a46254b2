//! The manual stays true.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Finished, Job, binary, has_program, job};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.chain(["README.md", "docker/README.md"].map(|name| repository().join(name)))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

#[test]
fn the_option_reference_is_the_option_table() {
    assert!(
        page("options.md").contains(&job().run("--help=markdown").succeeded()),
        "paste in the output of trainit --help=markdown"
    );
}

/// A machine with trainit installed, and no GPU to change what it prints.
fn as_a_reader() -> Job {
    let job = job();
    for name in ["trainit", "trainit-torchrun"] {
        std::os::unix::fs::symlink(binary(), job.path(name)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", job.path("").display());
    job.env("PATH", path).env("TRAINIT_ROOT", ".")
}

/// In a `console` block, what follows a `$` line is that command's whole output.
#[test]
fn the_examples_print_what_they_show() {
    let mut examples = 0;
    for (path, text) in pages() {
        for block in text.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next())
        {
            for example in format!("\n{block}").split("\n$ ").skip(1) {
                let joined = example.replace("\\\n", "");
                let (command, expected) = joined.split_once('\n').unwrap_or((&joined, ""));
                let printed = as_a_reader().shell(&format!("{{ {command}; }} 2>&1")).stdout;
                assert_eq!(
                    printed.trim_end(),
                    expected.trim_end(),
                    "{}: {command}",
                    path.display()
                );
                examples += 1;
            }
        }
    }
    assert!(examples >= 5);
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_something_that_the_packages_hold() {
    let root = repository().canonicalize().unwrap();
    let shipped = ["README.md", "LICENSE-MIT", "LICENSE-APACHE", "docs", "docker"];
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_sound = target.canonicalize().is_ok_and(|target| {
                shipped.iter().any(|name| target.starts_with(root.join(name)))
                    && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
            });
            assert!(is_sound, "{}: {link}", path.display());
        }
    }
}

#[test]
fn the_licence_page_names_every_crate_in_the_binary() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--edges=normal,no-proc-macro", "--prefix=none"])
        .current_dir(repository())
        .output()
        .unwrap();
    let (tree, page) = (Finished::from(tree).succeeded(), page("licences.md"));
    assert!(tree.contains("\nnix "));
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        assert!(page.split([' ', ',', '\n']).any(|word| word == name), "{name}");
    }
}

#[test]
fn every_platform_has_an_entry_and_says_how_it_was_verified() {
    let refusal = job().run("--platform ?").stderr;
    let names: Vec<_> = refusal.trim().split("choose from ").nth(1).unwrap().split(", ").collect();
    assert_eq!(names.len(), 36);
    for name in names {
        for title in ["platforms.md", "verification.md"] {
            assert!(page(title).contains(&format!("`{name}`")), "{title} lacks {name}");
        }
    }
}

#[test]
fn the_manual_is_short() {
    let words: usize = pages().map(|(_, text)| text.split_whitespace().count()).sum();
    assert!(words < 16_000, "{words} words");
}

#[test]
fn the_man_page_and_completions_work_in_their_programs() {
    // zsh completes only at a terminal, so zpty gives it one and types the line.
    let zsh = r#"mkdir functions && mv page functions/_trainit && zsh -fc '
        zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell "fpath+=(functions); autoload compinit; compinit -u -D"
        zpty -w shell "trainit() { print -r -- \$@ >completed }"
        zpty -w shell "trainit --wait$(print "\t"); exit"
        zpty -r shell >/dev/null
        cat completed'"#;
    let checks = [
        ("man", "MANWIDTH=200 man --warnings -l page"),
        (
            "bash",
            "bash -c '. ./page; COMP_WORDS=(trainit --wait); COMP_CWORD=1; _trainit; echo \
             $COMPREPLY'",
        ),
        ("zsh", zsh),
        ("fish", "HOME=. fish -c 'source page; complete -C \"trainit --wait\"'"),
    ];
    for (form, check) in checks.into_iter().filter(|(program, _)| has_program(program)) {
        let finished = job().shell(&format!("$TRAINIT --help={form} >page && {check}"));
        assert!(
            finished.stdout.contains("--wait-peers") && finished.stderr.is_empty(),
            "{form}: {finished:?}"
        );
    }
}
