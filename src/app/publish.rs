//! Leaving the outcome where people and platforms look for it.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use log::{info, warn};
use nix::libc::O_NONBLOCK;

use crate::base::error::describe;
use crate::detect;
use crate::host::Host;
use crate::report::goodput::Goodput;
use crate::report::{Report, error_file, failure_file, json};
use crate::runtime::output::{self, Stream, Writer};
use crate::sys::{descriptors, files, threads};

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ReportFile {
    path: PathBuf,
    /// For `/dev/fd/N`, which trainit would have closed by the end.
    inherited: Option<File>,
}

impl ReportFile {
    pub fn new(path: PathBuf) -> Self {
        let is_descriptor =
            ["/dev/fd", "/proc/self/fd"].map(|it| Some(Path::new(it))).contains(&path.parent());
        let number = path.file_name().and_then(|name| name.to_str()?.parse().ok());
        let inherited = match number {
            Some(number @ 3..) if is_descriptor => descriptors::inherited_file(number).ok(),
            _ => None,
        };
        Self { path, inherited }
    }

    pub fn write(self, report: &Report) {
        let text = json::render(report);
        let path = self.path.clone();
        if let Err(error) = without_hanging(move || self.try_write(text.as_bytes())) {
            warn!("cannot write the report to {}: {}", path.display(), describe(&error));
        }
    }

    fn try_write(&self, text: &[u8]) -> io::Result<()> {
        // Opened anew, it would have an offset of its own, and write over the job's output.
        let identity = self.path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let is_own = |stream: &Stream| identity.is_some() && stream.identity() == identity;
        if let Some(stream) = Stream::BOTH.into_iter().rfind(is_own) {
            output::outlet(stream).push(Writer::Trainit, text);
            output::drain();
            return output::outlet(stream).fault.map_or(Ok(()), |errno| Err(errno.into()));
        }
        match self.inherited.as_ref() {
            Some(mut file) => file.write_all(text),
            None if files::is_special(&self.path) => OpenOptions::new()
                .append(true)
                .custom_flags(O_NONBLOCK)
                .open(&self.path)?
                .write_all(text),
            None => files::replace(&self.path, text, 0o666),
        }
    }
}

/// A dead mount must not keep the job's machines from being freed.
fn without_hanging(write: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let timed_out = || Err(io::Error::other("its disk does not answer"));
    threads::within(WRITE_TIMEOUT, write).unwrap_or_else(timed_out)
}

/// `error_file` is trainit's own `TORCHELASTIC_ERROR_FILE`.
pub fn failure(report: &Report, host: &Host, error_file: Option<&Path>) {
    // The cause comes after this, so that it stays the last thing in the log.
    for line in report.goodput.iter().flat_map(Goodput::lines) {
        info!("{line}");
    }
    if report.kind() == "succeeded" {
        return;
    }
    report.log();
    for file in detect::failure_files(host) {
        failure_file::write(&file, report);
    }
    if let Some((path, text)) = error_file.zip(error_file::render(report)) {
        let target = path.to_owned();
        if let Err(error) = without_hanging(move || files::replace(&target, text.as_bytes(), 0o666))
        {
            let (path, why) = (path.display(), describe(&error));
            warn!("cannot write {path} ({}): {why}", error_file::VARIABLE);
        }
    }
}
