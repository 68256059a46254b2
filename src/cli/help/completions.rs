//! Shell completions.

use std::fmt::Write;

use crate::cli::table::{self, SECTIONS, Spec, Value};

fn takes_path(spec: &Spec) -> bool {
    matches!(spec.value, Value::Required("FILE" | "PATH" | "DIR"))
}

fn spellings(spec: &Spec) -> impl Iterator<Item = String> {
    spec.longs()
        .map(|long| format!("--{long}"))
        .chain(spec.short.map(|letter| format!("-{letter}")))
}

/// The options that are valid before `dmlc-mpi`, or the ones that it adds.
fn specs(is_dmlc: bool) -> impl Iterator<Item = &'static Spec> {
    SECTIONS
        .iter()
        .filter(move |section| section.is_dmlc == is_dmlc)
        .flat_map(|section| section.specs)
}

pub fn bash() -> String {
    let words = |is_dmlc| specs(is_dmlc).flat_map(spellings).collect::<Vec<_>>().join(" ");
    let mut values = String::new();
    for spec in table::all().filter(|spec| matches!(spec.value, Value::Required(_))) {
        let source = if takes_path(spec) {
            "-f".to_owned()
        } else {
            format!("-W '{}'", (spec.choices)().join(" "))
        };
        let _ = writeln!(
            values,
            "    --{}) mapfile -t COMPREPLY < <(compgen {source} -- \"$word\"); return ;;",
            spec.long
        );
    }
    format!(
        r#"_trainit() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} options='{}'
    [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " == *' -- '* ]] && return
    [[ " ${{COMP_WORDS[*]}} " == *' dmlc-mpi '* ]] && options+=' {}'
    case ${{COMP_WORDS[COMP_CWORD-1]}} in
{values}    esac
    if [[ $word == -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word")
    else
        mapfile -t COMPREPLY < <(compgen -c -W dmlc-mpi -- "$word")
    fi
}}
complete -o default -F _trainit trainit
"#,
        words(false),
        words(true)
    )
}

pub fn zsh() -> String {
    let mut script = String::from("#compdef trainit\n_arguments -S \\\n");
    for spec in table::all() {
        let help = spec.help.replace(['[', ']', ':'], " ").replace('\'', "'\\''");
        let action = if takes_path(spec) {
            "_files".to_owned()
        } else {
            format!("({})", (spec.choices)().join(" "))
        };
        let (sign, value) = match spec.value {
            Value::None => ("", String::new()),
            Value::Required(_) => ("=", format!(":value:{action}")),
            Value::Optional(_) => ("=-", format!("::value:{action}")),
        };
        let _ = writeln!(script, "  '*--{}{sign}[{help}]{value}' \\", spec.long);
    }
    script + "  '*::command:_normal'\n"
}

pub fn fish() -> String {
    let mut script = String::from("complete -c trainit -n __fish_use_subcommand -a dmlc-mpi\n");
    for is_dmlc in [false, true] {
        for spec in specs(is_dmlc) {
            let condition = if is_dmlc { " -n '__fish_seen_subcommand_from dmlc-mpi'" } else { "" };
            let short = spec.short.map(|letter| format!(" -s {letter}")).unwrap_or_default();
            let value = match spec.value {
                Value::None => String::new(),
                Value::Required(_) if takes_path(spec) => " -r".to_owned(),
                Value::Required(_) => format!(" -x -a '{}'", (spec.choices)().join(" ")),
                Value::Optional(_) => format!(" -f -a '{}'", (spec.choices)().join(" ")),
            };
            let help = spec.help.replace('\'', "\\'");
            let _ = writeln!(
                script,
                "complete -c trainit{condition} -l {}{short}{value} -d '{help}'",
                spec.long
            );
        }
    }
    script
}
