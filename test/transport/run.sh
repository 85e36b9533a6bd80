#!/bin/sh
# Runs transport_test on a fabric of its own: run.sh FILTER [OPTIONS OF belfry run]
set -eu

export UCX_WARN_UNUSED_ENV_VARS=n
filter=$1
shift
exec belfry run --device sim --step manual --fabric "transport-test-$$" "$@" -- \
  "$BELFRY_BUILD/test/transport/transport_test" --gtest_filter="$filter" --gtest_brief=1
