//! `trainit: …` lines on stderr.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use log::{Level, LevelFilter};

use crate::base::env::Environment;
use crate::base::error::describe;
use crate::base::text;
use crate::job::Input;
use crate::report::PLAIN;
use crate::runtime::output::{self, Stream, Writer};
use crate::supervisor;

pub const FILTER_VARIABLE: &str = "TRAINIT_LOG";

/// A level from an option beats `TRAINIT_LOG`.
pub fn start(env: &Environment, level: Option<LevelFilter>, path: Option<&Path>) {
    let mut builder = env_logger::Builder::new();
    builder.filter_level(level.unwrap_or(LevelFilter::Info));
    let filter = env
        .get(OsStr::new(FILTER_VARIABLE))
        .and_then(|filter| Input::variable(FILTER_VARIABLE, filter));
    if let (Some(filter), None) = (filter, level) {
        builder.parse_filters(
            &text::printable(&filter.text).to_ascii_lowercase().replace("warning", "warn"),
        );
    }
    let mut sink = Sink { streams: &[Stream::Err] };
    let mut failure = None;
    match path.map(|path| File::options().append(true).create(true).open(path)) {
        Some(Ok(file)) => {
            output::set_log_file(file);
            sink.streams = &[Stream::Log, Stream::Err];
        }
        Some(Err(error)) => failure = Some(error),
        None => {}
    }
    builder.target(env_logger::Target::Pipe(Box::new(sink)));
    builder.format(|line, record| {
        let kind = match record.level() {
            _ if record.target() == PLAIN => "",
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info | Level::Debug | Level::Trace => "",
        };
        writeln!(line, "trainit: {kind}{}", text::printable(&record.args().to_string()))
    });
    let _ = builder.try_init();
    if let Some((path, error)) = path.zip(failure) {
        log::warn!("cannot write the log to {} (--log-file): {}", path.display(), describe(&error));
    }
}

/// For the state machines, which only say what to log.
pub fn write(level: supervisor::Level, line: &str) {
    match level {
        supervisor::Level::Warn => log::warn!("{line}"),
        supervisor::Level::Info => log::info!("{line}"),
        supervisor::Level::Debug => log::debug!("{line}"),
    }
}

struct Sink {
    streams: &'static [Stream],
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        for stream in self.streams {
            let mut outlet = output::outlet(*stream);
            if !outlet.is_abandoned() {
                outlet.push(Writer::Trainit, line);
            }
            outlet.flush();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
