#!/bin/bash
# The Debian packages in /packages, and the two ways for a CMake project to use the client.
source "$(dirname "$0")/round_trip.sh"

apt_install() { DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@"; }
# build_user BUILD_DIRECTORY CMAKE_OPTION...
build_user() {
  cmake -S /src/tests/e2e/install/user -B "$1" -G Ninja "${@:2}"
  cmake --build "$1" --parallel "$(nproc)"
  start_server subgate-server
  [[ $("$1/user" "$SUBGATE_SERVER") == $'time.us.east: 09:00\ntime.eu.east: 16:00' ]]
  stop_server
}

cd /
apt-get -qq update
apt_install /packages/subgate_*.deb >/dev/null
unit=/usr/lib/systemd/system/subgate.service
read -ra command < <(sed -n 's/^Environment=//p' $unit | paste - <(sed -n 's/^ExecStart=//p' $unit))
round_trip env "${command[@]}"
[[ -n $(ls /var/lib/subgate) ]]
[[ $(dpkg-query -W -f '${Conffiles}' subgate) == *' /etc/subgate/subgate.yaml '* ]]
apt_install systemd >/dev/null
[[ -z $(systemd-analyze verify $unit 2>&1 | tee /dev/stderr) ]]

apt_install binutils ninja-build /packages/libsubgate-dev_*.deb >/dev/null
# shellcheck source=../../../scripts/lib/common.sh
PATH=$(source /src/scripts/lib/common.sh && use_gcc && use_cmake && echo "$PATH")
[[ $(dpkg -L libsubgate-dev | grep '\.h$' | grep -cv '^/usr/include/subgate/') == 0 ]]
build_user /found

# None of the server's libraries has its headers here.
apt-get -qq remove libsubgate-dev >/dev/null
apt_install git libutfcpp-dev >/dev/null
build_user /fetched -DSUBGATE_URL=file:///src
