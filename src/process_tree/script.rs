//! What a shell's text shows of its habits.

use crate::base::signal::{Signal, SignalSet};
use crate::process_tree::table::Script;

/// The text after a shell's `-c`.
pub fn inline(argv: &[String]) -> Option<&str> {
    let is_flag = |word: &String| word.starts_with('-') && !word.starts_with("--");
    let place = argv.iter().skip(1).position(|word| is_flag(word) && word.contains('c'))?;
    argv[place + 2..].iter().find(|word| !word.starts_with('-')).map(String::as_str)
}

/// Looks for a few words. This is no parser: each answer only breaks a tie.
pub fn skim(text: &str, argv: &[String]) -> Script {
    let mut script = Script::default();
    note_options(&mut script, argv.iter().skip(1).map(String::as_str));
    let (mut is_in_function, mut is_in_action) = (false, false);
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let is_gap = |c: char| c.is_whitespace() || ";&|(){}'\"".contains(c);
        let words: Vec<_> = line.split(is_gap).filter(|word| !word.is_empty()).collect();
        script.kills |= words.iter().any(|word| ["kill", "pkill", "killall"].contains(word));
        script.waits |= words.contains(&"wait");
        is_in_function |= line.contains("()") || words.first() == Some(&"function");
        let is_deferred = is_in_function || is_in_action || words.contains(&"trap");
        script.trap_may_wait |= is_deferred && words.contains(&"wait");
        is_in_function &= !line.split_whitespace().any(|word| word.starts_with('}'));
        let has_open_quote = line.matches(['\'', '"']).count() % 2 == 1;
        if has_open_quote {
            is_in_action = words.contains(&"trap");
        }
        script.minds_failure |= words.windows(2).any(|pair| pair == ["while", "sleep"])
            || words.contains(&"sleep") && line.contains("&&");
        for (place, _) in words.iter().enumerate().filter(|(_, word)| **word == "set") {
            note_options(&mut script, words[place + 1..].iter().copied());
        }
        let mut commands = line.split([';', '&', '|']).flat_map(|command| {
            command.split_whitespace().find(|word| !["then", "do", "else"].contains(word))
        });
        script.sources |= commands.any(|command| [".", "source"].contains(&command));
        // A trap's action may span lines, and end with its closing quote.
        if words.contains(&"trap") || has_open_quote {
            script.traps.0 |= SignalSet::of(&trapped_in(line)).0;
        }
    }
    script
}

/// Reads the words after `set`, or after the shell's own name.
fn note_options<'a>(script: &mut Script, mut words: impl Iterator<Item = &'a str>) {
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        if letters.starts_with('-') {
            continue;
        }
        let name = letters.ends_with('o').then(|| words.next()).flatten();
        script.minds_failure |= letters.contains('e') || name == Some("errexit");
        script.controls_jobs |= letters.contains('m') || name == Some("monitor");
    }
}

/// The signals that end a command of this line.
fn trapped_in(line: &str) -> Vec<Signal> {
    let is_other_event = |word: &&str| ["EXIT", "ERR", "0"].contains(&&*word.to_uppercase());
    let commands = line.split(" #").take(1).flat_map(|code| code.split([';', '&', '|']));
    let commands =
        commands.filter(|command| command.contains("trap") || command.contains(['\'', '"']));
    let last_words = |command| str::split_whitespace(command).rev().filter(|w| !is_other_event(w));
    commands.flat_map(|command| last_words(command).map_while(Signal::parse)).collect()
}
