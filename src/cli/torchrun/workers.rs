//! `--nproc-per-node`: how many workers a word such as `auto` stands for on this machine.

use std::ffi::OsStr;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::flags::CommandLine;
use super::python;
use super::translation::{DEFAULT, Translation};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::host::{Host, gpus};
use crate::job::{Input, Known};

/// PyTorch's names for devices that only their makers' libraries can count.
const OTHER_KINDS: [&str; 5] = ["xpu", "npu", "hpu", "mlu", "musa"];

/// The directory and the start of the name of those makers' device files.
const OTHER_DEVICE_FILES: [(&str, &str); 6] = [
    ("/dev", "davinci"),       // Huawei Ascend
    ("/dev/accel", "accel"),   // Intel Gaudi
    ("/dev", "accel"),         // Google TPU
    ("/dev", "neuron"),        // AWS Trainium
    ("/dev", "cambricon_dev"), // Cambricon
    ("/dev", "mtgpu."),        // Moore Threads
];

pub fn translate(
    line: &CommandLine,
    host: &Host,
    python: &OsStr,
    translation: &mut Translation,
) -> Result<()> {
    let one = Input::new(DEFAULT, "1");
    let input = line.get("nproc-per-node").unwrap_or(&one);
    let count = match input.text.as_str() {
        "gpu" => "gpu".to_owned(),
        "auto" if gpus::visible(host, None).get() > Some(0) => "gpu".to_owned(),
        "auto" => without_gpus(input, host, python, translation)?.to_string(),
        "cpu" => cpus()?.to_string(),
        kind if OTHER_KINDS.contains(&kind) => {
            let count = python::count_devices(python, host, kind).ok_or_else(|| {
                input.fault("PyTorch finds no such device", "give a number, or gpu, cpu or auto")
            })?;
            count.to_string()
        }
        _ => {
            let count = input.number_in(1, limits::WORKERS_PER_NODE);
            count.map_err(|error| error.or_else_try("gpu, cpu or auto"))?.value.to_string()
        }
    };
    translation.pass("nproc", &Input::new(&input.name, &count));
    Ok(())
}

/// `auto`, on a machine with no GPU of NVIDIA's or AMD's.
fn without_gpus(
    input: &Input,
    host: &Host,
    python: &OsStr,
    translation: &mut Translation,
) -> Result<usize> {
    let mut kinds = OTHER_DEVICE_FILES.iter().map(|(directory, stem)| {
        (format!("{directory}/{stem}*"), count_files(host, directory, stem))
    });
    let accelerators = kinds.find(|(_, count)| *count > 0);
    // A render node may be an Intel GPU, or only a laptop's display.
    let has_render_node = count_files(host, "/dev/dri", "renderD") > 0;
    if (accelerators.is_some() || has_render_node)
        && let Some(count) = python::count_devices(python, host, "accelerator")
    {
        return Ok(count);
    }
    let Some((files, count)) = accelerators else { return cpus() };
    translation.warn(format!(
        "PyTorch doesn't count the accelerators {files}, so {}=auto starts a worker for each of \
         the {count}; give a number if that is wrong",
        input.name
    ));
    Ok(count)
}

fn count_files(host: &Host, directory: &str, stem: &str) -> usize {
    let is_device = |name: &&String| name.strip_prefix(stem).is_some_and(is_number);
    host.list(directory).unwrap_or_default().iter().filter(is_device).count()
}

fn is_number(text: &str) -> bool {
    text.parse::<usize>().is_ok()
}

/// Those that this process may run on. Like torchrun, it takes no notice of a cgroup's quota.
fn cpus() -> Result<usize> {
    let allowed = sched_getaffinity(Pid::this()).map_err(|errno| {
        Error::new(format!("cannot count the CPUs: {}", errno.desc()), "give a number of workers")
    })?;
    Ok((0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)).count())
}
