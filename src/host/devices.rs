//! Each vendor's accelerators, as its device files and its driver show them.

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::Host;
use crate::job::Fact;

const AMD_TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";
const NVIDIA_GPUS: &str = "/proc/driver/nvidia/gpus";
const NEURON_DEVICES: &str = "/sys/devices/virtual/neuron_device";

#[derive(Debug, Clone, Copy, Default)]
pub struct DeviceCount {
    pub present: usize,
    /// How many of those present this process may open.
    pub usable: usize,
}

/// A GPU as its driver describes it.
#[derive(Debug, Clone)]
pub struct Gpu {
    /// The GPU's name under `/sys/bus/pci/devices`, such as `0000:3b:00.0`.
    pub pci_address: String,
    /// The UUID as the masks write it, with `GPU-` in front.
    pub uuid: Option<String>,
    pub model: Option<String>,
}

impl DeviceCount {
    /// No device is of use without the file of its driver, `control`.
    fn among(host: &Host, files: &[String], control: &str) -> Self {
        let usable = files.iter().filter(|file| may_open(host, file)).count();
        let is_barred = usable > 0 && !may_open(host, control) && host.exists(control);
        Self { present: files.len(), usable: if is_barred { 0 } else { usable } }
    }

    pub fn fact(self) -> Fact<usize> {
        let source = match self.present - self.usable {
            0 => "device files in /dev".to_owned(),
            others => format!("device files in /dev, less {others} that can't be opened here"),
        };
        Fact::read(self.usable, source)
    }
}

/// `None` if `/dev` can't be listed.
pub fn count_nvidia(host: &Host) -> Option<DeviceCount> {
    // Listing a real /dev is the slowest step of planning, and no use without the driver.
    if !host.is_replay() && !host.exists("/dev/nvidiactl") && !host.exists("/dev/nvidia0") {
        return Some(DeviceCount::default());
    }
    Some(DeviceCount::among(host, &numbered_files(host, "/dev", "nvidia")?, "/dev/nvidiactl"))
}

/// The NVIDIA GPUs that this process may open, by PCI address. The numbers of their device files
/// follow another order.
pub fn nvidia_gpus(host: &Host) -> Vec<Gpu> {
    let describe = |pci_address: String| {
        let text = host.kernel_file(&format!("{NVIDIA_GPUS}/{pci_address}/information"))?;
        let field = |name: &str| {
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
        };
        if !may_open(host, &format!("/dev/nvidia{}", field("Device Minor:")?)) {
            return None;
        }
        Some(Gpu { pci_address, uuid: field("GPU UUID:"), model: field("Model:") })
    };
    host.list(NVIDIA_GPUS).unwrap_or_default().into_iter().filter_map(describe).collect()
}

/// Any graphics chip has a render node, but only AMD's compute driver has `/dev/kfd`.
pub fn count_amd(host: &Host) -> Option<DeviceCount> {
    if !host.exists("/dev/kfd") {
        return None;
    }
    // A card that can be partitioned has a render node for each partition that it might have.
    let files = match AmdNode::all(host) {
        Some(nodes) => nodes.iter().filter_map(AmdNode::render_file).collect(),
        None => numbered_files(host, "/dev/dri", "renderD")?,
    };
    Some(DeviceCount::among(host, &files, "/dev/kfd"))
}

/// The AMD GPUs that this process may open, in the order in which ROCm numbers them.
pub fn amd_gpus(host: &Host) -> Vec<Gpu> {
    let mut nodes = AmdNode::all(host).unwrap_or_default();
    nodes.retain(|node| node.render_file().is_some_and(|file| may_open(host, &file)));
    nodes.iter().filter_map(|node| node.gpu(host)).collect()
}

/// A CPU or a GPU in the topology of AMD's driver.
struct AmdNode {
    properties: String,
}

impl AmdNode {
    /// `None` without a topology. The kernel won't describe a GPU that is denied to this process.
    fn all(host: &Host) -> Option<Vec<Self>> {
        let count = host.list(AMD_TOPOLOGY)?.len();
        if count == 0 {
            return None;
        }
        let read = |number| host.kernel_file(&format!("{AMD_TOPOLOGY}/{number}/properties"));
        Some((0..count).filter_map(read).map(|properties| Self { properties }).collect())
    }

    fn property(&self, name: &str) -> Option<u64> {
        let mut lines = self.properties.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse().ok())
    }

    /// `None` for a CPU.
    fn render_file(&self) -> Option<String> {
        if self.property("simd_count")? == 0 {
            return None;
        }
        Some(format!("/dev/dri/renderD{}", self.property("drm_render_minor")?))
    }

    fn gpu(&self, host: &Host) -> Option<Gpu> {
        let domain = self.property("domain").unwrap_or(0);
        let location = self.property("location_id")?;
        let slot = format!("{domain:04x}:{:02x}:{:02x}", location >> 8, (location >> 3) & 0x1f);
        let mut pci_address = format!("{slot}.{}", location & 7);
        // A partition has its own number where the PCI function would be.
        if !host.exists(&format!("/sys/bus/pci/devices/{pci_address}")) {
            pci_address = format!("{slot}.0");
        }
        let uuid = self.property("unique_id").map(|id| format!("GPU-{id:016x}"));
        Some(Gpu { pci_address, uuid, model: None })
    }
}

/// The cores of AWS's Trainium and Inferentia chips, or `None` if the driver doesn't say.
pub fn neuron_cores(host: &Host) -> Option<usize> {
    if !host.exists(NEURON_DEVICES) {
        return if host.exists("/dev/neuron0") { None } else { Some(0) };
    }
    let cores = |file: &String| -> Option<usize> {
        let name = file.strip_prefix("/dev/")?;
        let count = host.kernel_file(&format!("{NEURON_DEVICES}/{name}/core_count"))?;
        count.parse::<u16>().ok().map(usize::from)
    };
    let files = numbered_files(host, "/dev", "neuron")?;
    files.iter().filter(|file| may_open(host, file)).map(cores).sum()
}

/// The kernel answers by the file's mode and the device cgroup, as it would to `open`. Opening a
/// GPU that is idle would start it, which takes seconds.
fn may_open(host: &Host, file: &str) -> bool {
    let answer = access(&host.under_root(file), AccessFlags::R_OK | AccessFlags::W_OK);
    !matches!(answer, Err(Errno::EACCES | Errno::EPERM | Errno::ENOENT))
}

/// The paths in `directory` whose names are `prefix` and a number.
fn numbered_files(host: &Host, directory: &str, prefix: &str) -> Option<Vec<String>> {
    let is_numbered = |name: &String| {
        let Some(digits) = name.strip_prefix(prefix) else { return false };
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    let names = host.list(directory)?.into_iter().filter(is_numbered);
    Some(names.map(|name| format!("{directory}/{name}")).collect())
}
