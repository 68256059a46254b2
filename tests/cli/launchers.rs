//! Recognizing launchers, by their command lines and by their ranks' variables.

use serde_json::json;

use crate::support::job;
use crate::support::variables::open_mpi;

#[test]
fn tune_is_a_launcher_only_with_torchruns_flags() {
    let node = job().on("b").vars("TRAINIT_HOSTS=a,b CUDA_VISIBLE_DEVICES=0,1");
    node.explain("tune run --nproc_per_node 2 recipe").has_no_warning();
    node.explain("tune run recipe --config c").warns("2 GPUs but one process");
}

#[test]
fn mpiruns_hosts_are_found_after_open_mpi_5s_options() {
    let command = "mpirun --runtime-options x --prepend-env PATH /x --gomca a b -H a,b x";
    job().on("a").explain(command).has_facts(json!({"hosts": ["a", "b"]}));
}

/// Another tool got this wrong: jax-ml/jax#14576
#[test]
fn open_mpi_5_has_no_orte_variables() {
    job().vars(&open_mpi(1, 2, 1, 2)).explain("").exports("RANK=1 JAX_PROCESS_ID=1");
}
