#!/bin/sh
# The tests that need the simulator's faults, hosts and counters.
exec "$(dirname "$0")/run.sh" 'Sim/*'
