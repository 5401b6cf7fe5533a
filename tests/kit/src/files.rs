//! The contents that repositories are seeded with.

use std::{collections::BTreeMap, path::Path};

/// Text by path.
pub type Files = BTreeMap<String, String>;

pub fn files(entries: &[(&str, &str)]) -> Files {
    entries.iter().map(|(path, text)| ((*path).into(), (*text).into())).collect()
}

/// Every file under `folder`.
pub fn files_in(folder: &Path) -> Files {
    let read = || {
        let (mut found, mut pending) = (Files::new(), vec![folder.to_owned()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                for entry in path.read_dir()? {
                    pending.push(entry?.path());
                }
            } else {
                found.insert(path.strip_prefix(folder)?.display().to_string(), std::fs::read_to_string(&path)?);
            }
        }
        anyhow::Ok(found)
    };
    read().unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()))
}

/// An app for `node server.js`. It answers `/env/NAME` with that variable, and any other path with the text that
/// `page.txt` had when it started.
pub fn sample_app() -> Files {
    const SERVER: &str = r#"const page = require("node:fs").readFileSync("page.txt", "utf8").trim();
require("node:http")
  .createServer(({ url }, response) => response.end(url.startsWith("/env/") ? process.env[url.slice(5)] : page))
  .listen(process.env.PORT);
"#;
    files(&[("README.md", "# Sample\n"), ("page.txt", "original\n"), ("server.js", SERVER)])
}
