//! Writes a CLI's files into HOME, in place of what an earlier run left there.

use std::{
    fmt::Write,
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;

use super::Launch;
use crate::protocol::File;

impl Launch<'_> {
    /// Writes one file, and gives its full path.
    pub(super) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> io::Result<String> {
        let path = self.clear(path)?;
        create(&path, content.as_ref(), false)?;
        Ok(path.display().to_string())
    }

    /// Makes a folder hold these files and no others, and gives its full path.
    pub(super) fn write_folder(&self, path: &str, files: &[File]) -> io::Result<String> {
        let folder = self.clear(path)?;
        fs::create_dir_all(&folder)?;
        for file in files {
            if !Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(io::Error::other(format!("the file {:?} lies outside its folder", file.path)));
            }
            create(&folder.join(&file.path), &file.content, file.executable)?;
        }
        Ok(folder.display().to_string())
    }

    /// For a CLI that cannot load HOME's skills without the worktree's: its own search is turned off, and the
    /// instructions list the skills. Gives the skills' folder.
    pub(super) fn write_instructions_with_skills(&self, path: &str) -> io::Result<String> {
        let folder = self.write_folder(".ticketpod/skills", &self.order.skills)?;
        let mut list = String::new();
        for file in &self.order.skills {
            if let Some((name, "SKILL.md")) = file.path.split_once('/') {
                let _ = writeln!(list, "- {name} ({folder}/{}): {}", file.path, description(&file.content));
            }
        }
        let heading = "\n\n# Skills\n\nWhen one of these skills fits the task, read its file and follow it. \
                       Paths in a skill start from its folder.\n\n";
        self.write(
            path,
            [self.order.instructions.as_str(), if list.is_empty() { "" } else { heading }, &list].concat(),
        )?;
        Ok(folder)
    }

    fn clear(&self, path: &str) -> io::Result<PathBuf> {
        let path = self.home.join(path);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&path)?,
            Ok(_) => fs::remove_file(&path)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(path)
    }
}

fn create(path: &Path, content: &[u8], executable: bool) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(if executable { 0o700 } else { 0o600 }))
}

/// The description in a skill's front matter, on one line.
fn description(skill: &[u8]) -> String {
    #[derive(Deserialize)]
    struct FrontMatter {
        description: String,
    }
    let text = String::from_utf8_lossy(skill);
    let is_fence = |line: &&str| line.trim_matches(['\u{feff}', ' ']) == "---";
    let lines: Vec<_> =
        text.lines().skip_while(|line| !is_fence(line)).skip(1).take_while(|line| !is_fence(line)).collect();
    // People write unquoted colons in a description, which is not YAML, and the CLIs accept it.
    let description = serde_saphyr::from_str::<FrontMatter>(&lines.join("\n")).map_or_else(
        |_| lines.iter().find_map(|line| line.strip_prefix("description:")).unwrap_or_default().into(),
        |matter| matter.description,
    );
    crate::api::text::single_spaced(&description)
}
