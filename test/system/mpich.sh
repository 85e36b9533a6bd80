#!/bin/bash
# MPICH over Belfry.
# shellcheck source=test/system/mpi_jobs.sh
source "$BELFRY_SOURCE/test/system/mpi_jobs.sh"

prepare_mpi mpich
check_mpi_jobs
finish
