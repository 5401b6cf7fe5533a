//! Where the runner's files are. None of our own is inside a worktree.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::Context;

use crate::protocol::{APP_PORT, container};

/// Names the volume, for the runner and for the commands that an agent calls.
pub const WORKSPACE_VARIABLE: &str = "TICKETPOD_WORKSPACE";

pub struct Places {
    pub workspace: PathBuf,
    pub token: PathBuf,
    /// The folder that holds this program.
    pub binaries: PathBuf,
    pub agents: PathBuf,
    pub app_port: u16,
}

impl Places {
    /// A container's places. Variables move them, for a runner outside a container.
    pub fn find() -> anyhow::Result<Self> {
        let path = |name, default: &str| std::env::var_os(name).map_or_else(|| default.into(), PathBuf::from);
        let app_port = std::env::var("TICKETPOD_APP_PORT").map_or(Ok(APP_PORT), |port| port.parse());
        Ok(Self {
            workspace: path(WORKSPACE_VARIABLE, container::WORKSPACE),
            token: path("TICKETPOD_TOKEN_FILE", container::TOKEN_FILE),
            binaries: std::env::current_exe()?.with_file_name(""),
            agents: path("TICKETPOD_AGENTS", container::AGENTS),
            app_port: app_port.context("TICKETPOD_APP_PORT is not a port")?,
        })
    }

    pub fn own(&self, name: &str) -> PathBuf {
        self.workspace.join(".ticketpod").join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.own("socket")
    }

    pub fn worktree(&self, name: &str) -> PathBuf {
        self.workspace.join("repos").join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.workspace.join("home")
    }

    /// Package caches and what `setup` installs for the user. They outlive HOME.
    pub fn kept(&self, name: &str) -> PathBuf {
        self.workspace.join("kept").join(name)
    }

    /// A folder that is emptied before each run.
    pub fn of_run(&self, name: &str) -> PathBuf {
        self.workspace.join("run").join(name)
    }
}

/// Leaves an empty folder at `path`.
pub fn empty(path: &Path) -> io::Result<()> {
    if path.exists() && fs::remove_dir_all(path).is_err() {
        // Go, for one, makes folders that their owner cannot write.
        make_writable(path)?;
        fs::remove_dir_all(path)?;
    }
    fs::create_dir_all(path)
}

fn make_writable(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            make_writable(&entry.path())?;
        }
    }
    Ok(())
}

/// The regular files at any depth under `folder`, in order. Links are not followed.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(&entry.path())),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

/// Writes `file` at its path under `folder`.
pub fn write_under(folder: &Path, file: &crate::protocol::File) -> io::Result<()> {
    if !Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(io::Error::other(format!("{:?} is not a relative path", file.path)));
    }
    let path = folder.join(&file.path);
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(&path, &file.content)?;
    fs::set_permissions(path, fs::Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }))
}
