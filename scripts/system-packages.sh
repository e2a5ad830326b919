#!/usr/bin/env bash
# Makes sure of one group of system packages: build, python, lint, sanitize, bench, wheel or
# install-test.
# On Debian and Ubuntu it installs what is missing; elsewhere it names it.
# With --check it only prints those that are missing and that `pip install` needs.
set -euo pipefail

has_program() { command -v "$1" >/dev/null; }
has_header() { echo "#include <$1>" | "${CXX:-c++}" -std=c++20 -E -x c++ - >/dev/null 2>&1; }
has_module() { python3 -c "import $1" 2>/dev/null; }

# Each line: the Debian package, and how to find it on other systems.
needs() {
  case "$1" in
    build) cat <<'LIST' ;;
g++ has_program c++
cmake has_program cmake
ninja-build has_program ninja
ccache true
pkg-config has_program pkg-config
libcli11-dev has_header CLI/CLI.hpp
libcurl4-openssl-dev has_header curl/curl.h
libdnnl-dev has_header dnnl.h
libfmt-dev has_header fmt/core.h
libgtest-dev has_header gtest/gtest.h
libhwy-dev has_header hwy/base.h
libisal-dev has_header isa-l/crc.h
libmimalloc-dev true
libmsgpack-dev has_header msgpack.h
libprotozero-dev has_header protozero/pbf_reader.hpp
libssl-dev has_header openssl/evp.h
libyaml-cpp-dev has_header yaml-cpp/yaml.h
libzstd-dev has_header zstd.h
nlohmann-json3-dev has_header nlohmann/json.hpp
zlib1g-dev has_header zlib.h
LIST
    python) printf '%s\n' 'python3-venv has_module ensurepip' 'time has_program /usr/bin/time' 'zsh true' \
      'python3-dev true' 'git has_program git' 'openssl has_program openssl' 'fuse3 true' 'libfuse3-dev true' ;;
    lint) printf '%s\n' 'clang-format has_program clang-format' 'clang-tidy has_program clang-tidy' ;;
    sanitize) printf '%s\n' 'clang has_program clang++' 'libclang-rt-dev true' 'libomp-dev true' ;;
    bench) printf '%s\n' 'zstd has_program zstd' 'fio has_program fio' ;;
    wheel) printf '%s\n' 'ccache true' 'libprotozero-dev has_header protozero/pbf_reader.hpp' ;;
    install-test) echo 'debootstrap has_program debootstrap' ;;
    *) echo "unknown package group: $1" >&2 && exit 2 ;;
  esac
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]; }

# Their compilers or their Highway are too old.
if [[ $1 == build && -r /etc/os-release ]]; then
  system=$(. /etc/os-release && echo "${ID:-} ${VERSION_ID:-}")
  if [[ $system =~ ^(ubuntu\ (1[0-9]|2[0-3])\.|debian\ (9|10|11)$) ]]; then
    echo "tensorferry cannot be compiled with the libraries of $system. Install its wheel, which" \
      "'make wheel' builds here too. docs/installing.md has the steps." >&2
    exit 3
  fi
fi

list=$(needs "$1")
missing=()
if [[ ${2:-} == --check ]]; then
  while read -r package probe argument; do
    [[ $package =~ ^(cmake|ninja-build|libgtest-dev)$ ]] || "$probe" "$argument" || missing+=("$package")
  done <<<"$list"
  echo "${missing[*]}"
  exit 0
fi
while read -r package probe argument; do
  if has_program apt-get && has_program dpkg-query; then
    is_installed "$package" || missing+=("$package")
  else
    "$probe" "$argument" || missing+=("$package ($argument)")
  fi
done <<<"$list"
((${#missing[@]})) || exit 0

if ! has_program apt-get; then
  echo "These are missing. Install your system's equivalents of the Debian packages:" >&2
  printf '  %s\n' "${missing[@]}" >&2
  exit 3
fi
as_root=()
if ((EUID != 0)); then
  if ! has_program sudo; then
    echo "These packages are missing. As root, run: apt-get install ${missing[*]}" >&2
    exit 3
  fi
  as_root=(sudo)
fi
echo "Installing missing system packages with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq || echo "Could not update every package list; going on." >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
