# shellcheck shell=bash disable=SC2034
# The Debian 12 packages that the scripts here install when they are missing.

build_packages=(
  autoconf automake g++ make pkgconf
  ibverbs-providers libibverbs-dev libucx-dev ucx-utils
  libcli11-dev libfmt-dev nlohmann-json3-dev
)

demo_packages=(netpipe-openmpi openmpi-bin)

test_packages=(
  libgmock-dev libgtest-dev librapidcheck-dev libre2-dev valgrind
  ibverbs-utils perftest python3-pyverbs rdma-core
  hpcc libmpich-dev libopenmpi-dev mpich netpipe-openmpi openmpi-bin
  bash-completion bsdutils iproute2 jq man-db procps util-linux
)

lint_packages=(clang-format-22 clang-tidy-22 git shellcheck)
