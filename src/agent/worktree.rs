//! Finds what a CLI would load from the worktree when no setting stops it.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

/// The files at any depth that match one of `patterns`. Git finds them without walking through what it ignores.
pub fn find(worktree: &Path, patterns: &[&str]) -> io::Result<Vec<PathBuf>> {
    let output = Command::new("git")
        .arg("-C")
        .arg(worktree)
        .args(["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"])
        .args(patterns.iter().map(|pattern| format!(":(glob)**/{pattern}")))
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("git ls-files: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    let paths = output.stdout.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    Ok(paths.map(|path| worktree.join(OsStr::from_bytes(path))).collect())
}
