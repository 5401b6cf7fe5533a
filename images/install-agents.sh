#!/usr/bin/env bash
# Installs Node and the agent CLIs during the image's build; the Dockerfile gives the versions.
#
# Each CLI gets a folder that needs only glibc, with its entry point at bin/<cli>, so that the folder can be copied
# into a user's own image.
set -euo pipefail

NODE=/opt/node
AGENTS=/opt/ticketpod/agents

case $(uname -m) in
  # OpenCode's baseline build also runs on processors without AVX2.
  x86_64) platform=linux-x64 opencode_platform=linux-x64-baseline ;;
  aarch64) platform=linux-arm64 opencode_platform=linux-arm64 ;;
  *) echo "The agent CLIs have no build for $(uname -m)" >&2 && exit 1 ;;
esac

HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
if [[ -s /run/secrets/ca ]]; then
  export NODE_EXTRA_CA_CERTS=/run/secrets/ca MAMBA_SSL_VERIFY=/run/secrets/ca
fi

# Debian's Node is too old for Gemini CLI.
/run/micromamba create --yes --quiet --no-rc --always-copy --root-prefix "$HOME/conda" --prefix "$NODE" \
  --channel conda-forge "nodejs=$NODE_VERSION"
rm -rf "${NODE:?}"/{conda-meta,share,lib/*.a,lib/lib{a,hwa,l,t,ub}san.*}
ln -s "$NODE"/bin/{node,npm,npx} /usr/local/bin/

# The native builds are named directly: the packages that wrap them add only a launcher and duplicate builds.
npm install --prefix "$HOME" --ignore-scripts --no-audit --no-fund \
  "@anthropic-ai/claude-code-$platform@$CLAUDE_VERSION" \
  "@openai/codex@$CODEX_VERSION-$platform" \
  "opencode-$opencode_platform@$OPENCODE_VERSION"
packages=$HOME/node_modules
mkdir -p "$AGENTS"/{claude,opencode,gemini}/bin

mv "$packages/@anthropic-ai/claude-code-$platform/claude" "$AGENTS/claude/bin/"
mv "$packages/@anthropic-ai/claude-code-$platform/LICENSE.md" "$AGENTS/claude/"

mv "$packages"/@openai/codex/vendor/* "$AGENTS/codex"
rm -rf "$AGENTS/codex/codex-resources/voice"

mv "$packages/opencode-$opencode_platform/bin/opencode" "$AGENTS/opencode/bin/"
# OpenCode's search tools would download ripgrep. A hard link stays whole when only this folder is copied.
ln "$AGENTS/codex/codex-path/rg" "$AGENTS/opencode/bin/"

# Gemini CLI is JavaScript, so its folder gets Node and the libraries that Node finds at ../lib, as hard links.
npm install --prefix "$AGENTS/gemini" --ignore-scripts --no-audit --no-fund "@google/gemini-cli@$GEMINI_VERSION"
mkdir -p "$AGENTS"/gemini/node/{bin,lib}
ln "$NODE/bin/node" "$AGENTS/gemini/node/bin/"
ldd "$NODE/bin/node" | awk -v node="$NODE/" 'index($3, node) == 1 { print $3 }' |
  xargs ln --logical --target-directory "$AGENTS/gemini/node/lib"
cat >"$AGENTS/gemini/bin/gemini" <<LAUNCHER
#!/bin/sh
exec $AGENTS/gemini/node/bin/node $AGENTS/gemini/node_modules/@google/gemini-cli/bundle/gemini.js "\$@"
LAUNCHER
chmod +x "$AGENTS/gemini/bin/gemini"

for cli in claude codex opencode gemini; do
  ln -s "$AGENTS/$cli/bin/$cli" /usr/local/bin/
done
