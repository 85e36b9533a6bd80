#!/bin/sh
exec belfry run --device sim --step manual --fabric "datagrams-test-$$" -- "$BELFRY_BUILD/test/fuzz/datagrams_test"
