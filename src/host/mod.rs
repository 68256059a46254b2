//! All that planning may know of the machine: variables, files, its name and its addresses.

pub mod cpus;
pub mod devices;
mod files;
mod gpu_masks;
pub mod gpus;
pub mod network;
pub mod resolver;

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

pub use files::read_bounded;

use crate::base::env::Environment;
use crate::base::error::{Error, Result, describe};
use crate::base::text;
use crate::job::{Fact, Input};
use crate::sys::files::read_generated;

pub struct Host {
    pub env: Environment,
    root: Option<PathBuf>,
    stated_name: Option<String>,
    addresses: OnceCell<Vec<IpAddr>>,
}

impl Host {
    /// With a `stated_name`, the machine is looked for in a list of hosts by that name alone, and
    /// not by its addresses.
    pub fn new(env: Environment, root: Option<PathBuf>, stated_name: Option<String>) -> Self {
        Self { env, root, stated_name, addresses: OnceCell::new() }
    }

    /// Whether the files are another machine's, under `--root`.
    pub fn is_replay(&self) -> bool {
        self.root.is_some()
    }

    /// A variable's exact bytes, unless it is empty.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// A variable to be parsed. A blank one or a Kubernetes service link is missing.
    pub fn var(&self, name: &str) -> Option<Input> {
        Input::variable(name, self.raw(name)?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.var(name).is_some()
    }

    pub fn first_of(&self, names: &[&str]) -> Option<Input> {
        names.iter().find_map(|name| self.var(name))
    }

    pub fn parse<T>(&self, name: &str, parse: fn(&Input) -> Result<T>) -> Result<Option<T>> {
        self.var(name).as_ref().map(parse).transpose()
    }

    pub fn text(&self, name: &str) -> Option<Fact<String>> {
        self.var(name).map(|input| Fact::read(input.text, input.name))
    }

    /// A path or URL, byte for byte.
    pub fn location(&self, name: &str) -> Option<Fact<OsString>> {
        self.raw(name).map(|value| Fact::read(value.to_owned(), name))
    }

    /// The variables that start with `prefix` and aren't empty, under the rest of their names.
    pub fn with_prefix(&self, prefix: &str) -> impl Iterator<Item = (String, Fact<OsString>)> {
        self.env
            .range::<OsStr, _>((Bound::Excluded(OsStr::new(prefix)), Bound::Unbounded))
            .take_while(move |(name, _)| name.as_bytes().starts_with(prefix.as_bytes()))
            .filter(|(_, value)| !value.is_empty())
            .map(move |(name, value)| {
                let name = name.to_string_lossy();
                (name[prefix.len()..].to_owned(), Fact::read(value.clone(), name))
            })
    }

    /// Where a platform's file really is.
    pub fn under_root(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match &self.root {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    pub fn exists(&self, path: &str) -> bool {
        access(&self.under_root(path), AccessFlags::F_OK).is_ok()
    }

    /// The trimmed text of a file in `/proc` or `/sys`, if it can be read.
    pub fn kernel_file(&self, path: &str) -> Option<String> {
        let text = read_generated(self.under_root(path))?;
        // Some kernels end a list of CPUs with a NUL.
        Some(text.trim_end_matches('\0').trim().to_owned())
    }

    /// A platform's file, or `None` if there is none.
    pub fn file(&self, path: &str) -> Result<Option<Input>> {
        Self::read(&self.under_root(path), path)
    }

    /// The file that a variable names.
    pub fn file_named_by(&self, variable: &Input) -> Result<Option<Input>> {
        Self::read(&self.under_root(&variable.text), &file_label(variable))
    }

    /// A file that the user named, which need not be part of a replay.
    pub fn users_file(&self, variable: &Input) -> Result<Input> {
        let label = file_label(variable);
        let mut found = self.file_named_by(variable)?;
        if found.is_none() && self.is_replay() {
            found = Self::read(Path::new(&variable.text), &label)?;
        }
        found.ok_or_else(|| {
            Error::new(format!("{label} does not exist"), "check the path, and that it is mounted")
        })
    }

    fn read(path: &Path, label: &str) -> Result<Option<Input>> {
        use std::io::ErrorKind::{NotADirectory, NotFound};
        match read_bounded(path) {
            Ok(bytes) => Ok(Some(Input::file(label, text::decode(&bytes, label)?))),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            Err(error) => Err(Error::new(
                format!("cannot read {label}: {}", describe(&error)),
                "make it an ordinary file that this user can read",
            )),
        }
    }

    /// The names in a directory, sorted.
    pub fn list(&self, directory: &str) -> Option<Vec<String>> {
        let entries = std::fs::read_dir(self.under_root(directory)).ok()?;
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort_unstable();
        Some(names)
    }

    pub fn name(&self) -> String {
        self.stated_name.clone().unwrap_or_else(real_name)
    }

    pub fn addresses(&self) -> &[IpAddr] {
        if self.stated_name.is_some() {
            return &[];
        }
        self.addresses
            .get_or_init(|| network::interface_addresses().iter().map(|it| it.ip).collect())
    }

    /// The IPv4 addresses at which another machine might reach this one.
    pub fn outward_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses().iter().copied().filter(|ip| ip.is_ipv4() && network::is_outward(*ip))
    }
}

/// What errors call the file that `variable` names.
fn file_label(variable: &Input) -> String {
    format!("{} ({})", variable.name, variable.text)
}

/// The host name that the workers see, whatever `--hostname` says.
pub fn real_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
