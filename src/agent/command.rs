//! Any program as an agent.

use super::{Driver, Invocation, Launch};
use crate::{api::ModelProtocol, protocol::Event};

pub struct Command;

impl Driver for Command {
    fn prepare(&self, launch: &Launch) -> std::io::Result<Invocation> {
        let Launch { order, model_url, key, .. } = *launch;
        let (program, args) =
            order.command.split_first().ok_or_else(|| std::io::Error::other("the agent has no command"))?;
        let servers = super::claude::mcp_config(launch);
        let invocation = Invocation { args: args.to_vec(), ..Invocation::new(program, &[]) }
            .env(&[
                ("TICKETPOD_SKILLS", &launch.write_folder(".agents/skills", &order.skills)?),
                ("TICKETPOD_INSTRUCTIONS", &launch.write(".agents/AGENTS.md", &order.instructions)?),
                ("TICKETPOD_MCP_CONFIG", &launch.write(".agents/mcp.json", servers)?),
            ])
            .env(order.model.as_deref().map(|model| ("TICKETPOD_MODEL", model)).as_slice());
        Ok(match order.protocol {
            None => invocation,
            Some(ModelProtocol::Anthropic) => {
                invocation.env(&[("ANTHROPIC_BASE_URL", model_url), ("ANTHROPIC_API_KEY", key)])
            }
            Some(ModelProtocol::Openai) => {
                invocation.env(&[("OPENAI_BASE_URL", &format!("{model_url}/v1")), ("OPENAI_API_KEY", key)])
            }
            Some(ModelProtocol::Gemini) => {
                invocation.env(&[("GOOGLE_GEMINI_BASE_URL", model_url), ("GEMINI_API_KEY", key)])
            }
        })
    }

    fn read(&mut self, line: &str) -> Vec<Event> {
        vec![Event::Output { text: line.into() }]
    }
}
