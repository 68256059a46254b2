//! What torchrun's flags ask the nodes to settle when they meet.

use crate::base::{limits, text};
use crate::cli::Config;
use crate::cli::config::Rendezvous;
use crate::job::address;
use crate::link::{Agenda, Cures};
use crate::plan::PlanInputs;

pub fn of(inputs: &PlanInputs, config: &Config, coordinator: &str) -> Agenda {
    let Some(torchrun) = &inputs.options.torchrun else { return Agenda::default() };
    let fit = |text: &str| text::shorten(text, limits::HOST_NAME_BYTES);
    let role = Some(fit(&torchrun.role));
    match config.rendezvous() {
        Rendezvous::Alone => Agenda::default(),
        Rendezvous::Static => {
            let cures = cures(coordinator, "--master-addr", "--rdzv-conf timeout");
            Agenda { role, cures, ..Agenda::default() }
        }
        Rendezvous::Dynamic(dynamic) => Agenda {
            role,
            local_addr: dynamic.local_addr.as_deref().map(fit),
            range: dynamic.range,
            inventory: None,
            cures: cures(coordinator, "--rdzv-endpoint", "--rdzv-conf join_timeout"),
        },
    }
}

fn cures(coordinator: &str, address_flag: &str, timeout_option: &'static str) -> Cures {
    let mut cures = Cures {
        other_size: "give every node the same --nnodes",
        same_rank: "give each node its own --node-rank",
        other_job: "give each job a port of its own, and all nodes of one job the same --rdzv-id",
        timeout_option,
        ..Cures::default()
    };
    if address::is_loopback(coordinator) {
        cures.never_came = format!(
            "{coordinator} is a loopback address, so check that {address_flag} has node 0's own on \
             every other machine"
        );
    }
    cures
}
