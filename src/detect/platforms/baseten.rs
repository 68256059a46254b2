//! Baseten Training.

use super::{locations, numbered};
use crate::base::error::Result;
use crate::host::Host;
use crate::job::Layer;

pub fn detect(host: &Host) -> Result<Option<Layer>> {
    if !host.has("BT_GROUP_SIZE") || !host.has("BT_NODE_RANK") {
        return Ok(None);
    }
    let mut layer = numbered::nodes(host, "BT_GROUP_SIZE", "BT_NODE_RANK")?;
    numbered::read_coordinator(host, "BT_LEADER_ADDR", &mut layer)?;
    layer.id = host.text("BT_TRAINING_JOB_ID");
    layer.num_gpus = numbered::gpus(host, "BT_NUM_GPUS")?;
    let data = layer.data_mut();
    data.inputs = locations(host, &[("checkpoints", "BT_LOAD_CHECKPOINT_DIR")]);
    data.outputs = locations(host, &[("checkpoints", "BT_CHECKPOINT_DIR")]);
    Ok(Some(layer))
}
