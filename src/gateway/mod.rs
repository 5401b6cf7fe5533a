//! The gateway: the one way in and out of a ticket's pod.

pub mod egress;
pub mod git;
pub mod model;
pub mod state;

/// Serves until the process is told to stop. `config` is where the chart mounts settings and keys.
pub async fn run(_config: &std::path::Path, _data: &std::path::Path) -> anyhow::Result<()> {
    anyhow::bail!("unwritten")
}
