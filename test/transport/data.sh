#!/bin/sh
# The tests that need no faults, on the simulator or on an adapter, and the same over stock UCX as a control.
set -eu

if [ "${BELFRY_TEST_DEVICE:-sim}" = hw ]; then
  exec belfry run --device hw -- "$BELFRY_BUILD/test/transport/transport_test" --gtest_filter='Any/*'
fi
exec "$(dirname "$0")/run.sh" 'Any/*:Stock/*'
