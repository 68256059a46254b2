//! The env file: its text, and where it goes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::env::Variables;
use crate::base::words::quoted;
use crate::host::Host;
use crate::plan::{EnvFile, PlanOptions};

pub const VARIABLE: &str = "TRAINIT_JOB_ENV_FILE";
const HEADER: &str = "# trainit env file, format version 1\n";

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    /// The user's choice, so failing to write it is an error.
    Chosen(PathBuf),
    /// The container's well-known path.
    Fixed(PathBuf),
    /// This process's own, removed at exit.
    Temporary(PathBuf),
}

impl Destination {
    pub fn path(&self) -> &Path {
        let (Self::Chosen(path) | Self::Fixed(path) | Self::Temporary(path)) = self;
        path
    }
}

/// The places to try, in order.
pub fn destinations(host: &Host, options: &PlanOptions) -> Vec<Destination> {
    let pid = std::process::id();
    match &options.env_file {
        EnvFile::At(path) => vec![Destination::Chosen(path.clone())],
        EnvFile::None => Vec::new(),
        EnvFile::Automatic if pid == 1 => ["/run/trainit.env", "/tmp/trainit.env"]
            .map(|path| Destination::Fixed(path.into()))
            .into(),
        // After --exec nobody is left to remove a temporary file, and a preview makes none.
        EnvFile::Automatic if options.exec || options.is_preview => Vec::new(),
        EnvFile::Automatic => {
            let directory = host.raw("TMPDIR").map_or(Path::new("/tmp"), Path::new);
            let path =
                directory.join(format!("trainit-{}.env", crate::sys::files::unique_suffix()));
            vec![Destination::Temporary(std::path::absolute(&path).unwrap_or(path))]
        }
    }
}

pub fn render(variables: &Variables) -> Vec<u8> {
    let mut text = Vec::with_capacity(8192);
    text.extend_from_slice(HEADER.as_bytes());
    for (name, value) in
        variables.iter().filter(|(name, _)| is_shell_name(name) && *name != VARIABLE)
    {
        text.extend_from_slice(b"export ");
        text.extend_from_slice(name.as_bytes());
        text.push(b'=');
        text.extend_from_slice(quoted(value).as_bytes());
        text.push(b'\n');
    }
    text
}

fn is_shell_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
