//! The host and port at which the ranks meet.

use serde_json::json;

use crate::support::variables::TORCHRUN;
use crate::support::{free_port, job, unshared};

#[test]
fn a_loopback_coordinator_is_pointed_out_on_later_nodes() {
    for (variables, name) in [
        ("MASTER_ADDR=127.0.0.1 WORLD_SIZE=2 RANK=1", "MASTER_ADDR"),
        ("MASTER_ADDR=::1 WORLD_SIZE=4 RANK=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", "MASTER_ADDR"),
        ("PET_MASTER_ADDR=localhost PET_NNODES=2 PET_NODE_RANK=1", "PET_MASTER_ADDR"),
        ("JAX_COORDINATOR_ADDRESS=0.0.0.0:1 JAX_NUM_PROCESSES=2 JAX_PROCESS_ID=1", "JAX_COORD"),
    ] {
        job().vars(variables).explain("").warns(name).warns("not the first node");
    }
    for fine in ["MASTER_ADDR=localhost WORLD_SIZE=2 RANK=0", TORCHRUN] {
        job().vars(fine).explain("").has_no_warning();
    }
}

#[test]
fn no_framework_is_given_the_port_of_torchruns_agent() {
    let worker = job().vars(TORCHRUN).vars("MASTER_PORT=2222");
    worker.explain("").exports("JAX_COORDINATOR_ADDRESS=localhost:2222");
    let explained = worker.vars("TORCHELASTIC_USE_AGENT_STORE=True").explain("");
    assert_eq!(
        explained.tf_config(0)["cluster"]["worker"],
        json!(["localhost:2223", "localhost:2224"])
    );
    explained.exports("JAX_COORDINATOR_ADDRESS=localhost:2252");
    let preset = "TORCHELASTIC_USE_AGENT_STORE=True JAX_COORDINATOR_ADDRESS=localhost:4444";
    job().vars(TORCHRUN).vars(preset).explain("").warns("JAX_COORDINATOR_ADDRESS is already");
    let node = job().on("b").explain("--hosts a,b torchrun x.py");
    node.exports("PET_MASTER_PORT=29500 JAX_COORDINATOR_ADDRESS=a:29530");
}

#[test]
fn node_0_takes_ipv4_nodes_where_ipv6_sockets_default_to_ipv6_only() {
    let Some(unshare) = unshared("--net") else { return };
    let script = format!(
        "ip link set lo up && ip address add 192.0.2.1/32 dev lo || exit
        echo 1 >/proc/sys/net/ipv6/bindv6only || exit
        node() {{
            $TRAINIT --link --link-port {} --wait-peers 20s --num-nodes 2 \
                --coordinator-host 192.0.2.1 --node-rank $1 true
        }}
        node 1 & node 0 && wait $!",
        free_port()
    );
    job().file("script", script).shell(&format!("{unshare} sh script")).succeeded();
}
