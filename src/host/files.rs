//! Reading a file that may be huge, endless or a pipe.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use nix::libc;

use crate::base::{limits, text};
use crate::sys::{threads, wait};

/// A pipe, such as `@<(command)`, can be read only once, and planning may run twice.
static PIPES_READ: Mutex<Vec<(PathBuf, Vec<u8>)>> = Mutex::new(Vec::new());

pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut pipes = threads::lock(&PIPES_READ);
    if let Some((_, bytes)) = pipes.iter().find(|(known, _)| known == path) {
        return Ok(bytes.clone());
    }
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    let mut bytes = Vec::with_capacity((metadata.len() as usize).min(limits::FILE_BYTES) + 1);
    if metadata.is_file() {
        read_available(&file, &mut bytes)?;
    } else {
        read_pipe(&file, &mut bytes)?;
        pipes.push((path.to_owned(), bytes.clone()));
    }
    Ok(bytes)
}

fn read_available(file: &File, bytes: &mut Vec<u8>) -> io::Result<()> {
    file.take((limits::FILE_BYTES + 1 - bytes.len()) as u64).read_to_end(bytes)?;
    if bytes.len() > limits::FILE_BYTES {
        let limit = text::size(limits::FILE_BYTES as u64);
        return Err(io::Error::other(format!("it is larger than the limit of {limit}")));
    }
    Ok(())
}

fn read_pipe(pipe: &File, bytes: &mut Vec<u8>) -> io::Result<()> {
    let deadline = Instant::now() + limits::PIPE_READ;
    while Instant::now() < deadline
        && wait::until(Some(deadline), &mut [wait::readable(pipe.as_fd())])
    {
        match read_available(pipe, bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            finished => return finished,
        }
    }
    let limit = text::duration(limits::PIPE_READ);
    Err(io::Error::other(format!("it did not end within the limit of {limit}")))
}
