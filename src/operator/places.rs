//! Handing out the limited places, counting those whose status is still being written.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    Operator,
    wakeups::{PLACED, QUEUED},
};
use crate::{
    api::Ticket,
    cluster::namespace_of,
    workflow::queue::{self, Contender},
};

#[derive(Default)]
pub struct Places(Mutex<Vec<Arc<Ticket>>>);

/// A place that the cache does not show yet. Hold it until the ticket's status is written.
pub struct Reservation<'a>(&'a Places, Arc<Ticket>);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.0.lock().retain(|ticket| !Arc::ptr_eq(ticket, &self.1));
    }
}

impl Operator {
    pub(super) fn reserve_place(&self, ticket: &Arc<Ticket>) -> Result<Reservation<'_>, String> {
        let contender = |ticket: Arc<Ticket>, holds_place| {
            let project = self.projects.get(namespace_of(&*ticket), &ticket.spec.project);
            let limit = project.and_then(|it| if it.spec.paused { Some(0) } else { it.spec.limits.max_active_tickets });
            Contender { ticket, limit, holds_place }
        };
        let mut reserved = self.places.0.lock();
        let placed = reserved.iter().cloned().chain(self.tickets.indexed(PLACED)).map(|other| (other, true));
        let queued = self.tickets.indexed(QUEUED).into_iter().map(|other| (other, false));
        let mut seen = std::collections::HashSet::from([ticket.metadata.uid.clone()]);
        let others: Vec<_> = placed
            .chain(queued)
            .filter(|(other, _)| seen.insert(other.metadata.uid.clone()))
            .map(|(other, holds_place)| contender(other, holds_place))
            .collect();
        queue::admit(&contender(ticket.clone(), false), &others, self.settings.max_active_tickets)?;
        reserved.push(ticket.clone());
        Ok(Reservation(&self.places, ticket.clone()))
    }
}
