//! The GPUs of a sandbox or a build step.

use modal_proto::api;

use crate::{Error, Result};

/// Reads `TYPE` or `TYPE:COUNT`.
pub(crate) fn gpu_config(gpu: Option<&str>) -> Result<api::GpuConfig> {
    let Some(gpu) = gpu else { return Ok(api::GpuConfig::default()) };
    let (kind, count) = gpu.split_once(':').unwrap_or((gpu, "1"));
    match (kind.trim(), count.trim().parse()) {
        (kind, Ok(count @ 1..)) if !kind.is_empty() => {
            Ok(api::GpuConfig { gpu_type: kind.to_uppercase(), count })
        }
        _ => Err(Error::invalid("gpu", format!("{gpu:?} is not of the form T4 or A100:2"))),
    }
}
