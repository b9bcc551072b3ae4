#!/bin/sh
# Installs Nacre for one user, in a virtual environment of its own, and checks that it works here.
#
#   ./install.sh                from the clone that holds this file
#   sh install.sh SOURCE        from a folder or a git URL
#
#   NACRE_VERSION   a tag, branch or commit to install; 1.2.3 also finds the tag v1.2.3
#   NACRE_BIN_DIR   where the commands go; default: ~/.local/bin
#   NACRE_COMPILE   1 to compile the path of a request, or 0; default: 1 if there is a C compiler
#   PYTHON          the interpreter, 3.11 or later
set -eu

fail() {
  printf 'install.sh: %s\n' "$1" >&2
  exit 1
}

find_python() {
  set -- "${PYTHON:-/usr/bin/python3}"
  [ -n "${PYTHON:-}" ] || set -- "$@" python3 python3.13 python3.12 python3.11
  for python; do
    "$python" -I -c '
import ensurepip, os, sys
sys.exit(sys.version_info < (3, 11) or (sys.platform == "linux" and not hasattr(os, "pidfd_open")))
' 2>/dev/null && return
  done
  fail "Nacre needs Python 3.11 or later, not conda's, with venv (Debian, Ubuntu: python3-venv)"
}

can_compile() {
  "$python" -I -c '
import os, shutil, sys, sysconfig
compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC")).split()[0]
headers = sysconfig.get_path("include")
sys.exit(not (shutil.which(compiler) and os.path.exists(f"{headers}/Python.h")))'
}

pip_install() {
  "$unfinished/bin/python" -I -m pip install --quiet --disable-pip-version-check \
    --constraint "$source/constraints.txt" "$1"
}

# Unless it was asked for, compiling is only tried.
install_nacre() {
  if [ -z "${NACRE_COMPILE:-}" ] && can_compile; then
    echo "Compiling for faster requests, which takes about a minute."
    (export NACRE_COMPILE=1 && pip_install "$1") 2>/dev/null && return
    echo "That failed, so it is left out. NACRE_COMPILE=1 shows why."
  elif [ -z "${NACRE_COMPILE:-}" ]; then
    echo "Not compiling, for want of a C compiler or Python's headers: requests will be slower."
  fi
  pip_install "$1"
}

# A folder is installed as it is, unless a version is asked for.
fetch() {
  [ -d "$source" ] && [ -z "$version" ] && return
  command -v git >/dev/null || fail "installing from $source needs git"
  git clone --quiet -- "${source#git+}" "$scratch/source" || fail "cannot clone $source"
  if [ -n "$version" ]; then
    for name in "$version" "v$version" "origin/$version"; do
      commit=$(git -C "$scratch/source" rev-parse -q --verify --end-of-options "$name^{commit}") &&
        break
    done || fail "$source has no version $version"
    git -C "$scratch/source" checkout --quiet --detach "$commit"
  fi
  source=$scratch/source
}

# Beside the one in use, which a failure leaves working.
build() {
  mkdir -p "$root" "$bin"
  unfinished=$(mktemp -d "$root/venv.XXXXXX")
  chmod 755 "$unfinished"
  "$python" -I -m venv "$unfinished"
  # An older pip writes a `nacre` command that starts more slowly.
  pip_install pip || fail "pip could not install pip"
  install_nacre "${source}[kubernetes,otel,postgres]" || fail "pip could not install $source"
  venv=$unfinished
  unfinished=
}

switch_over() {
  previous=$(readlink "$bin/nacre" || true)
  for command in "$venv"/bin/nacre*; do
    ln -sf "$command" "$bin/"
  done
  case $previous in
  "$root"/venv.*/bin/nacre)
    "$bin/nacre" gateway stop >/dev/null || true # the next command starts the new one
    echo "The previous version stays in ${previous%/bin/nacre}."
    echo "Delete it when the sandboxes that it started have stopped."
    if grep -qsF '[nacre.middleware]' "${previous%/bin/nacre}"/lib/*/site-packages/*/entry_points.txt; then
      echo "It has middleware, without which its sandboxes lose their network. Before the next"
      echo "nacre command, add that again: $venv/bin/pip install PACKAGE"
    fi
    ;;
  esac
}

main() {
  case ${1:-} in -*) fail "usage: [NACRE_VERSION=TAG] sh install.sh [FOLDER | GIT_URL]" ;; esac
  [ $# -le 1 ] || fail "name one source"
  case ${NACRE_COMPILE:-0} in 0 | 1) ;; *) fail "NACRE_COMPILE must be 0 or 1" ;; esac
  source=${1:-$(dirname -- "$0")}
  version=${NACRE_VERSION:-}
  root=${XDG_DATA_HOME:-$HOME/.local/share}/nacre
  bin=${NACRE_BIN_DIR:-$HOME/.local/bin}
  if [ -d "$source" ]; then
    source=$(CDPATH='' cd -- "$source" && pwd)
    [ $# = 1 ] || [ -d "$source/src/nacre" ] || fail "name Nacre's folder or git URL"
  fi

  find_python
  unfinished=
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch" ${unfinished:+"$unfinished"}' EXIT
  trap 'exit 1' INT TERM HUP
  fetch
  [ -d "$source/src/nacre" ] || fail "${1:-$source} does not hold Nacre"
  build
  switch_over

  echo "Installed $("$bin/nacre" --version) as $bin/nacre"
  case :$PATH: in *:"$bin":*) ;; *) echo "Add $bin to your PATH." ;; esac
  "$bin/nacre" doctor
}

main "$@"
