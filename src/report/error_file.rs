//! `TORCHELASTIC_ERROR_FILE`, which PyTorch's `@record` writes and torchrun passes upwards.

use serde_json::{Value, json};

use super::Report;
use crate::base::process::Exit;
use crate::base::text;
use crate::training::evidence::Exception;

pub const VARIABLE: &str = "TORCHELASTIC_ERROR_FILE";
const MESSAGE_BYTES: usize = 2 << 10;
const TRACEBACK_BYTES: usize = 16 << 10;

/// `None` for a file that is half written.
pub fn parse(bytes: &[u8]) -> Option<Exception> {
    let file: Value = serde_json::from_slice(bytes).ok()?;
    let outer = &file["message"];
    let traceback = outer["extraInfo"]["py_callstack"].as_str();
    // Its last frames matter most.
    let end_of = |text: &str| {
        text[text.ceil_char_boundary(text.len().saturating_sub(TRACEBACK_BYTES))..].to_owned()
    };
    Some(Exception {
        message: text::shorten(outer["message"].as_str().or(outer.as_str())?, MESSAGE_BYTES),
        traceback: traceback.map(end_of),
    })
}

/// What goes to trainit's own error file, if the worker that failed first recorded an exception.
pub fn render(report: &Report) -> Option<String> {
    if report.outcome.status == 0 {
        return None;
    }
    let worker = report.outcome.subject()?;
    let Exception { message, traceback } = worker.exception.as_ref()?;
    let code = match worker.exit {
        Exit::Code(code) => i32::from(code),
        Exit::Killed(signal) => -signal.0,
    };
    let extra = json!({"py_callstack": traceback, "timestamp": worker.time.as_secs().to_string()});
    Some(
        json!({"message": {"message": message, "extraInfo": extra, "errorCode": code}}).to_string(),
    )
}
