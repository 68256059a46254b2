//! A command's words: what can be told from them, and how to write them for a shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Programs and Python modules that start a worker for each GPU.
const NODE_LAUNCHERS: [&str; 13] = [
    "torchrun",
    "trainit-torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate",
    "deepspeed",
    "horovodrun",
    "composer",
    "fabric",
    "colossalai",
    "accelerate.commands.launch",
    "deepspeed.launcher.runner",
    "paddle.distributed.launch",
];

pub fn base_name(word: &OsStr) -> &[u8] {
    word.as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}

/// The command's words, with any script given to `sh -c` and any `--flag=value` split up too.
pub fn split(command: &[OsString]) -> impl Iterator<Item = String> {
    let pieces = command.iter().flat_map(|word| {
        word.as_bytes().split(|byte| byte.is_ascii_whitespace() || b"=;&|'\"".contains(byte))
    });
    pieces
        .filter(|piece| !piece.is_empty())
        .map(|piece| String::from_utf8_lossy(piece).into_owned())
}

/// Whether a launcher may be somewhere in the command.
pub fn mentions_launcher(command: &[OsString]) -> bool {
    let words: Vec<OsString> = split(command).map(OsString::from).collect();
    (0..words.len()).any(|start| launcher(&words[start..]).is_some())
}

/// The launcher that the command surely is.
pub fn launcher(command: &[OsString]) -> Option<&'static str> {
    match command {
        [python, flag, module, ..] if base_name(python).starts_with(b"python") && flag == "-m" => {
            as_launcher(module)
        }
        // torchtune runs torchrun if it is given any of its flags, and is one process otherwise.
        [tune, run, flag, ..]
            if base_name(tune) == b"tune" && run == "run" && flag.as_bytes().starts_with(b"-") =>
        {
            Some("tune run")
        }
        [program, ..] => as_launcher(program),
        [] => None,
    }
}

fn as_launcher(word: &OsStr) -> Option<&'static str> {
    NODE_LAUNCHERS.into_iter().find(|name| name.as_bytes() == base_name(word))
}

/// Between single quotes a POSIX shell takes every byte as it is, except the quote itself.
pub fn quoted(value: &OsStr) -> OsString {
    let mut rest = value.as_bytes();
    let mut text = Vec::with_capacity(value.len() + 2);
    text.push(b'\'');
    // Few values have a quote, and `contains` is by far the quickest way to know.
    while rest.contains(&b'\'')
        && let Some(quote) = rest.iter().position(|byte| *byte == b'\'')
    {
        text.extend_from_slice(&rest[..quote]);
        text.extend_from_slice(br"'\''");
        rest = &rest[quote + 1..];
    }
    text.extend_from_slice(rest);
    text.push(b'\'');
    OsString::from_vec(text)
}

/// The command as one would type it, with quotes only where a word needs them.
pub fn for_shell(argv: &[OsString]) -> String {
    let is_harmless = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    let written = |word: &OsString| {
        if !word.is_empty() && word.as_bytes().iter().all(is_harmless) {
            word.display().to_string()
        } else {
            quoted(word).display().to_string()
        }
    };
    argv.iter().map(written).collect::<Vec<_>>().join(" ")
}

/// Whether this is Python with a script or a module to run, and no prompt afterwards.
pub fn runs_python_script(argv: &[OsString]) -> bool {
    let [python, arguments @ ..] = argv else { return false };
    let first_operand = arguments.iter().position(|word| !word.as_bytes().starts_with(b"-"));
    base_name(python).starts_with(b"python")
        && first_operand.is_some_and(|place| !arguments[..place].iter().any(|word| word == "-i"))
}
