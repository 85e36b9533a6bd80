#!/bin/sh
# The data tests, with every doorbell write checked.
exec "$(dirname "$0")/run.sh" 'Any/*' --strict
