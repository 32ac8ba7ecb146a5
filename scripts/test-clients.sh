#!/bin/sh
# Installs Claude Code, Codex and OpenCode (1.1 GB), and tests with them where only loopback exists. Linux only.
set -eu
cd "$(dirname "$0")/.."

clients="${CLIENTS_DIR:-$PWD/node_modules/.cache/clients}"
if [ ! -x "$clients/node_modules/.bin/opencode" ]; then
  mkdir -p "$clients"
  echo '{ "allowScripts": { "@anthropic-ai/claude-code": true, "opencode-ai": true } }' >"$clients/package.json"
  npm install --prefix "$clients" --no-audit --no-fund \
    @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5
fi

[ "$(id -u)" = 0 ] && as_root="" || as_root=--map-root-user
exec env -i PATH="$PATH:/usr/sbin:/sbin" CLIENTS_BIN="$clients/node_modules/.bin" \
  unshare --net $as_root sh -c 'ip link set lo up && exec vitest run --reporter=verbose "$@"' sh "$@"
