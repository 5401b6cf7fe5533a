//! Keeps the one status comment current.

use std::time::Duration;

use super::{
    texts::{self, stamp::Marker},
    visit::Visit,
};
use crate::api::Problem;

/// Status changes in bursts, and only the last of each is worth an edit.
const PAUSE_AFTER_EDIT: Duration = Duration::from_millis(500);

impl Visit<'_> {
    /// With `verify`, it also makes sure that the comment is still there.
    pub async fn show_status(&self, verify: bool) -> Result<(), Problem> {
        let marker = Marker::status(&self.id);
        let body = marker.stamp(&texts::status(self.status, |run| self.link(run)));
        let place = self.issue_key().or(self.status.pull_requests.first().map(|pull| pull.url.as_str()));
        let Some(place) = place else { return Ok(()) };
        let finished = self.status.phase.is_finished();
        let known = self.desk.memory.lock().status.clone();
        let known = known.filter(|(at, _)| at == place && !verify).map(|(_, comment)| comment);
        if known.as_ref().is_some_and(|comment| comment.body == body) {
            return Ok(());
        }

        let Some(thread) = self.home().await? else { return Ok(()) };
        // If the write fails we do not know what stands there.
        self.desk.memory.lock().status = None;
        let found = match known {
            Some(comment) => Some(comment),
            None => thread.find(&marker).await?,
        };
        let is_current = found.as_ref().is_some_and(|comment| comment.body == body);
        let mut comment = match found {
            Some(old) if is_current || thread.forum.edit_comment(&thread.key, &old.id, &body).await? => old,
            _ => thread.forum.comment(&thread.key, &body).await?,
        };
        comment.body = body;
        self.desk.memory.lock().status = Some((place.into(), comment));
        if !is_current && !finished {
            tokio::time::sleep(PAUSE_AFTER_EDIT).await;
        }
        Ok(())
    }
}
