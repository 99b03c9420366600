# shellcheck shell=bash disable=SC2154
# Puts the compilers and interpreters that the project needs on PATH. Source common.sh first.
# Debian 12 has none of these versions, so those that the build and the tests lack come from
# conda-forge.

gcc_version=16
cmake_version=4.4
python_version=$(<"$root/.python-version")

# has_version MINIMUM COMMAND...: whether the first version that the command prints is that or later.
has_version() {
  local found
  found=$("${@:2}" 2>/dev/null | grep -oEm 1 '[0-9]+(\.[0-9]+)*' | head -n 1)
  [[ -n $found ]] && printf '%s\n' "$1" "$found" | sort -VC
}

# require_version NAME MINIMUM COMMAND...
require_version() { has_version "${@:2}" || fail "this needs $1 $2 or later on PATH"; }

# install_conda_packages NAME PACKAGE=VERSION...: keeps them in the environment $cache/NAME.
install_conda_packages() {
  local prefix=$cache/$1
  shift
  [[ -f $prefix/requirements && $(<"$prefix/requirements") == "$*" ]] && return
  command -v micromamba >/dev/null ||
    fail "this needs $*; put micromamba on PATH, and the script gets that from conda-forge"
  install_packages ca-certificates
  log_step "Installing $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "$@" >&2
  echo "$*" >"$prefix/requirements"
  mkdir -p "$cache/bin"
}

use_gcc() {
  has_version "$gcc_version" c++ -dumpfullversion && return
  local platform=linux-64 name program
  [[ $(uname -m) == x86_64 ]] || platform=linux-$(uname -m)
  install_conda_packages gcc "gxx_impl_$platform=$gcc_version"
  for name in cc c++; do
    program=$(echo "$cache"/gcc/bin/*-conda-linux-gnu-"$name")
    # It builds against the system's libraries, and not against conda's copy of the C library.
    printf '#!/bin/sh\nexec "%s" --sysroot=/ "$@"\n' "$program" >"$cache/bin/$name"
    chmod +x "$cache/bin/$name"
  done
  hash -r
}

use_cmake() {
  has_version "$cmake_version" cmake --version && return
  install_conda_packages cmake "cmake=$cmake_version"
  ln -sf "$cache"/cmake/bin/{cmake,cpack,ctest} "$cache/bin"
  hash -r
}

use_python() {
  has_version "$python_version" python3 --version && return
  install_conda_packages python "python=$python_version"
  ln -sf "$cache/python/bin/python3" "$cache/bin"
  hash -r
}

# Only the examples, the linters and the external programs need these.
use_go() { require_version Go 1.27 go env GOVERSION; }
use_node() { require_version Node.js 26 node --version; }
use_java() {
  require_version JDK 25 javac --version
  require_version Maven 3.10 mvn --batch-mode --version
}
