//! Any program as an agent.

use super::{Driver, Invocation, Launch};
use crate::protocol::Event;

pub struct Command;

impl Driver for Command {
    fn prepare(&self, launch: &Launch) -> std::io::Result<Invocation> {
        let (program, args) =
            launch.order.command.split_first().ok_or_else(|| std::io::Error::other("the agent has no command"))?;
        Ok(Invocation { program: program.clone(), args: args.to_vec(), env: std::collections::BTreeMap::new() })
    }

    fn read(&mut self, line: &str) -> Vec<Event> {
        vec![Event::Output { text: line.into() }]
    }
}
