//! How torchrun's nodes find each other and their ranks.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use super::flags::CommandLine;
use super::translation::{DEFAULT, Translation};
use crate::base::error::{Error, Result, describe};
use crate::base::limits;
use crate::cli::config::{Dynamic, Rendezvous};
use crate::cli::values;
use crate::job::Input;
use crate::link::SizeRange;
use crate::sys::files::unique_suffix;

const LOOPBACK: &str = "127.0.0.1";
const STATIC_PORT: &str = "29500";
const C10D_PORT: &str = "29400";
const DEFAULT_LAST_CALL: Duration = Duration::from_secs(30);
const DEFAULT_JOIN_TIMEOUT: Duration = Duration::from_secs(600);
const RUN_THE_REAL_ONE: &str = "run PyTorch's own: trainit python -m torch.distributed.run ...";

/// `--nnodes`.
struct Size {
    flag: Input,
    fewest: usize,
    most: usize,
}

/// Also returns the run's id.
pub fn translate(
    line: &CommandLine,
    translation: &mut Translation,
) -> Result<(Rendezvous, String)> {
    let size = Size::parse(line.get("nnodes"))?;
    if let Some(standalone) = line.switch("standalone")? {
        if size.fewest > 1 {
            let Input { name, text, .. } = &size.flag;
            let problem = format!("{} can't go with {name}={text}", standalone.name);
            return Err(Error::new(problem, "drop one of them"));
        }
        size.warn_if_range("no other node can join a standalone job", translation);
        return Ok((alone(line, translation)?, unique_suffix()));
    }
    let backend = line.get("rdzv-backend").filter(|backend| backend.text != "static");
    let endpoint = line.get("rdzv-endpoint");
    let port = line.get("master-port");
    if backend.is_none() && size.most == 1 && endpoint.is_none() && port.is_none() {
        // torchrun makes up an id wherever it was told nothing of where to meet.
        return Ok((alone(line, translation)?, unique_suffix()));
    }
    let wants_free_port = match endpoint {
        Some(endpoint) => endpoint.text.ends_with(":0"),
        None => backend.is_none() && port.is_some_and(|port| port.text == "0"),
    };
    let rendezvous = match backend {
        _ if wants_free_port && size.fewest == 1 => {
            size.warn_if_range("no other node can find a port that was left free", translation);
            alone(line, translation)?
        }
        None => with_fixed_ranks(line, &size, translation)?,
        Some(backend) if size.most == 1 && backend.text.starts_with("etcd") => {
            alone(line, translation)?
        }
        Some(backend) if backend.text != "c10d" => {
            let cure = "give c10d, with one of the nodes as the endpoint";
            let error = backend.fault("trainit has no such backend", cure);
            return Err(error.or_else_try(RUN_THE_REAL_ONE));
        }
        Some(_) if size.most == 1 => alone(line, translation)?,
        Some(_) => with_assigned_ranks(line, &size, translation)?,
    };
    let id = line.get("rdzv-id");
    if let Some(id) = id {
        translation.pass("link-name", id);
    }
    Ok((rendezvous, id.map_or("none", |id| &id.text).to_owned()))
}

impl Size {
    fn parse(input: Option<&Input>) -> Result<Self> {
        let flag = input.cloned().unwrap_or_else(|| Input::new(DEFAULT, "1"));
        let (fewest, most) = flag.text.split_once(':').unwrap_or((&flag.text, &flag.text));
        let count = |text: &str| Input::new(&flag.name, text.trim()).node_count();
        let (fewest, most) = (count(fewest)?.value, count(most)?.value);
        if fewest > most {
            return Err(flag.fault("the first number is the larger", "give MIN:MAX, such as 2:4"));
        }
        Ok(Self { flag, fewest, most })
    }

    fn pass(&self, translation: &mut Translation) {
        translation.pass("num-nodes", &Input::new(&self.flag.name, &self.most.to_string()));
    }

    fn warn_if_range(&self, consequence: &str, translation: &mut Translation) {
        if self.fewest < self.most {
            let Input { name, text, .. } = &self.flag;
            translation.warn(format!("with {name}={text} the size won't change: {consequence}"));
        }
    }
}

/// On a free port, so that several jobs can share a machine.
fn alone(line: &CommandLine, translation: &mut Translation) -> Result<Rendezvous> {
    // The socket is closed again for rank 0 to open.
    let address = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|it| it.local_addr());
    let address = address.map_err(|error| {
        Error::new(format!("cannot find a free port: {}", describe(&error)), "give --master-port")
    })?;
    let name = line.get("nnodes").map_or(DEFAULT, |flag| &flag.name);
    translation.pass("num-nodes", &Input::new(name, "1"));
    translation.pass_or("coordinator-host", line.get("local-addr"), LOOPBACK);
    translation.pass("coordinator-port", &Input::new("a free port", &address.port().to_string()));
    Ok(Rendezvous::Alone)
}

fn with_fixed_ranks(
    line: &CommandLine,
    size: &Size,
    translation: &mut Translation,
) -> Result<Rendezvous> {
    let (endpoint, rank) = (line.get("rdzv-endpoint"), line.get("node-rank"));
    size.pass(translation);
    // The port first, since one in the endpoint wins.
    translation.pass_or("coordinator-port", line.get("master-port"), STATIC_PORT);
    translation.pass_or("coordinator-host", endpoint.or(line.get("master-addr")), LOOPBACK);
    translation.pass_or("node-rank", rank, "0");
    if size.most == 1 {
        return Ok(Rendezvous::Alone);
    }
    size.warn_if_range(&format!("the static backend waits for all {}", size.most), translation);
    if let (Some(endpoint), None) = (endpoint, rank) {
        translation.warn(format!(
            "{} assigns no rank with the static backend, so this is node 0; give each node its \
             --node-rank, or add --rdzv-backend c10d",
            endpoint.name
        ));
    }
    if let Some(timeout) = setting(line, "timeout") {
        translation.pass("wait-peers", &timeout);
    }
    Ok(Rendezvous::Static)
}

/// c10d takes no notice of `--node-rank`, so scripts often give every node the same.
fn with_assigned_ranks(
    line: &CommandLine,
    size: &Size,
    translation: &mut Translation,
) -> Result<Rendezvous> {
    if let Some(store) = setting(line, "store_type")
        && !store.text.eq_ignore_ascii_case("tcp")
    {
        let cure = "drop it, and give one of the nodes as the endpoint";
        return Err(store
            .fault("trainit's nodes meet over TCP", cure)
            .or_else_try(RUN_THE_REAL_ONE));
    }
    let endpoint = line.get("rdzv-endpoint");
    if endpoint.is_none() {
        translation.warn(
            "without --rdzv-endpoint, c10d meets only nodes on this machine; it takes no notice \
             of --master-addr"
                .to_owned(),
        );
    }
    size.pass(translation);
    size.warn_if_range("it is settled at the first start, after the last call", translation);
    translation.pass_or("coordinator-port", None, C10D_PORT);
    translation.pass_or("coordinator-host", endpoint, LOOPBACK);
    translation.pass("assign-ranks", &Input::new("--rdzv-backend c10d", ""));
    if let Some(timeout) = join_timeout(line)? {
        translation.pass("wait-peers", &timeout);
    }
    let last_call = setting(line, "last_call_timeout").as_ref().map(seconds).transpose()?;
    let mut range = None;
    if size.fewest < size.most {
        let last_call = last_call.unwrap_or(DEFAULT_LAST_CALL);
        range = Some(SizeRange { fewest: size.fewest, last_call });
    }
    Ok(Rendezvous::Dynamic(Dynamic {
        range,
        is_host: setting(line, "is_host").as_ref().map(Input::boolean).transpose()?,
        local_addr: line.get("local-addr").map(|address| address.text.clone()),
    }))
}

/// torchrun waits `read_timeout` for the host, and then `join_timeout` for the other nodes.
fn join_timeout(line: &CommandLine) -> Result<Option<Input>> {
    let join = setting(line, "join_timeout");
    let Some(read) = setting(line, "read_timeout") else { return Ok(join) };
    let for_others = join.as_ref().map_or(Ok(DEFAULT_JOIN_TIMEOUT), seconds)?;
    let total = limits::DURATION.min(seconds(&read)? + for_others);
    Ok(Some(Input::new("--rdzv-conf", &total.as_secs_f64().to_string())))
}

/// One key of `--rdzv-conf`.
fn setting(line: &CommandLine, key: &str) -> Option<Input> {
    let settings = line.get("rdzv-conf")?;
    let mut pairs = settings.text.split(',').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.rfind(|(name, _)| name.trim() == key)?;
    Some(Input::new(&format!("{} {key}", settings.name), value.trim()))
}

fn seconds(input: &Input) -> Result<Duration> {
    let time = values::duration(&input.text).map(|time| time.min(limits::DURATION));
    time.ok_or_else(|| input.fault("not a duration", "give a number of seconds"))
}
