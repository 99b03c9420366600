#!/bin/bash
# The README's two commands, on a system that has nothing but the project.
source "$(dirname "$0")/round_trip.sh"

PATH=/src/build/bin:$PATH
round_trip /src/scripts/run
/src/scripts/test
