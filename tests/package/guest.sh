#!/usr/bin/env bash
# The life of the package under systemd. Only for the machine that systemd.sh boots, as it adds
# users and purges. Each test starts where the one before it ended.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"
[[ $0 == /test/guest.sh ]] || fail "this is for the machine that systemd.sh boots"
export SYSTEMD_PAGER='' SYSTEMD_COLORS=0
patience=600 # the processor is emulated
config=/etc/ringd/ringd.yaml example=/usr/share/doc/ringd/examples/scale

as() {
    runuser -u "$1" -- "${@:2}"
}

show() {
    systemctl show --value --property "$1" "${2:-ringd}"
}

# journal FIELD=VALUE...: the daemon's messages that have those fields.
journal() {
    journalctl --sync
    journalctl --quiet --output cat _SYSTEMD_UNIT=ringd.service "$@"
}

# configure KERNEL...
configure() {
    {
        printf 'backend: cpu\nlimits: {compile_ms: 600000}\nkernels:\n'
        printf '  - /usr/share/ringd/kernels/%s.yaml\n' "$@"
    } >"$config"
}

# count BY [OPTION]...: adds to a counter, and prints its value.
count() {
    as member ringctl call counter --type add --key 1 "{\"by\": $1}" --timeout 60s "${@:2}" |
        tr -dc 0-9
}

serves_after() {
    [[ $(show MainPID) != "$1" && $(show SubState) == running ]]
}

# keeps_state COMMAND...: a write from just before it is there in the daemon that follows.
keeps_state() {
    local broker before after
    broker=$(show MainPID) before=$(count 1)
    "$@"
    eventually serves_after "$broker"
    after=$(count 0)
    [[ $after == "$before" ]] || fail "the counter went from $before to $after"
    mentions "$(as member /test/caller)" 'over a lane' # `scale` is not in the configuration
}

install_deb() {
    dpkg --force-confold --install "$1" >/test/dpkg.log 2>&1 || fail "$(</test/dpkg.log)"
}

installing_makes_the_user_and_starts_nothing() {
    install_deb /test/ringd.deb
    useradd --groups ringd member
    useradd outsider
    [[ $(id -u ringd) -lt 1000 && $(show ActiveState) == inactive ]]
    systemd-analyze verify --man=no ringd.service ringd@0.service 2>&1 | finds_nothing ringd
}

without_a_gpu_it_refuses_to_start_and_says_why() {
    refused 'failed' systemctl start ringd
    systemctl stop ringd
    mentions "$(journal PRIORITY=3)" 'the cuda engine will not start'
}

with_the_cpu_engine_chosen_kernels_answer_once_it_has_started() {
    configure counter
    systemctl --quiet enable --now ringd
    [[ $(journal MESSAGE_ID=ea979cb1452e4c46a577f1971cc7e558) == ready && $(count 5) == 5 ]]
    mentions "$(show StatusText)" 'Serving on cpu'
}

it_runs_as_its_own_user_in_the_sandbox() {
    local broker
    broker=/proc/$(show MainPID)
    [[ $(stat -c %U "$broker") == ringd ]]
    mentions "$(<"$broker/status")" $'Seccomp:\t2'
    grep -q 'locked memory *unlimited' "$broker/limits"
    systemd-analyze security --threshold=30 ringd | tail -n 1
}

a_member_of_the_group_calls_over_a_lane_and_a_socket() {
    ringctl load "$example/scale.yaml" >/dev/null
    ringctl header "$example/scale.yaml" >/test/scale.h
    cc -I/test "$example/main.c" -lringd -o /test/caller
    mentions "$(as member /test/caller)" 'over a lane: 2.5 5 7.5 10'
    mentions "$(as member /test/caller ipc:///run/ringd/public/ringd.sock)" 'over a socket: 2.5'
}

the_journal_can_be_searched_by_kernel() {
    mentions "$(journal RINGD_KERNEL=scale PRIORITY=6)" 'loaded scale'
}

an_outsider_cannot_call_and_a_member_cannot_administer() {
    refused 'group' as outsider /test/caller
    refused '"denied"' as member ringctl unload scale --json
    refused 'Permission denied' as member ls /var/lib/ringd
}

a_reload_returns_with_the_new_configuration_in_force() {
    local broker
    broker=$(show MainPID)
    configure counter echo
    systemctl reload ringd
    ringctl describe echo >/dev/null
    [[ $(show MainPID) == "$broker" && $(count 0) == 5 ]]
}

a_bad_reload_fails_and_leaves_the_daemon_serving() {
    echo 'colour: red' >>"$config"
    refused 'failed' systemctl reload ringd
    configure counter
    mentions "$(journal MESSAGE_ID=94ba0adf4c9640739dec1c86da0f68ab)" 'colour'
    mentions "$(show StatusText)" 'colour'
    [[ $(show SubState) == running && $(count 0) == 5 ]]
}

has_dropped_echo() {
    ! ringctl describe echo && [[ $(show SubState) == running ]]
}

sighup_reloads_too() {
    kill -HUP "$(show MainPID)"
    eventually has_dropped_echo
    [[ $(show StatusText) != *refused* ]]
}

a_restart_keeps_the_state_and_the_runtime_directory() {
    local directory
    directory=$(stat -c '%i %w' /run/ringd/public)
    keeps_state systemctl restart ringd
    [[ $(stat -c '%i %w' /run/ringd/public) == "$directory" ]]
}

a_killed_broker_is_replaced_and_its_state_kept() {
    keeps_state kill -KILL "$(show MainPID)"
}

the_watchdog_replaces_a_stuck_broker_and_its_state_is_kept() {
    mkdir -p /run/systemd/system/ringd.service.d
    printf '[Service]\nWatchdogSec=15\n' >/run/systemd/system/ringd.service.d/watchdog.conf
    systemctl daemon-reload
    systemctl restart ringd
    rm -r /run/systemd/system/ringd.service.d
    keeps_state kill -STOP "$(show MainPID)"
    systemctl daemon-reload
    mentions "$(journalctl --unit ringd --output cat)" 'Watchdog timeout'
}

a_killed_engine_is_replaced_without_systemds_help() {
    local broker before
    broker=$(show MainPID) before=$(count 1)
    kill -KILL "$(cut -d ' ' -f 1 "/proc/$broker/task/$broker/children")"
    [[ $(count 0) == "$before" && $(show MainPID) == "$broker" ]]
    mentions "$(journal MESSAGE_ID=51117725113243b8a18ce10d72c27eaa PRIORITY=4)" 'the engine is gone'
}

an_instance_has_its_own_gpu_sockets_and_state() {
    cp -a /var/cache/ringd /var/cache/ringd@1 # spares a compilation
    systemctl --quiet enable --now ringd@1
    grep -qz '^CUDA_VISIBLE_DEVICES=1$' "/proc/$(show MainPID ringd@1)/environ"
    [[ $(count 100 --url /run/ringd@1) == 100 && $(count 0) -lt 100 ]]
    [[ $(RINGD_RUNTIME_DIR=/run/ringd@1 count 0) == 100 ]]
    [[ $(count 0 --url ipc:///run/ringd@1/public/ringd.sock) == 100 ]]
    refused 'denied' as outsider /test/caller /run/ringd@1
}

an_upgrade_restarts_every_daemon_and_keeps_the_state() {
    local instance
    instance=$(show MainPID ringd@1)
    keeps_state install_deb /test/newer.deb
    [[ $(show MainPID ringd@1) != "$instance" && $(count 0 --url /run/ringd@1) == 100 ]]
}

a_downgrade_keeps_the_state() {
    keeps_state install_deb /test/ringd.deb
    mentions "$(</test/dpkg.log)" 'downgrading'
}

remove_and_install_again() {
    dpkg --remove ringd >/dev/null
    [[ ! -e /usr/bin/ringd && $(show MainPID) == 0 && $(show MainPID ringd@1) == 0 ]]
    install_deb /test/ringd.deb
    systemctl start ringd
}

removal_stops_every_daemon_and_keeps_the_state_and_the_configuration() {
    keeps_state remove_and_install_again
}

a_purge_leaves_nothing() {
    dpkg --purge ringd >/dev/null
    find /etc /usr /var/cache /var/lib -name '*ringd*' | finds_nothing .
    find /run -maxdepth 1 -name 'ringd*' | finds_nothing .
}

check installing_makes_the_user_and_starts_nothing
check without_a_gpu_it_refuses_to_start_and_says_why
check with_the_cpu_engine_chosen_kernels_answer_once_it_has_started
check it_runs_as_its_own_user_in_the_sandbox
check a_member_of_the_group_calls_over_a_lane_and_a_socket
check the_journal_can_be_searched_by_kernel
check an_outsider_cannot_call_and_a_member_cannot_administer
check a_reload_returns_with_the_new_configuration_in_force
check a_bad_reload_fails_and_leaves_the_daemon_serving
check sighup_reloads_too
check a_restart_keeps_the_state_and_the_runtime_directory
check a_killed_broker_is_replaced_and_its_state_kept
check the_watchdog_replaces_a_stuck_broker_and_its_state_is_kept
check a_killed_engine_is_replaced_without_systemds_help
check an_instance_has_its_own_gpu_sockets_and_state
check an_upgrade_restarts_every_daemon_and_keeps_the_state
check a_downgrade_keeps_the_state
check removal_stops_every_daemon_and_keeps_the_state_and_the_configuration
check a_purge_leaves_nothing
((failed == 0)) || journalctl --unit 'ringd*' --output short-monotonic
report
