#!/bin/sh
# The simulator's own tests, on plain verbs.
exec belfry run --device sim --fabric "sim-verbs-$$" --step manual -- "${BELFRY_BUILD:?}/test/sim/verbs_test" "$@"
