// Gemini CLI runs tools only in a folder that it trusts, and no setting then stops it from loading that folder's
// GEMINI.md files, its .gemini/.env and its sub-agents. So its probes for them are told that they do not exist.
// Its file tools and its shell still see them.
const fs = require("node:fs");
const own = `${process.env.HOME}/.gemini/`;

/**
 * @param {Record<string, any>} object
 * @param {string} probe
 * @param {RegExp} pattern
 */
function hide(object, probe, pattern) {
  const real = object[probe];
  /** @type {(path: string, ...rest: unknown[]) => unknown} */
  const hiding = (path, ...rest) => real(pattern.test(path) && !`${path}`.startsWith(own) ? "" : path, ...rest);
  object[probe] = hiding;
}

hide(fs, "existsSync", /\/\.gemini\/\.env$/);
hide(fs.promises, "access", /\/GEMINI\.md$/);
hide(fs.promises, "readdir", /\/\.gemini\/agents$/);
require("node:module").syncBuiltinESMExports();

// The programs that the agent starts get the container's own options back.
process.env.NODE_OPTIONS = process.env.TICKETPOD_NODE_OPTIONS;
