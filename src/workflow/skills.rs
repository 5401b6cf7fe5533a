//! The skills that are built in.

use include_dir::{Dir, include_dir};

/// `<name>/SKILL.md` for each.
pub static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/skills");

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.get_dir(name).is_some()
}
