//! Issue trackers.

use secrecy::SecretString;

use crate::api::{Attachment, Problem, ProjectSpec};

/// Downloads one of an issue's attachments, refusing more than `limit` bytes.
pub async fn download(
    _http: &reqwest::Client,
    _project: &ProjectSpec,
    _token: &SecretString,
    _attachment: &Attachment,
    _limit: usize,
) -> Result<Vec<u8>, Problem> {
    Err(Problem::new("Unwritten", "unwritten"))
}
