//! A line for each thing that happens to the ticket.

use std::{collections::BTreeSet, time::Instant};

use ticketpod::api::{TicketStatus, text::cut};

pub struct Progress {
    start: Instant,
    reported: BTreeSet<String>,
    last: String,
}

impl Progress {
    pub fn start() -> Self {
        Self { start: Instant::now(), reported: BTreeSet::new(), last: String::new() }
    }

    pub fn show(&mut self, status: &TicketStatus) {
        for (stage, record) in &status.progress.stages {
            for lane in &record.lanes {
                if self.reported.insert(lane.run.clone()) {
                    self.print(stage, if lane.passed { "passed" } else { "FAILED" }, &lane.summary);
                }
            }
        }
        let (stage, phase) = (status.stage.as_deref().unwrap_or("-"), status.phase.to_string().to_lowercase());
        let now = format!("{stage} {phase} {}", status.message);
        if now != self.last {
            self.print(stage, &phase, &status.message);
            self.last = now;
        }
    }

    fn print(&self, stage: &str, news: &str, text: &str) {
        let line = cut(text.lines().next().unwrap_or_default(), 140);
        println!("{:>4}s  {stage:<13}{news:<9}{line}", self.start.elapsed().as_secs());
    }
}
