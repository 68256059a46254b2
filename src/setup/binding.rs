//! `--bind`: the CPUs near each worker's GPU. The modes mean what torchrun's `--numa-binding` does.

use super::topology::{Known, Topology};
use crate::host::cpus::{self, CpuList};
use crate::host::{Host, gpus};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// The GPU's NUMA node.
    Node,
    /// All NUMA nodes of that node's socket.
    Socket,
    /// An even share of that node's physical cores, which no other GPU gets.
    Exclusive,
    /// One group of that node's cores that share a last-level cache.
    CoreComplex,
}

impl Mode {
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "node" => Some(Self::Node),
            "socket" => Some(Self::Socket),
            "exclusive" => Some(Self::Exclusive),
            "core-complex" => Some(Self::CoreComplex),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Binding {
    pub cpus: CpuList,
    /// The PCI addresses of the GPUs that those CPUs are near.
    pub gpus: Vec<String>,
}

/// The CPUs for each local rank of this machine.
pub struct Bindings {
    /// Why a rank has none is its error.
    by_local_rank: Vec<Result<Binding, String>>,
}

impl Bindings {
    /// `local_size` is how many workers this machine has. The error says why the topology is
    /// unknown.
    pub fn new(host: &Host, mode: Mode, local_size: usize) -> Known<Self> {
        let mut gpus = gpus::in_order(host)?;
        if let [shared] = gpus.as_slice() {
            gpus = vec![shared.clone(); local_size.max(1)];
        }
        let topology = Topology::read(host)?;
        let allowed = cpus::allowed(host).ok_or("the CPUs that trainit may use are unknown")?;
        let nodes = gpus.iter().map(|gpu| topology.node_of(gpu)).collect::<Known<Vec<_>>>()?;

        let mut by_local_rank = Vec::new();
        for (rank, (gpu, node)) in gpus.iter().zip(&nodes).enumerate() {
            let share = Share {
                index: nodes[..rank].iter().filter(|other| *other == node).count(),
                of: nodes.iter().filter(|other| *other == node).count(),
            };
            let near = match mode {
                Mode::Socket => topology.cpus_of_socket(*node)?.within(&allowed),
                _ => topology.cpus_of_node(*node).within(&allowed),
            };
            let cpus = match mode {
                _ if near.0.is_empty() => {
                    Err(format!("none of the allowed CPUs ({allowed}) is near NUMA node {node}"))
                }
                Mode::Node | Mode::Socket => Ok(near),
                Mode::Exclusive => share.of_cores(&topology.cores(&near)?).ok_or_else(|| {
                    format!("NUMA node {node} has fewer allowed cores than its {} GPUs", share.of)
                }),
                Mode::CoreComplex => Ok(share.of_complexes(topology.core_complexes(&near)?)),
            };
            by_local_rank
                .push(cpus.map(|cpus| Binding { cpus, gpus: vec![gpu.pci_address.clone()] }));
        }
        Ok(Self { by_local_rank })
    }

    /// For a worker that uses the GPU with its local rank's number.
    pub fn of_rank(&self, local_rank: usize) -> Result<Binding, String> {
        let count = self.by_local_rank.len();
        let found = self.by_local_rank.get(local_rank).cloned();
        found.unwrap_or_else(|| Err(format!("only {count} GPUs are visible")))
    }

    /// For a worker that drives all the GPUs, or starts the workers that do.
    pub fn of_all(&self) -> Result<Binding, String> {
        let mut all = Binding::default();
        for binding in &self.by_local_rank {
            let Binding { cpus, gpus } = binding.clone()?;
            all.cpus.0.extend(cpus.0);
            all.gpus.extend(gpus);
        }
        all.gpus.dedup();
        Ok(all)
    }
}

/// A GPU's place among those of its NUMA node.
struct Share {
    index: usize,
    of: usize,
}

impl Share {
    /// The first GPUs each get one of the cores that are left over. `None` if there are too few.
    fn of_cores(&self, cores: &[CpuList]) -> Option<CpuList> {
        let (each, left_over) = (cores.len() / self.of, cores.len() % self.of);
        if each == 0 {
            return None;
        }
        let start_of = |index: usize| index * each + index.min(left_over);
        let mut cpus = CpuList::default();
        for core in &cores[start_of(self.index)..start_of(self.index + 1)] {
            cpus.0.extend(&core.0);
        }
        Some(cpus)
    }

    /// The complexes with the most allowed CPUs are dealt first, and all again if they run out.
    fn of_complexes(&self, mut complexes: Vec<CpuList>) -> CpuList {
        complexes.sort_by_key(|complex| std::cmp::Reverse(complex.0.len()));
        complexes.swap_remove(self.index % complexes.len())
    }
}
