//! The commands that an agent calls from inside its run.

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ends the run with a verdict
    Report,
}

pub fn run(_command: Command) -> anyhow::Result<()> {
    anyhow::bail!("unwritten")
}
