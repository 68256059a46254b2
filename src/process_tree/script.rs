//! What a script's text shows of how it treats signals, jobs and failures.

use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::table::Script;

/// The text after a shell's `-c`.
pub fn inline(argv: &[String]) -> Option<&str> {
    let is_flag = |word: &String| word.starts_with('-') && !word.starts_with("--");
    let flag = argv.iter().skip(1).position(|word| is_flag(word) && word.contains('c'))? + 1;
    argv[flag + 1..].iter().find(|word| !word.starts_with('-')).map(String::as_str)
}

/// Looks for a few words. This is no parser: each answer only breaks a tie.
pub fn skim(text: &str, argv: &[String]) -> Script {
    let mut script = Script::default();
    note_options(&mut script, argv.iter().skip(1).map(String::as_str));
    let mut is_in_function = false;
    // A trap's quoted action may span lines.
    let mut is_in_trap_action = false;
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let words = words_of(line);
        note_commands(&mut script, line, &words);

        let has_trap = words.contains(&"trap");
        if line.contains("()") || words.first() == Some(&"function") {
            is_in_function = true;
        }
        if (is_in_function || is_in_trap_action || has_trap) && words.contains(&"wait") {
            script.trap_may_wait = true;
        }
        if line.split_whitespace().any(|word| word.starts_with('}')) {
            is_in_function = false;
        }
        let has_unpaired_quote = line.matches(['\'', '"']).count() % 2 == 1;
        if has_unpaired_quote {
            is_in_trap_action = has_trap;
        }
        // The signals follow the action's closing quote, which may be on a later line.
        if has_trap || has_unpaired_quote {
            script.traps.0 |= SignalSet::of(&trapped_in(line)).0;
        }
    }
    script
}

fn words_of(line: &str) -> Vec<&str> {
    let is_separator = |c: char| c.is_whitespace() || ";&|(){}'\"".contains(c);
    line.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// Notes what one line shows by itself.
fn note_commands(script: &mut Script, line: &str, words: &[&str]) {
    script.kills |= words.iter().any(|word| ["kill", "pkill", "killall"].contains(word));
    script.waits |= words.contains(&"wait");

    let loops_on_sleep = words.windows(2).any(|pair| pair == ["while", "sleep"]);
    let depends_on_sleep = words.contains(&"sleep") && line.contains("&&");
    script.stops_at_failure |= loops_on_sleep || depends_on_sleep;

    for (index, word) in words.iter().enumerate() {
        if *word == "set" {
            note_options(script, words[index + 1..].iter().copied());
        }
    }
    for command in line.split([';', '&', '|']) {
        let name = command.split_whitespace().find(|word| !["then", "do", "else"].contains(word));
        script.sources |= matches!(name, Some("." | "source"));
    }
}

/// Reads the words after `set`, or after the shell's own name.
fn note_options<'a>(script: &mut Script, mut words: impl Iterator<Item = &'a str>) {
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        if letters.starts_with('-') {
            continue;
        }
        let name = if letters.ends_with('o') { words.next() } else { None };
        script.stops_at_failure |= letters.contains('e') || name == Some("errexit");
        script.controls_jobs |= letters.contains('m') || name == Some("monitor");
    }
}

/// The signals that are the last words of a `trap` command on this line, or follow a quote.
fn trapped_in(line: &str) -> Vec<Signal> {
    let code = line.split(" #").next().unwrap_or_default();
    let is_other_event = |word: &str| ["EXIT", "ERR", "0"].contains(&word.to_uppercase().as_str());
    let mut signals = Vec::new();
    for command in code.split([';', '&', '|']) {
        if command.contains("trap") || command.contains(['\'', '"']) {
            let from_the_end =
                command.split_whitespace().rev().filter(|word| !is_other_event(word));
            signals.extend(from_the_end.map_while(Signal::parse));
        }
    }
    signals
}
