//! The runner: the first process of each container in a ticket's pod.

pub mod tools;

/// Works for the gateway at `gateway` until the container is told to stop.
pub fn run(_gateway: url::Url, _slot: crate::api::Slot) -> anyhow::Result<()> {
    anyhow::bail!("unwritten")
}
