//! `--bind`, the checks before a start, and `--check`.

use serde_json::{Value, json};

use crate::support::{Finished, Job, Place, has_program, job};

/// A machine in the layout that the kernel documents for sysfs, and NVIDIA's driver for `/proc`.
struct Machine {
    sockets: usize,
    nodes_per_socket: usize,
    cores_per_node: usize,
    cores_per_cache: usize,
    /// The second thread of each core is numbered after all the first ones.
    has_two_threads: bool,
}

/// Two sockets of two NUMA nodes, with 5 cores and 10 threads on each node.
const SERVER: Machine = Machine {
    sockets: 2,
    nodes_per_socket: 2,
    cores_per_node: 5,
    cores_per_cache: 3,
    has_two_threads: true,
};

impl Machine {
    fn job(&self) -> Job {
        let nodes = self.sockets * self.nodes_per_socket;
        let cores = nodes * self.cores_per_node;
        let threads = |first: usize, last: usize| match self.has_two_threads {
            true => format!("{first}-{last},{}-{}\n", first + cores, last + cores),
            false => format!("{first}-{last}\n"),
        };
        let status = format!("Name:\ttrainit\nCpus_allowed_list:\t{}", threads(0, cores - 1));
        let mut job = job().file("/proc/self/status", status);
        for core in 0..cores {
            let node = core / self.cores_per_node;
            let node_start = node * self.cores_per_node;
            let node_end = node_start + self.cores_per_node - 1;
            let cache_start = core - (core - node_start) % self.cores_per_cache;
            let cache_end = node_end.min(cache_start + self.cores_per_cache - 1);
            let path = format!("/sys/devices/system/node/node{node}/cpulist");
            job = job.file(&path, threads(node_start, node_end) + "\0");
            for cpu in [core, core + cores] {
                for (file, text) in [
                    ("topology/physical_package_id", format!("{}\n", node / self.nodes_per_socket)),
                    ("topology/thread_siblings_list", threads(core, core)),
                    ("cache/index0/type", "Data\n".to_owned()),
                    ("cache/index0/level", "1\n".to_owned()),
                    ("cache/index0/shared_cpu_list", threads(core, core)),
                    ("cache/index3/type", "Unified\n".to_owned()),
                    ("cache/index3/level", "3\n".to_owned()),
                    ("cache/index3/shared_cpu_list", threads(cache_start, cache_end)),
                ] {
                    job = job.file(&format!("/sys/devices/system/cpu/cpu{cpu}/{file}"), text);
                }
            }
        }
        job
    }
}

fn pci_address(gpu: usize) -> String {
    format!("0000:{:02x}:00.0", 0x18 * (gpu + 1))
}

fn describe_nvidia(job: Job, gpu: usize, minor: usize, model: &str) -> Job {
    let address = pci_address(gpu);
    let information = format!(
        "Model: \t\t {model}\nIRQ:   \t\t 33\nGPU UUID: \t GPU-{gpu}{gpu}aa-bb\nBus Location: \t \
         {address}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
    );
    job.file(&format!("/proc/driver/nvidia/gpus/{address}/information"), information)
}

/// A GPU on each of these NUMA nodes, in PCI order. Their device files are numbered backwards.
fn with_nvidia(mut job: Job, nodes: &[i32]) -> Job {
    for (gpu, node) in nodes.iter().enumerate() {
        let minor = nodes.len() - 1 - gpu;
        let numa_file = format!("/sys/bus/pci/devices/{}/numa_node", pci_address(gpu));
        job = describe_nvidia(job, gpu, minor, "NVIDIA H100")
            .file(&numa_file, format!("{node}\n"))
            .file(&format!("/dev/nvidia{minor}"), "");
    }
    job.file("/dev/nvidiactl", "")
}

fn server() -> Job {
    with_nvidia(SERVER.job(), &[1, 1, 0, 3])
}

fn allowing(job: Job, cpus: &str) -> Job {
    job.file("/proc/self/status", format!("Cpus_allowed_list:\t{cpus}\n"))
}

/// Each worker's CPUs, or `-`, and the warnings.
fn bound(job: &Job, arguments: &str) -> (String, String) {
    let plan = job.explain(arguments).plan;
    let workers = plan["workers"].as_array().unwrap();
    let cpus: Vec<_> = workers.iter().map(|it| it["cpus"].as_str().unwrap_or("-")).collect();
    let warnings = plan["warnings"].as_array().unwrap().iter().filter_map(Value::as_str);
    (cpus.join(" "), warnings.collect())
}

#[track_caller]
fn binds(job: &Job, arguments: &str, cpus: &str) {
    assert_eq!(bound(job, arguments), (cpus.to_owned(), String::new()), "{arguments}");
}

#[track_caller]
fn binds_and_warns(job: &Job, arguments: &str, cpus: &str, words: &str) {
    let (found, warnings) = bound(job, arguments);
    assert_eq!(found, cpus, "{warnings}");
    assert!(warnings.contains(words), "no {words:?} in {warnings:?}");
}

#[test]
fn each_mode_binds_as_torchruns_does() {
    let job = server();
    for (mode, cpus) in [
        ("node", "5-9,25-29 5-9,25-29 0-4,20-24 15-19,35-39"),
        ("socket", "0-9,20-29 0-9,20-29 0-9,20-29 10-19,30-39"),
        ("exclusive", "5-7,25-27 8-9,28-29 0-4,20-24 15-19,35-39"),
        ("core-complex", "5-7,25-27 8-9,28-29 0-2,20-22 15-17,35-37"),
        ("none", "- - - -"),
    ] {
        binds(&job, &format!("--nproc gpu --bind {mode}"), cpus);
    }
    assert_eq!(
        job.explain("--nproc 1 --bind node").plan["workers"][0]["gpus"],
        json!(["0000:18:00.0"])
    );
    let text = job.run("--nproc 1 --bind node --explain").succeeded();
    assert!(text.contains("bound to CPUs 5-9,25-29, near GPU 0000:18:00.0\n"), "{text}");
}

#[test]
fn binding_stays_within_the_allowed_cpus() {
    let job = allowing(server(), "1,7-9,28-29");
    binds(&job, "--nproc 3 --bind node", "7-9,28-29 7-9,28-29 1");
    binds(&job, "--nproc 3 --bind exclusive", "7-8,28 9,29 1");
    // The complex with more of the allowed CPUs goes first.
    binds(&job, "--nproc 3 --bind core-complex", "8-9,28-29 7 1");
    binds_and_warns(
        &job,
        "--nproc 4 --bind node",
        "7-9,28-29 7-9,28-29 1 -",
        "local rank 3 unbound",
    );
    let job = allowing(job, "1,9,29");
    binds_and_warns(&job, "--nproc 3 --bind exclusive", "- - 1", "fewer allowed cores");
    binds(&job, "--nproc 2 --bind core-complex", "9,29 9,29");
}

#[test]
fn masks_and_device_files_choose_and_order_the_gpus() {
    let job = server();
    let masked = |mask: &str| job.clone().env("CUDA_VISIBLE_DEVICES", mask);
    for mask in ["3,2", "GPU-33aa-bb,GPU-22", "3, 2,-1,0"] {
        binds(&masked(mask), "--nproc gpu --bind node", "15-19,35-39 0-4,20-24");
    }
    // Workers that share the one GPU share its cores.
    binds(&masked("2"), "--nproc 1 --bind exclusive", "0-4,20-24");
    assert_eq!(bound(&masked("2"), "--nproc 2 --bind exclusive").0, "0-2,20-22 3-4,23-24");
    binds_and_warns(
        &masked("2,3"),
        "--nproc 3 --bind node",
        "0-4,20-24 15-19,35-39 -",
        "only 2 GPUs",
    );

    // A container has the device files of its own GPUs only, though /proc lists all.
    for minor in [2, 3] {
        std::fs::remove_file(job.path(&format!("/dev/nvidia{minor}"))).unwrap();
    }
    binds(&job, "--nproc gpu --bind node", "0-4,20-24 15-19,35-39");
    binds(&masked("1"), "--nproc gpu --bind node", "15-19,35-39");
}

#[test]
fn amds_gpus_follow_its_topology_and_both_masks() {
    let properties = |node: usize| format!("/sys/class/kfd/kfd/topology/nodes/{node}/properties");
    let mut job = SERVER.job().file("/dev/kfd", "");
    // Nine CPUs come first, so the GPUs are nodes 9 to 11, whose names sort differently.
    for node in 0..9 {
        job = job.file(&properties(node), "simd_count 0\ndrm_render_minor 0\n");
    }
    for (gpu, numa_node) in [2, 0, 1].into_iter().enumerate() {
        let (location, minor) = ((0x18 * (gpu + 1)) << 8, 128 + gpu);
        let text = format!(
            "simd_count 9\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\nunique_id {}\n",
            0xa0 + gpu
        );
        let numa_file = format!("/sys/bus/pci/devices/{}/numa_node", pci_address(gpu));
        job = job
            .file(&properties(9 + gpu), text)
            .file(&format!("/dev/dri/renderD{minor}"), "")
            .file(&numa_file, format!("{numa_node}\n"));
    }
    for (masks, cpus) in [
        ("", "10-14,30-34 0-4,20-24 5-9,25-29"),
        ("ROCR=2,0", "5-9,25-29 10-14,30-34"),
        ("ROCR=2,0 HIP=1", "10-14,30-34"),
        ("ROCR=GPU-00000000000000a1", "0-4,20-24"),
        ("CUDA=2", "5-9,25-29"),
    ] {
        let job = job.clone().vars(&masks.replace('=', "_VISIBLE_DEVICES="));
        binds(&job, "--nproc gpu --bind node", cpus);
    }
}

#[test]
fn a_rank_of_another_launcher_gets_its_own_gpu_and_a_lone_process_all() {
    let job = server();
    let rank =
        job.clone().vars("RANK=2 WORLD_SIZE=4 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a");
    binds(&rank, "--bind node x", "0-4,20-24");
    binds(&job, "--bind node --export jax x", "0-9,15-29,35-39");
    binds(&job, "--bind node torchrun x", "0-9,15-29,35-39");
}

#[test]
fn an_unknown_topology_binds_nothing_and_says_why() {
    let unbound = |job: Job, mode: &str, words: &str| {
        binds_and_warns(&job, &format!("--nproc 2 --bind {mode}"), "- -", words);
    };
    let without = |path: &str| {
        let job = server();
        std::fs::remove_dir_all(job.path(path)).unwrap();
        job
    };
    unbound(SERVER.job(), "node", "--bind binds nothing, since no GPU is visible");
    unbound(without("/proc/driver/nvidia/gpus/0000:18:00.0"), "node", "describes 3 of 4 GPUs");
    unbound(without("/sys/devices/system/node"), "node", "lists no NUMA node");
    unbound(without("/sys/devices/system/cpu/cpu0/cache"), "core-complex", "no cache");
    unbound(with_nvidia(SERVER.job(), &[-1, -1]), "node", "names none of the 4 NUMA nodes");
    unbound(server().vars("CUDA_VISIBLE_DEVICES=MIG-a,MIG-b"), "node", "which card MIG-a");

    let mixed = describe_nvidia(server(), 3, 0, "NVIDIA T400");
    unbound(mixed.clone(), "node", "CUDA_DEVICE_ORDER=PCI_BUS_ID");
    binds(&mixed.vars("CUDA_DEVICE_ORDER=PCI_BUS_ID"), "--nproc 1 --bind node", "5-9,25-29");
    let desktop = Machine { sockets: 1, nodes_per_socket: 1, has_two_threads: false, ..SERVER };
    binds(&with_nvidia(desktop.job(), &[-1, -1]), "--nproc 2 --bind exclusive", "0-2 3-4");
}

/// Two of the CPUs that the tests may use.
fn two_real_cpus() -> Option<[usize; 2]> {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).unwrap();
    let mut cpus = (0..nix::sched::CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true));
    let found = cpus.next().zip(cpus.next());
    if found.is_none() {
        crate::support::skip("there is only one CPU");
    }
    found.map(Into::into)
}

#[test]
fn workers_really_run_on_their_cpus_in_every_attempt() {
    let Some([first, second]) = two_real_cpus() else { return };
    let job = with_nvidia(job(), &[1, 0])
        .file("/sys/devices/system/node/node0/cpulist", format!("{first}\n"))
        .file("/sys/devices/system/node/node1/cpulist", format!("{second}\n"))
        .script(
            "worker",
            "#!/bin/sh\nset -- $(grep Cpus_allowed_list /proc/self/status)\n\
             echo $2 >cpus-$RANK-$TORCHELASTIC_RESTART_COUNT\n\
             [ $RANK$TORCHELASTIC_RESTART_COUNT != 00 ]\n",
        );
    job.run("--nproc gpu --bind node --max-restarts 1 ./worker").succeeded();
    let found = ["cpus-0-0", "cpus-0-1", "cpus-1-1"].map(|name| job.read(name));
    assert_eq!(found, [second, second, first].map(|cpu| format!("{cpu}\n")));

    let show = "grep Cpus_allowed_list /proc/self/status";
    let replaced = job.vars("CUDA_VISIBLE_DEVICES=1").run(&format!("--exec --bind node {show}"));
    assert_eq!(replaced.succeeded(), format!("Cpus_allowed_list:\t{first}\n"));
}

#[test]
fn more_workers_than_cpus_get_a_warning() {
    let Some([first, _]) = two_real_cpus() else { return };
    if !has_program("taskset") {
        return;
    }
    let on_one_cpu = |job: Job, line: &str| job.shell(&format!("taskset -c {first} {line} true"));
    on_one_cpu(job(), "$TRAINIT --nproc 2").failed(0, &["--nproc starts 2 workers on 1 CPU"]);
    on_one_cpu(job().vars("SLURM_JOB_ID=7"), "$TRAINIT --platform local --nproc 2")
        .failed(0, &["--cpus-per-task"]);
    assert_eq!(on_one_cpu(job(), "$TRAINIT --nproc 1").stderr, "");
}

#[test]
fn a_cpu_quota_counts_rounded_up() {
    let v2 = |limit: &str| {
        let job = allowing(job(), "0-63").file("/proc/self/cgroup", "0::/pod/container\n");
        job.file("/sys/fs/cgroup/pod/cpu.max", limit)
    };
    let v1 = |quota: &str| {
        allowing(job(), "0-63")
            .file("/proc/self/cgroup", "5:cpuset:/a\n4:cpu,cpuacct:/docker/a\n")
            .file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota)
            .file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n")
    };
    for (job, is_enough) in [
        (v2("max 100000\n"), true),
        (v2("750000 100000\n"), true),
        (v2("200000 100000\n"), false),
        (v1("-1\n"), true),
        (v1("200000\n"), false),
    ] {
        let page = job.run("--nproc 8 --check").stdout;
        assert_eq!(page.contains("ok      CPUs: 64 CPUs"), is_enough, "{page}");
        assert_eq!(page.contains("FAILED  CPUs") && page.contains("2 CPUs at most"), !is_enough);
    }
}

/// Runs `script` on a machine of its own called node1, with 10.7.0.1 on `eth0`, 10.8.0.1 on `eth1`,
/// the given `/etc/hosts`, and no DNS. `None` where the tests can't make one.
pub fn on_own_machine(job: &Job, hosts: &str, script: &str) -> Option<Finished> {
    if !Place::Pid1.is_possible() || !has_program("ip") {
        return None;
    }
    let machine = "set -e
        hostname node1
        mount --bind hosts /etc/hosts; mount --bind empty /etc/resolv.conf
        mount -t tmpfs -o size=2g none /dev/shm
        ip link set lo up; ip link add eth0 type veth peer name eth1
        ip addr add 10.7.0.1/24 dev eth0; ip addr add 10.8.0.1/24 dev eth1
        ip link set eth0 up; ip link set eth1 up
        set +e";
    let job = job
        .clone()
        .file("hosts", format!("127.0.0.1 localhost\n{hosts}\n"))
        .file("empty", "")
        .file("machine.sh", format!("{machine}\n{script}\nexit\n"));
    Some(job.shell(&format!("{} unshare --net --uts --mount sh machine.sh", Place::Pid1.prefix())))
}

const SOUND_HOSTS: &str = "10.7.0.1 node1\n10.8.0.2 node2";
const DEBIAN_HOSTS: &str = "127.0.1.1 node1 # this machine\n10.8.0.2 node2";
const SHOW_INTERFACE: &str = r#"sh -c 'echo "[$GLOO_SOCKET_IFNAME]"'"#;

#[test]
fn gloo_is_given_the_interface_that_leads_to_the_others_only_if_its_own_choice_is_useless() {
    const TWO_HOSTS: &str = "--hosts node1,node2 --nproc 1";
    const SECOND: &str = "--export torch --num-nodes 2 --node-rank 1 --nproc 1 --coordinator-host";
    for (hosts, variables, options, interface, words) in [
        (DEBIAN_HOSTS, "", TWO_HOSTS, "eth1", "resolves to the loopback address 127.0.1.1"),
        ("10.8.0.2 node2", "", TWO_HOSTS, "eth1", "resolves to nothing"),
        ("10.9.9.9 node1\n10.8.0.2 node2", "", TWO_HOSTS, "eth1", "10.9.9.9, which no interface"),
        (DEBIAN_HOSTS, "", &format!("{SECOND} 10.7.0.2"), "eth0", "GLOO_SOCKET_IFNAME=eth0"),
        (DEBIAN_HOSTS, "", &format!("{SECOND} unpublished"), "", "warning: this host's name"),
        (SOUND_HOSTS, "", TWO_HOSTS, "", ""),
        (DEBIAN_HOSTS, "GLOO_SOCKET_IFNAME=eth0", TWO_HOSTS, "eth0", ""),
        (DEBIAN_HOSTS, "", "--nproc 1", "", ""),
        (DEBIAN_HOSTS, "", "--hosts node1,node2 --export tf", "", ""),
        (DEBIAN_HOSTS, "", &format!("{SECOND} 127.0.0.1"), "", ""),
        (DEBIAN_HOSTS, "", &format!("{SECOND} ::1"), "", ""),
        (DEBIAN_HOSTS, "", &format!("{SECOND} node1"), "", ""),
    ] {
        let script = format!("$TRAINIT {options} {SHOW_INTERFACE}");
        let Some(finished) = on_own_machine(&job().vars(variables), hosts, &script) else { return };
        let said = &finished.stderr;
        assert_eq!(finished.stdout, format!("[{interface}]\n"), "{options}: {said}");
        assert_eq!(said.contains("Gloo"), !words.is_empty(), "{options}: {said}");
        assert_eq!(said.contains("warning"), words.contains("warning"), "{options}: {said}");
        finished.said(&[words]);
    }
}

#[test]
fn a_dns_server_that_never_answers_holds_up_no_start_and_proves_no_fault() {
    // The C library alone would wait for minutes.
    let script = format!(
        "printf 'nameserver 127.0.0.1\\noptions timeout:30 attempts:5\\n' >empty
        python3 -c 'import socket, subprocess, sys
server = socket.socket(type=socket.SOCK_DGRAM); server.bind((\"127.0.0.1\", 53))
sys.exit(subprocess.call(sys.argv[1:]))' $TRAINIT --hosts node1,node2 --nproc 1 {SHOW_INTERFACE}"
    );
    if !has_program("python3") {
        return;
    }
    let Some(finished) = on_own_machine(&job(), "", &script) else { return };
    assert!(!finished.stderr.contains("Gloo"), "{}", finished.stderr);
    assert_eq!(finished.succeeded(), "[]\n");
}

#[test]
fn ipv6_works_for_the_name_and_for_the_route() {
    let script = format!(
        "ip addr add fd00::1/64 dev eth1 nodad || exit 77
        $TRAINIT --hosts node1,node2 --nproc 1 {SHOW_INTERFACE}"
    );
    for (own_address, interface) in [("fd00::1", "[]\n"), ("::1", "[eth1]\n")] {
        let hosts = format!("{own_address} node1\nfd00::2 node2");
        let Some(finished) = on_own_machine(&job(), &hosts, &script) else { return };
        if finished.status == Some(77) {
            return crate::support::skip("this kernel has no IPv6");
        }
        assert_eq!(finished.succeeded(), interface);
    }
}

#[test]
fn an_interface_that_is_missing_or_down_is_named_with_those_that_are_there() {
    for (variable, is_sound) in [
        ("NCCL_SOCKET_IFNAME=ib0", false),
        ("NCCL_SOCKET_IFNAME=eth1", false),
        ("NCCL_SOCKET_IFNAME=^docker,lo", true),
        ("GLOO_SOCKET_IFNAME=eth", false),
        ("GLOO_SOCKET_IFNAME=eth0", true),
    ] {
        let script = "ip link set eth1 down; $TRAINIT --nproc 1 true; $TRAINIT true 2>&1";
        let Some(finished) = on_own_machine(&job().vars(variable), SOUND_HOSTS, script) else {
            return;
        };
        assert_eq!(finished.stdout, "", "a job of one process uses no interface");
        if is_sound {
            assert_eq!(finished.stderr, "");
        } else {
            finished.said(&["warning", &variable[..18], "this machine's: lo, eth0\n"]);
        }
    }
}

#[test]
fn a_loopback_coordinator_is_a_fault_only_where_it_cannot_be_meant() {
    let node = job().on("a");
    node.explain("--hosts a,b --coordinator-host 127.0.0.1").warns("loopback");
    node.explain("--num-nodes 2 --node-rank 0 --coordinator-host 127.0.1.1").warns("loopback");
    node.explain("--export torch --num-nodes 2 --node-rank 1 --coordinator-host 127.0.0.1")
        .has_no_warning();
    node.explain("--hosts 127.0.0.1,127.0.0.2 --node-rank 1").has_no_warning();
    node.explain("--nproc 2 --coordinator-host 127.0.1.1").has_no_warning();

    let script = "$TRAINIT --hosts node0,node1,node2 true";
    let hosts = format!("127.0.1.1 node0\n{SOUND_HOSTS}");
    let Some(finished) = on_own_machine(&job(), &hosts, script) else { return };
    finished.said(&["/etc/hosts gives the coordinator node0 a loopback address"]);
}

/// Holds a port while the rest of the line runs.
pub const HOLDING: &str = "python3 -c 'import socket, subprocess, sys
server = socket.create_server((\"\", int(sys.argv[1])))
sys.exit(subprocess.call(sys.argv[2:]))'";

#[test]
fn one_node_takes_a_free_port_unless_it_was_given_one() {
    let script = format!(
        "$TRAINIT --nproc 1 printenv MASTER_PORT
        {HOLDING} 29500 $TRAINIT --nproc 1 printenv MASTER_PORT
        {HOLDING} 29500 $TRAINIT --nproc 1 --coordinator-port 29500 printenv MASTER_PORT
        {HOLDING} 29500 $TRAINIT --nproc 1 --hosts node1,node2 printenv MASTER_PORT
        $TRAINIT --nproc 1 env -i $TRAINIT --nproc 1 /usr/bin/printenv MASTER_PORT"
    );
    if !has_program("python3") {
        return;
    }
    let Some(finished) = on_own_machine(&job(), SOUND_HOSTS, &script) else { return };
    // The last two jobs run at once, and neither has bound its port.
    assert_eq!(finished.succeeded(), "29500\n29532\n29500\n29500\n29532\n");
}

#[test]
fn check_passes_on_a_sound_machine_and_fails_for_each_fault() {
    let infiniband = "mkdir -p root/dev/infiniband root/sys/class/infiniband/mlx5_0/ports/1
        echo '4: ACTIVE' >root/sys/class/infiniband/mlx5_0/ports/1/state; ulimit -Sl 64;";
    for (before, options, words) in [
        ("", "--nproc 1", ""),
        ("ulimit -Sl 64;", "", ""),
        ("NCCL_SOCKET_IFNAME=ib0", "", "FAILED  interface: NCCL_SOCKET_IFNAME"),
        ("mount -t tmpfs -o size=64m none /dev/shm;", "", "FAILED  shared memory"),
        ("ulimit -Sn 256;", "", "FAILED  open files"),
        (infiniband, "--root root", "FAILED  locked memory"),
        (&format!("{HOLDING} 777"), "--nproc 1 --coordinator-port 777", "FAILED  port: port 777"),
        (&format!("{FULL_DISK} cd full;"), "", "FAILED  disk"),
        ("", "--nproc 1 --root . --bind node", "FAILED  binding"),
    ] {
        let (job, script) =
            (job(), format!("{before} $TRAINIT --check {options} touch $TMPDIR/started"));
        let Some(finished) = on_own_machine(&job, SOUND_HOSTS, &script) else { return };
        let (page, faults) = (&finished.stdout, usize::from(!words.is_empty()));
        assert!(page.contains(words), "{page}{}", finished.stderr);
        assert_eq!(page.matches("FAILED").count(), faults, "{page}");
        assert_eq!(finished.status, Some(faults as i32));
        assert!(!job.path("started").exists());
    }
}

/// Makes the directory `full`, on a filesystem with no room.
pub const FULL_DISK: &str =
    "mkdir full; mount -t tmpfs -o size=64k none full; cat /dev/zero >full/old 2>/dev/null;";

#[test]
fn explain_shows_the_platforms_time_limit() {
    let job = job().vars("SLURM_JOB_END_TIME=1800000000");
    let plan = job.explain("").has_facts(json!({"time_limit": 1_800_000_000})).plan;
    assert_eq!(plan["sources"]["time_limit"], "SLURM_JOB_END_TIME");
    assert!(job.run("--explain").succeeded().contains("2027-01-15T08:00:00Z"));
    job.vars("SLURM_JOB_END_TIME=soon").explain("").has_facts(json!({"time_limit": null}));
}
