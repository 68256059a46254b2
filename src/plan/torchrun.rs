//! What torchrun's command line changes in each worker's arguments and variables.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::base::env::Variables;
use crate::base::error::{Error, Result};
use crate::base::template;
use crate::host::Host;
use crate::job::Placement;

const GPU_MASK: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Debug)]
pub struct TorchrunOptions {
    pub role: String,
    /// torchrun doesn't set `NODE_RANK`, so a script may give it a meaning of its own.
    pub users_node_rank: Option<OsString>,
    /// Each worker sees only its own GPU, and so has the local rank 0.
    pub has_virtual_local_rank: bool,
}

impl TorchrunOptions {
    /// The command with `$local_rank` filled in. The program's own name is left alone.
    pub fn command(&self, command: &[OsString], local_rank: usize) -> Vec<OsString> {
        let local_rank = local_rank.to_string();
        let mut filled = command.to_vec();
        for word in filled.iter_mut().skip(1) {
            let bytes = template::substitute(word.as_bytes(), &[("local_rank", &local_rank)]);
            *word = OsString::from_vec(bytes);
        }
        filled
    }

    pub fn variables(
        &self,
        host: &Host,
        placement: Option<&Placement>,
        local_rank: usize,
    ) -> Result<Variables> {
        let number = |number: usize| OsString::from(number.to_string());
        let mut pairs = vec![("ROLE_NAME", self.role.clone().into())];
        pairs.extend(self.users_node_rank.clone().map(|rank| ("NODE_RANK", rank)));
        if let Some(placement) = placement {
            pairs.push(("ROLE_RANK", number(placement.first_role_rank + local_rank)));
            pairs.push(("ROLE_WORLD_SIZE", number(placement.role_world_size)));
        }
        if self.has_virtual_local_rank {
            pairs.push(("LOCAL_RANK", number(0)));
            pairs.push((GPU_MASK, own_gpu(host, local_rank)?.into()));
        }
        Ok(pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

fn own_gpu(host: &Host, local_rank: usize) -> Result<String> {
    let Some(mask) = host.env.get(OsStr::new(GPU_MASK)) else {
        return Ok(local_rank.to_string());
    };
    let mask = mask.to_string_lossy();
    let gpu = mask.split(',').nth(local_rank).ok_or_else(|| {
        Error::new(
            format!("--virtual-local-rank finds no GPU for local rank {local_rank} in {GPU_MASK}"),
            "give a smaller --nproc-per-node",
        )
    })?;
    Ok(gpu.trim().to_owned())
}
