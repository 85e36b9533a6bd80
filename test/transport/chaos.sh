#!/bin/sh
# The data tests, on an adapter that takes every liberty. BELFRY_WIDE=1 adds the transport's other tests.
set -eu

filter='Any/*'
[ -z "${BELFRY_WIDE:-}" ] || filter='*'
exec "$(dirname "$0")/run.sh" "$filter" --chaos "${BELFRY_TEST_SEED:-1}"
