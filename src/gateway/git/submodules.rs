//! The submodules that a commit lists, and the addresses that they stand for.

use std::collections::HashMap;

use url::Url;

use super::{command::entries, mirror::Source};
use crate::api::{CommitSha, Problem};

pub struct Submodule {
    pub url: Url,
    /// The commit that the parent pins.
    pub commit: CommitSha,
}

pub async fn list(source: &Source, commit: &CommitSha) -> Result<Vec<Submodule>, Problem> {
    let file = format!("{commit}:.gitmodules");
    let config = ["config", "-z", "--no-includes", "--blob", &file, "--get-regexp", r"^submodule\..*\.(path|url)$"];
    let (_, config) = source.mirror.git(&config).ask().await?;
    let values: HashMap<_, _> = entries(&config).filter_map(|entry| entry.split_once('\n')).collect();
    let urls: HashMap<_, _> = values
        .iter()
        .filter_map(|(key, path)| Some((*path, *values.get(format!("{}.url", key.strip_suffix(".path")?).as_str())?)))
        .collect();
    if urls.is_empty() {
        return Ok(Vec::new());
    }
    let listing = source.mirror.git(&["ls-tree", "-r", "-d", "-z", commit.as_str()]).text().await?;
    let submodule = |entry: &str| {
        let (commit, path) = entry.strip_prefix("160000 commit ")?.split_once('\t')?;
        Some(Submodule { url: resolve(&source.upstream.url, urls.get(path)?)?, commit: commit.parse().ok()? })
    };
    Ok(entries(&listing).filter_map(submodule).collect())
}

/// The HTTP(S) address of a submodule that `parent` lists.
fn resolve(parent: &Url, listed: &str) -> Option<Url> {
    let mut url = if listed.starts_with("./") || listed.starts_with("../") {
        Url::parse(&format!("{parent}/")).ok()?.join(listed).ok()?
    } else if listed.contains("://") {
        Url::parse(listed).ok()?
    } else {
        let (host, path) = listed.split_once(':')?;
        Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
    };
    match url.scheme() {
        "http" | "https" => {}
        "ssh" | "git" => {
            let host = url.host_str()?.to_ascii_lowercase();
            let is_home = parent.host_str() == Some(&host);
            let origin = if is_home { parent.origin().ascii_serialization() } else { format!("https://{host}") };
            url = Url::parse(&format!("{origin}{}", url.path())).ok()?;
        }
        _ => return None,
    }
    Url::parse(&format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_submodule_gives_a_plain_http_address() {
        let parent = "http://git.example.com:3000/team/app.git".parse().unwrap();
        for (listed, expected) in [
            ("../lib.git", Some("http://git.example.com:3000/team/lib.git")),
            ("../../other/lib/", Some("http://git.example.com:3000/other/lib")),
            ("git@Git.example.com:team/lib.git", Some("http://git.example.com:3000/team/lib.git")),
            ("ssh://git@git.example.com:2222/team/lib", Some("http://git.example.com:3000/team/lib")),
            ("git@example.org:team/lib.git", Some("https://example.org/team/lib.git")),
            ("https://user:password@example.org/team/lib?x#y", Some("https://example.org/team/lib")),
            ("file:///srv/lib", None),
            ("/srv/lib", None),
        ] {
            assert_eq!(resolve(&parent, listed).as_ref().map(Url::as_str), expected, "{listed}");
        }
    }
}
