#!/bin/bash
# The image runs as a non-root user and writes only to its volume.
source "$(dirname "$0")/round_trip.sh"

[[ $(id -u):$(id -g) == 65532:65532 ]]
list_modification_times() { find /tmp /var/tmp /run/lock -printf '%p %T@\n'; }
# Only these directories are user-writable, so if they are unchanged, a read-only root suffices.
before=$(list_modification_times)
round_trip /usr/bin/subgate-server
[[ $(list_modification_times) == "$before" && -n $(ls /var/lib/subgate) ]]
