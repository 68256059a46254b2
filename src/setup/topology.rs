//! How this machine's CPUs, caches and NUMA nodes belong together, as sysfs tells it.

use std::collections::BTreeMap;

use crate::host::Host;
use crate::host::cpus::CpuList;
use crate::host::devices::Gpu;

const NODES: &str = "/sys/devices/system/node";
const CPUS: &str = "/sys/devices/system/cpu";

/// The error says what the kernel doesn't tell.
pub type Known<T> = Result<T, String>;

pub struct Topology<'a> {
    host: &'a Host,
    /// The CPUs of each NUMA node that has any.
    nodes: BTreeMap<usize, CpuList>,
}

impl<'a> Topology<'a> {
    pub fn read(host: &'a Host) -> Known<Self> {
        let mut topology = Self { host, nodes: BTreeMap::new() };
        let names = host.list(NODES).unwrap_or_default();
        for node in names.iter().filter_map(|name| name.strip_prefix("node")?.parse().ok()) {
            let cpus = topology.cpu_list(&format!("{NODES}/node{node}/cpulist"))?;
            if !cpus.0.is_empty() {
                topology.nodes.insert(node, cpus);
            }
        }
        if topology.nodes.is_empty() {
            return Err(format!("{NODES} lists no NUMA node"));
        }
        Ok(topology)
    }

    pub fn node_of(&self, gpu: &Gpu) -> Known<usize> {
        let path = format!("/sys/bus/pci/devices/{}/numa_node", gpu.pci_address);
        let text = self.file(&path)?;
        if let Ok(node) = text.parse() {
            return Ok(node);
        }
        // Firmware that doesn't say gives -1, which leaves no doubt only on a single node.
        match self.nodes.first_key_value() {
            Some((only, _)) if self.nodes.len() == 1 => Ok(*only),
            _ => Err(format!("{path} names none of the {} NUMA nodes", self.nodes.len())),
        }
    }

    pub fn cpus_of_node(&self, node: usize) -> CpuList {
        self.nodes.get(&node).cloned().unwrap_or_default()
    }

    /// The CPUs of all the NUMA nodes that share a socket with `node`.
    pub fn cpus_of_socket(&self, node: usize) -> Known<CpuList> {
        let socket_of = |cpus: &CpuList| {
            let first = cpus.0.first().copied().unwrap_or_default();
            self.file(&format!("{CPUS}/cpu{first}/topology/physical_package_id"))
        };
        let mut found = CpuList::default();
        let Some(own) = self.nodes.get(&node) else { return Ok(found) };
        let socket = socket_of(own)?;
        for cpus in self.nodes.values() {
            if socket_of(cpus)? == socket {
                found.0.extend(&cpus.0);
            }
        }
        Ok(found)
    }

    /// `cpus`, divided into physical cores.
    pub fn cores(&self, cpus: &CpuList) -> Known<Vec<CpuList>> {
        divide(cpus, &|cpu| {
            self.cpu_list(&format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list"))
        })
    }

    /// `cpus`, divided into the groups that share their last level of cache.
    pub fn core_complexes(&self, cpus: &CpuList) -> Known<Vec<CpuList>> {
        divide(cpus, &|cpu| self.cpu_list(&format!("{}/shared_cpu_list", self.last_cache(cpu)?)))
    }

    /// The directory of the outermost cache that holds data for `cpu`.
    fn last_cache(&self, cpu: usize) -> Known<String> {
        let caches = format!("{CPUS}/cpu{cpu}/cache");
        let level_of = |name: &String| -> Option<(u8, String)> {
            let cache = format!("{caches}/{name}");
            if self.host.kernel_file(&format!("{cache}/type"))? == "Instruction" {
                return None;
            }
            Some((self.host.kernel_file(&format!("{cache}/level"))?.parse().ok()?, cache))
        };
        let outermost =
            self.host.list(&caches).unwrap_or_default().iter().filter_map(level_of).max();
        outermost.map(|(_, cache)| cache).ok_or_else(|| format!("{caches} describes no cache"))
    }

    fn file(&self, path: &str) -> Known<String> {
        self.host.kernel_file(path).ok_or_else(|| format!("{path} can't be read"))
    }

    fn cpu_list(&self, path: &str) -> Known<CpuList> {
        CpuList::parse(&self.file(path)?).ok_or_else(|| format!("{path} is no list of CPUs"))
    }
}

/// Groups each of `cpus` with its siblings among them. The groups are in the machine's own order,
/// that of their first CPUs, whether or not those are among `cpus`.
fn divide(cpus: &CpuList, siblings_of: &dyn Fn(usize) -> Known<CpuList>) -> Known<Vec<CpuList>> {
    let mut groups: BTreeMap<usize, CpuList> = BTreeMap::new();
    for &cpu in &cpus.0 {
        let first_sibling = siblings_of(cpu)?.0.first().copied().unwrap_or(cpu);
        groups.entry(first_sibling).or_default().0.insert(cpu);
    }
    Ok(groups.into_values().collect())
}
