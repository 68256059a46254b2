//! The coordinator's port on the machine that serves it.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Mutex, PoisonError};

use super::Finding;
use crate::host::network::is_port_in_use;
use crate::job::{Basis, Fact};

/// A job's ports come in a block of this many, with the link's as the last.
const PORTS_PER_BLOCK: usize = 32;
const BLOCKS_TRIED: usize = 100;

/// Planning may run several times, and must then find the port that it chose before.
static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());

struct Claim {
    wanted: u16,
    chosen: u16,
    _held_until_exit: Option<UnixDatagram>,
}

/// `wanted`, or the start of the next free block if another job has that.
///
/// Rank 0 binds its port only after seconds of imports, so two jobs that start together would both
/// find it free. Each trainit therefore also holds a name in the abstract socket namespace, which
/// has the same scope as the ports, needs no file, and is released when the process ends.
pub fn claim(wanted: u16) -> u16 {
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(claim) = claims.iter().find(|claim| claim.wanted == wanted) {
        return claim.chosen;
    }
    for port in (wanted..=u16::MAX).step_by(PORTS_PER_BLOCK).take(BLOCKS_TRIED) {
        let name = SocketAddr::from_abstract_name(format!("trainit-port-{port}"));
        let held = name.and_then(|name| UnixDatagram::bind_addr(&name));
        let is_claimed =
            held.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse);
        if !is_claimed && !is_port_in_use(port) {
            claims.push(Claim { wanted, chosen: port, _held_until_exit: held.ok() });
            return port;
        }
    }
    wanted
}

/// A port on which a worker of this node is to listen.
#[derive(Debug, Clone)]
pub struct CoordinatorPort {
    pub number: u16,
    /// The option or variable that would change it.
    setting: String,
}

impl CoordinatorPort {
    pub fn new(port: &Fact<u16>, is_torchrun: bool) -> Self {
        let is_variable = port.source.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        let setting =
            if port.basis != Basis::Default && (is_variable || port.source.starts_with("--")) {
                &port.source
            } else if is_torchrun {
                "--master-port"
            } else {
                "--coordinator-port"
            };
        Self { number: port.value, setting: setting.to_owned() }
    }

    pub fn check(&self) -> Finding {
        match self.fault() {
            Some(fault) => Finding::Fault(fault),
            None => Finding::Sound(format!("{} is free", self.number)),
        }
    }

    /// The fault and its cure, if another process has the port.
    pub fn fault(&self) -> Option<String> {
        if !is_port_in_use(self.number) {
            return None;
        }
        let cure = format!("give the job another port with {}", self.setting);
        Some(in_use(self.number) + ", or " + &cure)
    }
}

pub fn in_use(port: u16) -> String {
    format!("port {port} is in use by another process; end that (ss -ltnp names it)")
}
