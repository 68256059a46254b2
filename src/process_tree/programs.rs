//! Telling shells, wrappers and copying tools from other programs.
//!
//! A name may speed a stop or spare a process. It never decides that killing one is safe.

use std::time::Duration;

use crate::base::text;
use crate::process_tree::table::Kind;

const SHELLS: [&str; 11] =
    ["sh", "bash", "dash", "ash", "hush", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"];
const WRAPPERS: [&str; 8] =
    ["strace", "time", "timeout", "flock", "setsid", "su", "runuser", "script"];
/// These are wrappers with their `run` subcommand.
const ENVIRONMENT_MANAGERS: [&str; 9] =
    ["conda", "mamba", "micromamba", "uv", "pixi", "pdm", "hatch", "pipenv", "poetry"];
const COPIERS: &str = "cp mv sync tar zip gzip pigz zstd rsync scp sftp curl wget aws s3cmd s5cmd \
                       gsutil gsutil.py gcloud gcloud.py az azure.cli azcopy rclone mc hf \
                       huggingface-cli";
const IDLERS: [&str; 2] = ["sleep", "tail"];
/// One file that is whichever program it is run as.
const MULTI_CALL: [&str; 3] = ["busybox", "coreutils", "toybox"];

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Also takes `-bash`, `bash-static` and `ksh93`.
pub fn is_shell_name(path: &str) -> bool {
    let name = base_name(path).trim_start_matches('-').trim_end_matches("-static");
    SHELLS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-'))
}

/// The words from the script or module on, if Python runs one; otherwise all.
fn past_interpreter(argv: &[String]) -> &[String] {
    match argv {
        [first, rest @ ..] if MULTI_CALL.contains(&base_name(first)) => rest,
        [first, rest @ ..] if base_name(first).starts_with("python") => {
            let is_flag = |word: &&String| word.starts_with('-') && *word != "-c";
            &rest[rest.iter().take_while(is_flag).count()..]
        }
        _ => argv,
    }
}

/// `executable` is empty where trainit may not see it.
pub fn kind(executable: &str, argv: &[String]) -> Kind {
    let [tool, arguments @ ..] = past_interpreter(argv) else {
        return if is_shell_name(executable) { Kind::Shell } else { Kind::Other };
    };
    let tool = base_name(tool);
    let is_python = base_name(&argv[0]).starts_with("python");
    let is_known_only_by_name =
        (executable.is_empty() && !is_python) || MULTI_CALL.contains(&base_name(executable));
    let binary = if is_known_only_by_name { tool } else { base_name(executable) };
    // A user's own program may be called `script` too.
    let is_installed = is_known_only_by_name || executable.contains("bin/");
    let is_wrapper = is_installed && WRAPPERS.contains(&binary);
    let is_manager_running = ENVIRONMENT_MANAGERS.contains(&tool) && is_run(arguments);
    if is_shell_name(binary) {
        Kind::Shell
    } else if is_wrapper || is_manager_running || is_accelerate_launch(tool, arguments) {
        Kind::Wrapper
    } else if is_installed && binary == "xargs" {
        Kind::Runner
    } else if is_installed && IDLERS.contains(&binary) {
        Kind::Idler
    } else if COPIERS.split(' ').any(|copier| copier == tool) {
        Kind::Copier
    } else {
        Kind::Other
    }
}

/// `accelerate launch` counts as a wrapper, since it handles a stop by signalling the data loaders
/// too, which kills the trainer before it saves.
fn is_accelerate_launch(tool: &str, arguments: &[String]) -> bool {
    match tool {
        "accelerate-launch" | "accelerate.commands.launch" => true,
        "accelerate" | "accelerate.commands.accelerate_cli" => {
            arguments.first().is_some_and(|word| word == "launch")
        }
        _ => false,
    }
}

/// Whether `run` comes after nothing but options and their values.
fn is_run(arguments: &[String]) -> bool {
    let Some(run) = arguments.iter().position(|word| word == "run") else { return false };
    let is_option = |index: usize| arguments[index].starts_with('-');
    let is_value = |index: usize| index > 0 && is_option(index - 1);
    (0..run).all(|index| is_option(index) || is_value(index))
}

/// Whether this wrapper runs its command through a shell script of its own, as conda does. If a
/// signal kills that script, conda exits 241.
pub fn has_own_script(name: &str) -> bool {
    name.split(' ').any(|word| ["conda", "mamba"].contains(&word))
}

/// The program, with the script that it runs. Arguments may hold secrets, so they stay out.
pub fn name(argv: &[String]) -> String {
    let mut words: Vec<_> = argv.iter().take(1).collect();
    let rest = past_interpreter(argv);
    if rest.len() < argv.len() {
        words.extend(rest.first());
    } else if argv.first().is_some_and(|first| is_shell_name(first)) {
        words.extend(argv.get(1));
    }
    let words = words.into_iter().filter(|word| !word.starts_with("-c"));
    text::shorten(&words.map(|word| base_name(word)).collect::<Vec<_>>().join(" "), 80)
}

/// How long a `sleep` lasts. `None` for any other program, and for `sleep infinity`.
pub fn sleep_time(argv: &[String]) -> Option<Duration> {
    let (tool, times) = past_interpreter(argv).split_first()?;
    if base_name(tool) != "sleep" {
        return None;
    }
    let mut total = 0.0;
    for time in times {
        total += seconds_in(time)?;
    }
    Duration::try_from_secs_f64(total).ok()
}

/// Reads an argument of `sleep`, such as `90` or `1.5m`.
fn seconds_in(time: &str) -> Option<f64> {
    for (unit, seconds) in [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)] {
        if let Some(number) = time.strip_suffix(unit) {
            return Some(number.parse::<f64>().ok()? * seconds);
        }
    }
    time.parse().ok()
}
