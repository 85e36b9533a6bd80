# shellcheck shell=bash
# What the scripts here share. Source it.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034  # the scripts use it
cache=${XDG_CACHE_HOME:-$HOME/.cache}/belfry
# shellcheck source=contrib/packages.sh
source "$top/contrib/packages.sh"

die() {
  echo "${0##*/}: $*" >&2
  exit 2
}

heading() {
  printf '\n== %s\n' "$*"
}

install_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian; going on as if its equivalents of these are installed: $*" >&2
    return
  fi
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  heading "Installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get -qq update
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o Dpkg::Use-Pty=0 install --no-install-recommends "${missing[@]}" >/dev/null
}

# conda_prefix NAME PACKAGE... prints the folder in the cache that holds these packages.
conda_prefix() {
  local prefix=$cache/$1
  shift
  command -v micromamba >/dev/null || die "micromamba is not on PATH; it installs $* from conda-forge"
  if ! grep -qsxF "$*" "$prefix/.packages"; then
    rm -rf "$prefix"
    micromamba create --quiet --yes --root-prefix "$cache/mamba" --prefix "$prefix" --channel conda-forge "$@" >&2 ||
      die "micromamba could not install $*"
    echo "$*" >"$prefix/.packages"
  fi
  echo "$prefix"
}

# Sets CXX, unless it is set: to g++ if that is GCC 16 or later, and else to conda-forge's.
find_compiler() {
  local prefix
  if [[ -n ${CXX-} ]] || (($(g++ -dumpversion 2>/dev/null | cut -d. -f1) + 0 >= 16)); then
    export CXX=${CXX:-g++}
    return
  fi
  command -v micromamba >/dev/null ||
    die "Belfry needs GCC 16: name it in CXX, or put micromamba on PATH, which then installs it"
  install_packages ca-certificates
  prefix=$(conda_prefix gcc-16 gxx_impl_linux-64=16) || exit
  # It builds against the host's libraries. The tests need its own C++ runtime.
  export CXX="$prefix/bin/x86_64-conda-linux-gnu-g++ --sysroot=/"
  compiler_runtime=(LDFLAGS="${LDFLAGS-} -Wl,-rpath,$prefix/lib")
}

# configure_build UCX-PREFIX [CONFIGURE-ARGUMENT...]
# Sets $build to build/1.MINOR, with any $build_suffix, and configures it unless it has been for this UCX.
configure_build() {
  local ucx minor compiler
  find_compiler
  compiler=$CXX
  ucx=$(realpath -ms "$1")
  shift
  minor=$(awk '$2 == "UCT_VERNO_MINOR" { print $3 }' "$ucx/include/uct/api/version.h" 2>/dev/null) ||
    die "there is no UCX under $ucx"
  build=$top/build/1.$minor${build_suffix-}
  # Most files are the same for every UCX, so with ccache a second build folder costs little.
  if command -v ccache >/dev/null && [[ $compiler != ccache* ]]; then
    compiler="ccache $compiler"
    export CCACHE_NOHASHDIR=1
  fi
  [[ -x $top/configure ]] || "$top/autogen.sh"
  if ! grep -qsxF "UCX_PREFIX = $ucx" "$build/Makefile"; then
    rm -rf "$build"
    mkdir -p "$build"
    (cd "$build" && ../../configure --quiet --with-ucx="$ucx" CXX="$compiler" "${compiler_runtime[@]}" "$@")
  fi
}

make_in_build() {
  make --no-print-directory --jobs "$(nproc)" --directory "$build" "$@"
}

# UCX would otherwise patch a sanitizer's own code, and take malloc() from it.
make_way_for_sanitizer() {
  export UCX_MEM_MMAP_HOOK_MODE=reloc UCX_MEM_MALLOC_HOOKS=no UCX_MEM_MALLOC_RELOC=no
}
