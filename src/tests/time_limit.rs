//! Each platform's time limit.

use super::disk::{Disk, unix_time};
use crate::detect::time_limit;
use crate::host::Host;
use crate::job::Basis;

fn host(root: &Disk, variables: &str) -> Host {
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
    Host::new(env, Some(root.root().to_owned()), None)
}

#[test]
fn each_platforms_time_limit_is_read() {
    let root = Disk::with(&["nodes"]);
    root.write("limited.ad", "AllowedJobDuration = 600\r\nShadowBday = 1000000\r\n");
    root.write("unlimited.ad", "ShadowBday = 1000000\n");
    let cases = [
        ("", None),
        ("SLURM_JOB_END_TIME=1003600", Some((1_003_600, Basis::Read))),
        ("SLURM_JOB_END_TIME=0", None),
        ("PBS_JOBID=1 PBS_WALLTIME=600 PBS_NODEFILE=/nodes", Some((1_000_600, Basis::Assumed))),
        ("PBS_JOBID=1 PBS_WALLTIME=01:00:05", Some((1_003_705, Basis::Assumed))),
        ("PBS_WALLTIME=600", None),
        ("_CONDOR_JOB_AD=/limited.ad SLURM_JOB_END_TIME=1003600", Some((1_000_600, Basis::Read))),
        ("_CONDOR_JOB_AD=/unlimited.ad", None),
        ("_CONDOR_JOB_AD=/missing.ad", None),
    ];
    for (variables, expected) in cases {
        let limit = time_limit(&host(&root, variables), unix_time(1_000_100)).unwrap();
        assert_eq!(
            limit.map(|limit| (limit.value, limit.basis)),
            expected.map(|(seconds, basis)| (unix_time(seconds), basis)),
            "{variables}"
        );
    }
}

#[test]
fn a_malformed_time_limit_is_refused_by_name() {
    let root = Disk::with(&[]);
    for variable in [
        "SLURM_JOB_END_TIME=soon",
        "SLURM_JOB_END_TIME=1700000000000",
        "PBS_WALLTIME=-1",
        "PBS_WALLTIME=1:2:3:4",
    ] {
        let host = host(&root, &format!("PBS_JOBID=1 {variable}"));
        let error = time_limit(&host, unix_time(0)).unwrap_err().to_string();
        assert!(error.starts_with(variable.split('=').next().unwrap()), "{error}");
    }
}
