//! The parts of the set-up checks that read text: CPU lists, interface patterns, errors, scripts.

use std::net::Ipv4Addr;

use proptest::prelude::*;

use crate::host::cpus::CpuList;
use crate::host::network::{InterfaceAddress, listed_addresses};
use crate::setup::failure::{Complaint, named_port};
use crate::setup::interfaces::Interfaces;
use crate::setup::{Finding, rank_variables};

fn interfaces(names: &[&str]) -> Interfaces {
    let address = |name: &&str| InterfaceAddress {
        interface: (*name).to_owned(),
        ip: Ipv4Addr::new(10, 0, 0, 1).into(),
        is_up: true,
    };
    Interfaces(names.iter().map(address).collect())
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn a_cpu_list_reads_back_as_it_was_written(
        cpus in prop::collection::btree_set(0usize..48, 0..48),
    ) {
        let list = CpuList(cpus);
        prop_assert_eq!(CpuList::parse(&format!("{list}\n")), Some(list));
    }

    #[test]
    fn no_text_upsets_a_reader(text in "([0-9]{1,22}|[-,:^=#' \n]|eth|port: |é|RANK){0,12}") {
        let _ = (CpuList::parse(&text), listed_addresses(&text, "eth"), named_port(&text));
        let known = interfaces(&["lo", "eth0"]);
        for finding in [known.check_nccl(&text), known.check_gloo(&text)] {
            prop_assert!(matches!(finding, Finding::Sound(_) | Finding::Fault(_)));
        }
    }
}

#[test]
fn a_cpu_list_is_written_as_the_kernel_does_and_nonsense_is_refused() {
    assert_eq!(CpuList::parse("7,0-2,3,9-10").unwrap().to_string(), "0-3,7,9-10");
    for text in ["3-1", "0-99999999999", "a", "1,,2", "-1"] {
        assert_eq!(CpuList::parse(text), None, "{text}");
    }
}

#[test]
fn interface_patterns_mean_what_nccl_and_gloo_take_them_for() {
    let known = interfaces(&["lo", "eth0", "eth10", "docker0"]);
    for (value, chosen) in [
        ("eth", "eth0, eth10"),
        ("ib,eth1", "eth10"),
        ("=eth0,ib0", "eth0"),
        ("^docker,lo", "eth0, eth10"),
        ("^=eth,lo", "eth0, eth10, docker0"),
        ("eth0:1", "eth0"),
    ] {
        let expected = Finding::Sound(format!("NCCL_SOCKET_IFNAME gives {chosen}"));
        assert_eq!(known.check_nccl(value), expected);
    }
    for value in ["ib", "=eth", "=eth1", "^eth,lo,docker", "\"eth0\"", "eth0\r", "ib, eth0", "ETH0"]
    {
        assert!(matches!(known.check_nccl(value), Finding::Fault(_)), "{value}");
    }
    assert!(matches!(known.check_gloo("eth0,eth10"), Finding::Sound(_)));
    for value in ["eth", "^lo", "=eth0", "eth0,ib0"] {
        assert!(matches!(known.check_gloo(value), Finding::Fault(_)), "{value}");
    }
}

#[test]
fn a_hosts_file_is_read_by_whole_names() {
    let file = "# 10.0.0.9 a\r\n10.0.0.1\tA.example A\r\n10.0.0.2 ab # a\n\n::1 a\nnonsense a\n";
    let found: Vec<_> = listed_addresses(file, "a").iter().map(ToString::to_string).collect();
    assert_eq!(found, ["10.0.0.1", "::1"]);
}

#[test]
fn errors_are_told_apart_by_what_they_complain_of() {
    use Complaint::*;
    for (error, complaint) in [
        (
            "unable to allocate shared memory(shm) for file </torch_9_1_0>: Success (0)",
            Some(SharedMemory),
        ),
        ("unable to write to file </torch_1_2>: No space left on device (28)", Some(SharedMemory)),
        (
            "NCCL WARN Error: failed to extend /dev/shm/nccl-03v824 to 4194660 bytes",
            Some(SharedMemory),
        ),
        (
            "unable to open shared memory object </torch_1>: Too many open files (24)",
            Some(OpenFiles),
        ),
        ("RuntimeError: received 0 items of ancdata", Some(OpenFiles)),
        ("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", Some(LockedMemory)),
        ("OSError: [Errno 98] Address already in use", Some(PortInUse)),
        ("OSError: [Errno 28] No space left on device: 'out/a.pt'", Some(DiskFull)),
        ("[enforce fail at inline_container.cc:672] . unexpected pos 64 vs 0", Some(DiskFull)),
        ("KeyError: 'LOCAL_RANK'", Some(NoRank)),
        ("ValueError: environment variable RANK expected, but not set", Some(NoRank)),
        ("run.sh: line 3: MASTER_ADDR: unbound variable", Some(NoRank)),
        ("KeyError: 'LORA_RANK'", None),
        ("run.sh: line 3: NODE_RANK: unbound variable", None),
        ("OSError: [Errno 23] Too many open files in system", None),
        ("OSError: [Errno 12] Cannot allocate memory", None),
        ("Call to ibv_reg_mr failed with error Bad address", None),
        ("triton OutOfResources: out of resource: shared memory, Required: 131072", None),
        ("torch.OutOfMemoryError: CUDA out of memory", None),
    ] {
        assert_eq!(Complaint::in_error(error), complaint, "{error}");
    }
}

#[test]
fn the_port_is_found_in_each_wording() {
    for error in [
        "failed to listen on any local network address. port: 29501, useIpv6: false, code: -98",
        "The server socket has failed to bind to [::]:29501 (errno: 98 - Address already in use)",
        "[Errno 98] Address already in use (while attempting to bind on address ('', 29501))",
    ] {
        assert_eq!(named_port(error), Some(29501), "{error}");
    }
    assert_eq!(named_port("OSError: [Errno 98] Address already in use"), None);
}

#[test]
fn only_a_script_that_cannot_run_without_a_rank_needs_one() {
    for (source, needs_rank) in [
        ("rank = int(os.environ['LOCAL_RANK'])", true),
        ("dist.init_process_group('nccl')", true),
        ("import torch; train()", false),
        ("if os.environ.get('RANK'): dist.init_process_group()", false),
        ("if \"RANK\" in os.environ: rank = os.environ[\"RANK\"]", false),
        ("os.environ['MASTER_ADDR'] = 'localhost'; dist.init_process_group()", false),
        ("dist.init_process_group('gloo', init_method = url, rank=0)", false),
    ] {
        assert_eq!(rank_variables::are_needed_by(source), needs_rank, "{source}");
    }
}
