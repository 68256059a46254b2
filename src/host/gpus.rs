//! The GPUs that a worker can use: how many they are, and which.

use std::ffi::OsStr;

use super::Host;
use super::devices::{self, DeviceCount, Gpu};
use crate::job::{Basis, Fact};

const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
const HIP_MASK: &str = "HIP_VISIBLE_DEVICES";
const ROCR_MASK: &str = "ROCR_VISIBLE_DEVICES";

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

/// How many there are: by the masks, else the device files, else what the platform says.
pub fn visible(host: &Host, by_platform: Option<Fact<usize>>) -> Option<Fact<usize>> {
    let count = match Vendor::of(host) {
        Vendor::Amd(devices) => count_for_amd(host, devices.fact()),
        Vendor::Nvidia(devices) => match mask(host, CUDA_MASK) {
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
    let gpus = described(devices::nvidia_gpus(host), devices, "/proc/driver/nvidia")?;
    let mask = mask(host, CUDA_MASK);
    let entries = mask.as_ref().map(|mask| cuda_entries(&mask.value, gpus.len()));

    let goes_by_index =
        entries.as_ref().is_none_or(|it| it.iter().any(|entry| matches!(entry, Entry::Index(_))));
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
    let mut gpus = described(devices::amd_gpus(host), devices, "/sys/class/kfd")?;
    if let Some(mask) = mask(host, ROCR_MASK) {
        gpus = select(&gpus, &rocr_entries(&mask.value, gpus.len()), ROCR_MASK)?;
    }
    if let Some(mask) = hip_mask(host) {
        gpus = select(&gpus, &hip_entries(&mask.value, gpus.len()), &mask.source)?;
    }
    Ok(gpus)
}

/// If the driver's list lacked one GPU, every later one would get a wrong number.
fn described(gpus: Vec<Gpu>, devices: DeviceCount, source: &str) -> Result<Vec<Gpu>, String> {
    if gpus.len() != devices.usable {
        return Err(format!("{source} describes {} of {} GPUs", gpus.len(), devices.usable));
    }
    Ok(gpus)
}

/// The GPU for each entry of the mask called `variable`.
fn select(gpus: &[Gpu], entries: &[Entry], variable: &str) -> Result<Vec<Gpu>, String> {
    let find = |entry: &Entry| match (*entry, gpus) {
        (Entry::Index(index), _) => Ok(gpus[index].clone()),
        // Only NVML knows which card a MIG slice is on.
        (Entry::Uuid(uuid), [only]) if uuid.starts_with("MIG-") => Ok(only.clone()),
        (Entry::Uuid(uuid), _) => {
            // The start of a UUID is enough.
            let start = uuid.to_ascii_lowercase();
            let mut matches = gpus.iter().filter(|gpu| {
                gpu.uuid.as_ref().is_some_and(|own| own.to_ascii_lowercase().starts_with(&start))
            });
            match (matches.next(), matches.next()) {
                (Some(gpu), None) => Ok(gpu.clone()),
                _ => Err(format!("the driver doesn't tell which card {uuid} ({variable}) is")),
            }
        }
    };
    entries.iter().map(find).collect()
}

fn mask(host: &Host, name: &str) -> Option<Fact<String>> {
    Some(Fact::read(host.env.get(OsStr::new(name))?.to_string_lossy().into_owned(), name))
}

fn filled_mask(host: &Host, name: &str) -> Option<Fact<String>> {
    mask(host, name).filter(|mask| !mask.value.is_empty())
}

/// The mask that HIP obeys: its own, or else CUDA's.
fn hip_mask(host: &Host) -> Option<Fact<String>> {
    let found = filled_mask(host, HIP_MASK)
        .or_else(|| filled_mask(host, CUDA_MASK))
        .or_else(|| mask(host, HIP_MASK));
    // Schedulers empty the other vendor's mask, so beside ROCR's an empty one of CUDA is no wish.
    if found.is_some() || mask(host, ROCR_MASK).is_some() {
        return found;
    }
    mask(host, CUDA_MASK)
}

/// ROCm's runtime applies its mask first. HIP's then indexes what that left.
fn count_for_amd(host: &Host, mut count: Fact<usize>) -> Fact<usize> {
    if count.value > 0
        && let Some(mask) = mask(host, ROCR_MASK)
    {
        count = mask.with(rocr_entries(&mask.value, count.value).len());
    }
    if count.value > 0
        && let Some(mask) = hip_mask(host)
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
    let upper = filled_mask(host, HIP_MASK).or_else(|| mask(host, CUDA_MASK));
    let masks = upper.into_iter().chain(filled_mask(host, ROCR_MASK));
    let shortest = masks.map(|mask| count_for_cuda(mask, usize::MAX)).min_by_key(|n| n.value);
    shortest.or_else(|| Some(mask(host, HIP_MASK).or_else(|| mask(host, ROCR_MASK))?.with(0)))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entry<'a> {
    Index(usize),
    Uuid(&'a str),
}

/// What a runtime does when its mask names a device again.
enum OnRepeat {
    HideAll,
    Stop,
    Skip,
}

fn cuda_entries(mask: &str, present: usize) -> Vec<Entry<'_>> {
    // One card has many MIG slices.
    let most = if mask.contains("MIG-") { usize::MAX } else { present };
    entries(mask, present, most, OnRepeat::HideAll)
}

fn rocr_entries(mask: &str, present: usize) -> Vec<Entry<'_>> {
    entries(mask, present, present, OnRepeat::Stop)
}

fn hip_entries(mask: &str, present: usize) -> Vec<Entry<'_>> {
    entries(mask, present, present, OnRepeat::Skip)
}

/// At most `most` entries. A mask ends at the first that names none of the `present` devices, such
/// as -1 or one in quotes.
fn entries(mask: &str, present: usize, most: usize, on_repeat: OnRepeat) -> Vec<Entry<'_>> {
    let mut seen = std::collections::BTreeSet::new();
    let mut entries = Vec::new();
    for entry in mask.split(',').map_while(|text| parse_entry(text.trim(), present)) {
        if seen.insert(entry) {
            entries.push(entry);
            continue;
        }
        match on_repeat {
            OnRepeat::HideAll => return Vec::new(),
            OnRepeat::Stop => break,
            OnRepeat::Skip => {}
        }
    }
    entries.truncate(most);
    entries
}

fn parse_entry(text: &str, present: usize) -> Option<Entry<'_>> {
    if text.len() > 4 && (text.starts_with("GPU-") || text.starts_with("MIG-")) {
        return Some(Entry::Uuid(text));
    }
    let digits = text.trim_start_matches('+').split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok().filter(|index| *index < present).map(Entry::Index)
}
