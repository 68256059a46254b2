//! The GPUs that a worker can use: how many they are, and which.

use super::Host;
use super::devices::{self, DeviceCount, Gpu};
use super::gpu_masks::{
    self, CUDA_MASK, Entry, HIP_MASK, ROCR_MASK, cuda_entries, hip_entries, rocr_entries,
};
use crate::job::{Basis, Fact};

/// Whose device files this machine has.
enum Vendor {
    Nvidia(DeviceCount),
    Amd(DeviceCount),
    /// `is_certain` is false if `/dev` can't be listed.
    None {
        is_certain: bool,
    },
}

impl Vendor {
    fn of(host: &Host) -> Self {
        let nvidia = devices::count_nvidia(host);
        if nvidia.is_none_or(|devices| devices.usable == 0)
            && let Some(amd) = devices::count_amd(host)
            && amd.present > 0
        {
            return Self::Amd(amd);
        }
        match nvidia {
            Some(nvidia) if nvidia.present > 0 => Self::Nvidia(nvidia),
            _ => Self::None { is_certain: nvidia.is_some() },
        }
    }
}

/// How many GPUs are visible: by the masks, else the device files, else what the platform says.
pub fn visible(host: &Host, by_platform: Option<Fact<usize>>) -> Option<Fact<usize>> {
    let count = match Vendor::of(host) {
        Vendor::Amd(devices) => count_for_amd(host, devices.fact()),
        Vendor::Nvidia(devices) => match gpu_masks::read(host, CUDA_MASK) {
            Some(mask) if devices.usable > 0 => count_for_cuda(mask, devices.usable),
            _ => devices.fact(),
        },
        Vendor::None { is_certain } => match count_by_masks_alone(host).or(by_platform) {
            Some(count) => count,
            None if is_certain => DeviceCount::default().fact(),
            None => return None,
        },
    };
    // Another node, or an inner trainit under a narrower mask, must count for itself.
    Some(count.based_on(Basis::Default))
}

/// The visible GPUs as a worker numbers them, or why that can't be told.
pub fn in_order(host: &Host) -> Result<Vec<Gpu>, String> {
    let gpus = match Vendor::of(host) {
        Vendor::Nvidia(devices) => nvidia_in_order(host, devices)?,
        Vendor::Amd(devices) => amd_in_order(host, devices)?,
        Vendor::None { .. } => Vec::new(),
    };
    if gpus.is_empty() {
        return Err("no GPU is visible".to_owned());
    }
    Ok(gpus)
}

fn nvidia_in_order(host: &Host, devices: DeviceCount) -> Result<Vec<Gpu>, String> {
    let gpus = if_complete(devices::nvidia_gpus(host), devices, "/proc/driver/nvidia")?;
    let mask = gpu_masks::read(host, CUDA_MASK);
    let entries = mask.as_ref().map(|mask| cuda_entries(&mask.value, gpus.len()));

    let goes_by_index = entries.as_ref().is_none_or(|entries| entries.iter().any(Entry::is_index));
    let has_several_models = gpus.iter().any(|gpu| gpu.model != gpus[0].model);
    let is_in_pci_order = host.raw("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    if goes_by_index && has_several_models && !is_in_pci_order {
        return Err("CUDA numbers GPUs of different models by their speed, unless \
                    CUDA_DEVICE_ORDER=PCI_BUS_ID is set"
            .to_owned());
    }
    match entries {
        Some(entries) => select(&gpus, &entries, CUDA_MASK),
        None => Ok(gpus),
    }
}

fn amd_in_order(host: &Host, devices: DeviceCount) -> Result<Vec<Gpu>, String> {
    let mut gpus = if_complete(devices::amd_gpus(host), devices, "/sys/class/kfd")?;
    if let Some(mask) = gpu_masks::read(host, ROCR_MASK) {
        gpus = select(&gpus, &rocr_entries(&mask.value, gpus.len()), ROCR_MASK)?;
    }
    if let Some(mask) = gpu_masks::read_for_hip(host) {
        gpus = select(&gpus, &hip_entries(&mask.value, gpus.len()), &mask.source)?;
    }
    Ok(gpus)
}

/// If the driver's list lacked one GPU, every later one would get a wrong number.
fn if_complete(gpus: Vec<Gpu>, devices: DeviceCount, source: &str) -> Result<Vec<Gpu>, String> {
    if gpus.len() != devices.usable {
        return Err(format!("{source} describes {} of {} GPUs", gpus.len(), devices.usable));
    }
    Ok(gpus)
}

/// The GPU for each entry of the mask called `variable`.
fn select(gpus: &[Gpu], entries: &[Entry], variable: &str) -> Result<Vec<Gpu>, String> {
    entries.iter().map(|entry| find(gpus, *entry, variable).cloned()).collect()
}

fn find<'a>(gpus: &'a [Gpu], entry: Entry, variable: &str) -> Result<&'a Gpu, String> {
    let uuid = match entry {
        Entry::Index(index) => return Ok(&gpus[index]),
        Entry::Uuid(uuid) => uuid,
    };
    // Only NVML knows which card a MIG slice is on, unless there is just one.
    if uuid.starts_with("MIG-") && gpus.len() == 1 {
        return Ok(&gpus[0]);
    }
    // The start of a UUID is enough.
    let start = uuid.to_ascii_lowercase();
    let has_it = |gpu: &&Gpu| {
        gpu.uuid.as_ref().is_some_and(|own| own.to_ascii_lowercase().starts_with(&start))
    };
    let matching: Vec<_> = gpus.iter().filter(has_it).collect();
    match matching[..] {
        [gpu] => Ok(gpu),
        _ => Err(format!("the driver doesn't tell which card {uuid} ({variable}) is")),
    }
}

/// ROCm's runtime applies its mask first. HIP's then indexes what that left.
fn count_for_amd(host: &Host, mut count: Fact<usize>) -> Fact<usize> {
    if count.value > 0
        && let Some(mask) = gpu_masks::read(host, ROCR_MASK)
    {
        count = mask.with(rocr_entries(&mask.value, count.value).len());
    }
    if count.value > 0
        && let Some(mask) = gpu_masks::read_for_hip(host)
    {
        count = mask.with(hip_entries(&mask.value, count.value).len());
    }
    count
}

fn count_for_cuda(mask: Fact<String>, present: usize) -> Fact<usize> {
    mask.with(cuda_entries(&mask.value, present).len())
}

/// With no device file to tell the vendor, the shortest list that isn't overruled is believed.
fn count_by_masks_alone(host: &Host) -> Option<Fact<usize>> {
    let hip_or_cuda =
        gpu_masks::read_unless_empty(host, HIP_MASK).or_else(|| gpu_masks::read(host, CUDA_MASK));
    let rocr = gpu_masks::read_unless_empty(host, ROCR_MASK);
    let counts = hip_or_cuda.into_iter().chain(rocr).map(|mask| count_for_cuda(mask, usize::MAX));
    if let Some(shortest) = counts.min_by_key(|count| count.value) {
        return Some(shortest);
    }
    let empty_mask =
        gpu_masks::read(host, HIP_MASK).or_else(|| gpu_masks::read(host, ROCR_MASK))?;
    Some(empty_mask.with(0))
}
