#!/bin/sh
# Makes a fresh clone runnable: installs the packages (Node 24 among them) and builds.
# Plain sh, because the machine's own Node may be too old for anything else in this repository.
set -eu
cd "$(dirname "$0")/.."

installed=node_modules/.installed-lock.json
if cmp -s package-lock.json "$installed"; then
  npm run --silent build
else
  echo "Installing packages..." >&2
  npm ci --include=dev --ignore-scripts=false --no-audit --no-fund --loglevel=error >&2
  cp package-lock.json "$installed"
fi

[ "${1:-}" = --test-tools ] || [ "${1:-}" = --project-tools ] || exit 0

has() { command -v "$1" >/dev/null 2>&1; }
debian=""
brew=""
need() { debian="$debian $1"; brew="$brew $2"; }
has git || need git git
has git-lfs || need git-lfs git-lfs
has ps || need procps procps
[ "$(uname)" != Linux ] || has bwrap || need bubblewrap bubblewrap
has cc || need "gcc libc6-dev" gcc
if [ "$1" = --test-tools ]; then
  has tmux || need tmux tmux
  has chromium || has chromium-browser || has google-chrome || need chromium chromium
  # Other systems have no such package, and skip the test that needs it.
  has firefox-esr || ! grep -qsx ID=debian /etc/os-release || need firefox-esr ""
  has valkey-server || has redis-server || need redis-server valkey
  has openssl || need openssl openssl
  has ssh-keygen || need openssh-client openssh
  has rg || need ripgrep ripgrep
  has fd || has fdfind || need fd-find fd
  [ "$(id -u)" != 0 ] || [ ! -e /dev/fuse ] || /usr/bin/python3 -c 'import fusepy' 2>/dev/null || need python3-fusepy ""
  [ "$(uname)" != Linux ] || [ "$(id -u)" != 0 ] || has mkfs.xfs || need xfsprogs xfsprogs
else
  # The system's Python, which every user can reach. Debian's comes without venv.
  PATH=/usr/local/bin:/opt/homebrew/bin:/usr/bin python3 -c 'import ensurepip' 2>/dev/null || need python3-venv python
  has cargo || need cargo rust
  has go || need golang-go go
  has javac || need default-jdk-headless openjdk
  has mvn || need maven maven
  has cmake || need cmake cmake
  has make || need make make
  echo '#include <gtest/gtest.h>' | c++ -E -x c++ - >/dev/null 2>&1 || need "g++ libgtest-dev" googletest
  [ "$(uname)" != Linux ] || [ "$(id -u)" != 0 ] || has mkfs.xfs || need xfsprogs xfsprogs
fi
[ -n "$debian" ] || exit 0

if has apt-get && [ "$(id -u)" = 0 ]; then
  apt-get update -qq && apt-get install -y -qq $debian
elif has apt-get && sudo -n true 2>/dev/null; then
  sudo apt-get update -qq && sudo apt-get install -y -qq $debian
elif has brew; then
  brew install $brew
else
  echo "The tests need these system packages (Debian's names):$debian. Install them and run again." >&2
  exit 1
fi
