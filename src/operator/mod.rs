//! The operator: the controllers.

pub mod outside;

/// Runs the controllers until the process is told to stop. `config` is where the chart mounts settings and keys.
pub async fn run(_config: &std::path::Path) -> anyhow::Result<()> {
    anyhow::bail!("unwritten")
}
