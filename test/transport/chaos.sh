#!/bin/sh
# The data tests, on an adapter that takes every liberty.
exec "$(dirname "$0")/run.sh" 'Any/*' --chaos "${BELFRY_TEST_SEED:-1}"
