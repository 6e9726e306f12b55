#!/bin/busybox sh
# shellcheck shell=dash disable=SC2016
# The first process of a machine that has only cgroup v2, busybox and skep.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root
mkdir -p /proc /sys /dev /etc /tmp /var/tmp /root /home/alice
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ip link set lo up
hostname vm
chmod 755 / /bin /bin/*
chmod 1777 /tmp /var/tmp
printf 'root:x:0:0::/root:/bin/sh\nalice:x:1000:1000::/home/alice:/bin/sh\n' > /etc/passwd
printf 'root:x:0:\nalice:x:1000:\nlab:x:2000:alice\n' > /etc/group
chown alice: /home/alice
cd /tmp || exit

# check WHAT PATTERN COMMAND... wants the command's output, on one line, to match.
check() {
  what=$1 pattern=$2
  shift 2
  "$@" > /root/said 2>&1
  if tr '\n' ' ' < /root/said | grep -Eq -- "$pattern"; then
    echo "ok: $what"
  else
    echo "FAILED: $what"
    tail -n 40 /root/said /root/.local/state/skep/hosts/vm/agent.log
    poweroff -f
  fi
}

# Like a login or a container, the agent's group has limits, and other processes.
groups=/sys/fs/cgroup
echo '+memory +cpu +pids' > $groups/cgroup.subtree_control
mkdir $groups/login $groups/delegated
echo 600M > $groups/login/memory.max
echo 50000 > $groups/login/cpu.max
echo $$ > $groups/login/cgroup.procs
skep up --mem 200M --max-processes 20
check "the container's limits are found" '"cpus": 0.5,.*"kept_mem": 419430400' sh -c 'skep node list --json | sort'
echo max > $groups/login/cpu.max
skep up --cpus 2
check 'a second agent uses version 2' cgroup-v2 skep node list --json

token=$(skep user add alice --unix alice)
alice() { SKEP_TOKEN=$token skep run "$@"; }
own='cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)'
check 'a task has its account and its limits' '^1000 1000 2000 /sys/fs/cgroup/login/skep-vm-[^/]*/[^/]*/work 67108864 0 50000 100000 50 20 209715200 $' \
  alice --cpus 0.5 --mem 64M -- sh -c "id -u; id -G; $own; pwd; cat memory.max memory.swap.max cpu.max ../cpu.weight pids.max ../../memory.max"
check 'the next share has other limits' '^max 200000 100000 $' alice --cpus 2 -- sh -c "$own; cat memory.max cpu.max"
check 'a task cannot leave or raise its limits' '^stayed $' alice --mem 64M -- sh -c "$own"'
  for file in ../cgroup.procs ../runner/cgroup.procs ../../cgroup.procs ../../../skep-rest/cgroup.procs memory.max pids.max; do
    (echo $$ > $file) 2> /dev/null && echo $file
  done
  mkdir below 2> /dev/null || echo stayed'
check 'processes are limited' "can't fork" alice -- sh -c 'for i in $(seq 40); do sleep 600 & done'

hog='dd if=/dev/zero of=/dev/null count=1 bs'
check 'a killed child is no success' 'it was granted 32 MiB, and reached 32 MiB' alice --mem 32M -- sh -c "$hog=64M; exit 0"
check 'the runner is spared' '^ *2 [0-9]+ $' sh -c "skep run --mem 32M --repeat 2 --max-running 1 -- sh -c 'echo \$PPID >> runners; $hog=64M' > /dev/null 2>&1; uniq -c runners"
check 'all tasks are capped' 'it had no --mem' alice -- sh -c "$hog=300M"

job=$(SKEP_TOKEN=$token skep submit --no-rerun --mem 32M -- sh -c "touch started; until [ -e go ]; do sleep 0.1; done; $hog=64M")
until [ -e started ]; do sleep 0.1; done
skep up --label restarted=yes
touch go
check 'an adopted task is still held' 'it was granted 32 MiB' skep wait "$job"
skep down
check 'its groups are removed' "^$groups/login/skep-rest \$" find $groups -name 'skep-*'

chown -R alice: $groups/delegated
echo $$ > $groups/delegated/cgroup.procs
check 'an agent without root uses what it was delegated' 'it was granted 32 MiB, and reached 32 MiB.*cgroup-v2' \
  su alice -c "skep run --mem 32M -- $hog=64M; skep node list --json; skep down"
echo $$ > $groups/cgroup.procs
check 'and otherwise the watchdog' watchdog su alice -c 'skep up; skep node list --json; skep down'

echo 'all checks passed'
poweroff -f
