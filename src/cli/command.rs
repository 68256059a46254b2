//! A command as the value of an option: a JSON list, or words as a shell would split them.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::spec::Given;
use crate::base::error::Result;
use crate::base::json::Json;
use crate::base::{shell, text};
use crate::job::Input;

pub fn words(given: &Given) -> Result<Vec<OsString>> {
    let bytes = match given.value.to_str() {
        Some(text) => tidy(text, given.is_variable).into_bytes(),
        None => given.value.as_bytes().to_vec(),
    };
    let input = Input::new(&given.name, &String::from_utf8_lossy(&bytes));
    // `[ -f done ]` is the shell's test, and no list.
    let is_json = bytes.starts_with(b"[") && !bytes.starts_with(b"[ -");
    let words = if is_json { json_words(&input)? } else { shell_words(&bytes, &input)? };
    if words.is_empty() {
        return Err(input.fault("no command", "give one, such as 'python train.py'"));
    }
    Ok(words)
}

/// Takes off what editors and env files add to a command.
fn tidy(text: &str, is_variable: bool) -> String {
    let text = join_continued_lines(&text::trim(text).replace("\r\n", "\n"));
    // An env file leaves its quotes around the whole, but a path may need them.
    let inside = text::unquote(&text);
    if is_variable && !inside.starts_with(['/', '.']) { inside.to_owned() } else { text }
}

/// shlex would make an empty word of a backslash that ends a line.
fn join_continued_lines(text: &str) -> String {
    const CONTINUATION: &str = " \\\n";
    let mut lines = text.split(CONTINUATION);
    let mut joined = lines.next().unwrap_or_default().to_owned();
    for line in lines {
        let is_inside_quotes = shlex::split(&joined).is_none();
        joined += if is_inside_quotes { CONTINUATION } else { " " };
        joined += line;
    }
    joined
}

fn json_words(input: &Input) -> Result<Vec<OsString>> {
    let json = input.json()?;
    let mut words = Vec::new();
    for item in json.items().unwrap_or_default() {
        if !matches!(item, Json::String(_) | Json::Number(_)) {
            return Err(input.fault("not a list of strings", r#"give ["python", "train.py"]"#));
        }
        words.push(item.plain().into());
    }
    Ok(words)
}

/// `input` stands for `bytes` in errors.
fn shell_words(bytes: &[u8], input: &Input) -> Result<Vec<OsString>> {
    let Some(words) = shlex::bytes::split(bytes) else {
        return Err(input.fault("a quote is not closed", "close it, or give a JSON list"));
    };
    if let Some(operator) = shell::first_operator(bytes) {
        let problem = format!("{operator} needs a shell, and none is started");
        let cure = "write sh -c '...', or quote it to pass it as an argument";
        return Err(input.fault(problem, cure));
    }
    Ok(words.into_iter().map(OsString::from_vec).collect())
}
