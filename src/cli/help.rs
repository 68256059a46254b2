//! `--help`, and the option reference of the manual.

use std::fmt::Write;

use super::table::{self, SECTIONS, Spec};
use super::{completions, manual};

pub const SUMMARY: &str = "run one training image unchanged on every platform";
pub const EXAMPLES: [(&str, &str); 4] = [
    ("trainit --nproc gpu --keep-alive python train.py", "a worker per GPU, kept alive"),
    ("trainit --hosts a,b --nproc gpu python train.py", "a job on hosts a and b"),
    ("trainit --explain python train.py", "show the job, start nothing"),
    ("trainit-torchrun --nproc-per-node 8 train.py", "torchrun's command line"),
];
/// Each with a meaning that fits on its line.
const COMMON: &[(&str, &str)] = &[
    ("keep-alive", "Restart after crashes and hangs."),
    ("nproc", "Workers to start on this node."),
    ("hosts", "The nodes, if the platform doesn't list them."),
    ("wait-peers", "How long to wait for the other nodes."),
    ("source", "A set-up script to source first."),
    ("label", "Put the rank before each line of output."),
    ("stop-before", "Save and exit 75 before the time limit."),
    ("status", "Show the state of the running job."),
    ("stacks", "Show where each of its ranks stands."),
    ("grace", "Time from a stop signal to SIGKILL."),
    ("explain", "Show the job and where each fact came from."),
];
pub const USAGE: [&str; 2] = [
    "trainit [OPTION]... [--] [COMMAND [ARG]...]",
    "trainit dmlc-mpi -n WORKERS [-s SERVERS] [OPTION]... COMMAND [ARG]...",
];
pub const DESCRIPTION: &str = "trainit reads the platform's description of the job, exports what \
                               TensorFlow, PyTorch, JAX and DMLC need, starts the command, \
                               forwards signals to it and reaps orphans.";
pub const NOTES: [&str; 3] = [
    "Each option --foo-bar has the variable TRAINIT_FOO_BAR; the flag wins. --help, \
     --version and --install have none. TRAINIT_LOG filters the log. Durations take ms, s, m or \
     h; a bare number is seconds.",
    "In the command, %{TRAINIT_JOB_NODE_RANK} and any other TRAINIT_JOB_ variable is replaced, \
     without a shell.",
    "The exit status is the command's own, 128+n after signal n, 75 after a pause, 124 after a hang, 125 for trainit's errors, 126 \
     for a command that can't run and 127 for one that isn't found.",
];

const WIDTH: usize = 80;
const HELP_COLUMN: usize = 32;

pub fn render(form: &str) -> String {
    match form {
        "man" => manual::render(),
        "markdown" => markdown(),
        "bash" => completions::bash(),
        "zsh" => completions::zsh(),
        "fish" => completions::fish(),
        "torchrun" => include_str!("torchrun/help.txt").to_owned(),
        "all" => all_options(),
        _ => common_options(),
    }
}

fn common_options() -> String {
    let mut page = String::from("Examples:\n");
    for (command, meaning) in EXAMPLES {
        let _ = writeln!(page, "  {command:48} {meaning}");
    }
    let _ = writeln!(page, "\nUsage: {}\n\nCommon options:", USAGE[0]);
    for (long, meaning) in COMMON {
        page.extend(table::all().find(|spec| spec.long == *long).map(|spec| entry(spec, meaning)));
    }
    page + "\nEach option --foo-bar has the variable TRAINIT_FOO_BAR.\nFor every option, run \
            trainit --help=all.\n"
}

fn entry(spec: &Spec, meaning: &str) -> String {
    format!("  {:1$} {2}\n", spec.synopsis(), HELP_COLUMN - 3, wrap(meaning, HELP_COLUMN))
}

fn all_options() -> String {
    let mut page =
        format!("Usage: {}\n       {}\n\n{}\n", USAGE[0], USAGE[1], wrap(DESCRIPTION, 0));
    for section in &SECTIONS {
        let _ = writeln!(page, "\n{}:", section.title);
        page.extend(section.specs.iter().map(|spec| entry(spec, &spec.meaning())));
    }
    for note in NOTES {
        let _ = writeln!(page, "\n{}", wrap(note, 0));
    }
    page
}

fn wrap(text: &str, indent: usize) -> String {
    let (mut wrapped, mut column) = (String::new(), indent);
    for word in text.split_whitespace() {
        if column > indent && column + 1 + word.len() > WIDTH {
            let _ = write!(wrapped, "\n{:indent$}", "");
            column = indent;
        } else if column > indent {
            wrapped.push(' ');
            column += 1;
        }
        wrapped.push_str(word);
        column += word.len();
    }
    wrapped
}

fn markdown() -> String {
    let row = |spec: &Spec| {
        let variable =
            spec.variable_name().map(|variable| format!("`{variable}`")).unwrap_or_default();
        format!("| `{}` | {variable} | {} |\n", spec.synopsis().replace('|', "\\|"), spec.meaning())
    };
    let table = |section: &table::Section| {
        let rows: String = section.specs.iter().map(row).collect();
        format!("### {}\n\n| Option | Variable | Meaning |\n|---|---|---|\n{rows}", section.title)
    };
    SECTIONS.iter().map(table).collect::<Vec<_>>().join("\n")
}
