//! Which command runs.

use std::ffi::OsString;

use crate::base::error::{Error, Result};
use crate::detect::sagemaker;
use crate::host::Host;
use crate::plan::PlanOptions;
use crate::sys::files;

/// SageMaker starts every image with this argument, in place of its CMD.
const TRAIN: &str = "train";
const SET_COMMAND: &str = "set TRAINIT_COMMAND (--command)";

pub fn resolve(host: &Host, options: &PlanOptions) -> Result<Vec<OsString>> {
    let Some((last, rest)) = options.command.split_last() else {
        if options.default_command.is_empty() && !options.is_preview {
            let cure = format!("name one, or {SET_COMMAND}");
            return Err(Error::new("there is no command to run", cure));
        }
        return Ok(options.default_command.clone());
    };
    if last != TRAIN || !sagemaker::is_present(host) {
        return Ok(options.command.clone());
    }
    if !rest.is_empty() {
        // The word would stand between the script and the arguments that trainit appends.
        let appends_arguments = options.args.tf_flags || options.args.params;
        return Ok(if appends_arguments { rest.to_vec() } else { options.command.clone() });
    }
    if !options.default_command.is_empty() {
        return Ok(options.default_command.clone());
    }
    if options.sources.is_empty() && files::find_program(last, host.raw("PATH")).is_none() {
        let problem = "SageMaker started this image with `train` in place of its CMD, and there \
                       is no such program";
        return Err(Error::new(problem, format!("{SET_COMMAND} to what should run")));
    }
    Ok(options.command.clone())
}
