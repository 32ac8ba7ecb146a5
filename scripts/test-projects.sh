#!/bin/sh
# Has workers build and test the projects in test/projects. Arguments go to vitest, as in -t '^cargo > as root'.
# DEPUTY_TEST_CONFIG is JSON whose keys are added to each user's deputy.json.
set -eu
cd "$(dirname "$0")/.."

# First, because what a version manager keeps in a home folder is lost to a user with another home.
system=/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin

pnpm=12.26.0
uv=0.13.8
tools=node_modules/.cache/pnpm-$pnpm-uv-$uv
if [ ! -x $tools/python/bin/uv ]; then
  npm install --global --prefix $tools --no-audit --no-fund --allow-scripts=pnpm pnpm@$pnpm
  PATH=$system python3 -m venv $tools/python
  $tools/python/bin/pip install --quiet uv==$uv
fi

# Not in /tmp, which workers may write: a home there would hide what is refused in a real one.
scratch=$(cd "$(mktemp -d "${TMPDIR:-/var/tmp}/deputy-XXXXXX")" && pwd -P)
unmount() { mount | grep -o " $scratch/[^ ]*" | xargs -r umount -l; }
# Go makes its modules' folders read-only.
trap 'unmount; find "$scratch" -type d ! -perm -700 -exec chmod u+rwx {} \; ; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
chmod 755 "$scratch"

# This clone and Rust may be where only root can go, so the tests use copies: hard links where that is possible.
copy() {
  to=$scratch/$1
  shift
  mkdir "$to"
  cp -al "$@" "$to" 2>/dev/null || { rm -rf "$to" && mkdir "$to" && cp -a "$@" "$to"; }
}
copy deputy package.json agents dist prompts skills node_modules src test vitest.config.ts
rust=$(rustc --print sysroot)
[ "$rust" = /usr ] || copy rust "$rust/bin" "$rust/lib"

mkdir "$scratch/bin"
ln -s ../deputy/dist/deputy.cjs "$scratch/bin/deputy"
for program in node_modules/.bin/node node_modules/.bin/pi $tools/bin/pnpm $tools/python/bin/uv; do
  ln -s "../deputy/$program" "$scratch/bin"
done
path=$scratch/bin:$scratch/rust/bin:$system
for program in npm go mvn java cmake git-lfs; do
  folder=$(dirname "$(command -v $program)")
  case ":$path:" in *":$folder:"*) ;; *) path=$path:$folder ;; esac
done

[ "$(id -u)" = 0 ] || echo "Testing as $(id -un) alone. Start as root to test as both users, and with mounts." >&2
if [ "$(id -u)" = 0 ] && [ "$(uname)" = Linux ] && { [ $# = 0 ] || echo "$*" | grep -q Landlock; }; then
  # npm test has run these as root, who is refused less.
  mkdir -m 777 "$scratch/guard"
  (cd "$scratch/deputy" && setpriv --reuid 65534 --regid 65534 --clear-groups env -i HOME="$scratch/guard" PATH="$path" \
    node_modules/.bin/vitest run --configLoader native --no-cache test/guard/landlock.test.ts)
fi
PROJECTS_DIR=$scratch PROJECTS_PATH=$path vitest run --reporter=verbose --hideSkippedTests "$@"
