//! `--help` in each of its forms.

mod completions;
mod manual;
mod markdown;
mod terminal;
mod texts;

pub fn render(form: &str) -> String {
    match form {
        "man" => manual::render(),
        "markdown" => markdown::render(),
        "bash" => completions::bash(),
        "zsh" => completions::zsh(),
        "fish" => completions::fish(),
        "torchrun" => include_str!("../torchrun/help.txt").to_owned(),
        "all" => terminal::all_options(),
        _ => terminal::common_options(),
    }
}
