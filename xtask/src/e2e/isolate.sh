#!/usr/bin/env bash
# Runs a command in new Linux namespaces, where a kubelet can neither change the host nor reach its
# network.
# Usage: isolate.sh STATE_DIRECTORY COMMAND...
set -euo pipefail

list_hierarchies() {
  while IFS=: read -r _ controllers path; do
    echo "${controllers:-unified} $path"
  done </proc/self/cgroup
}

# The new cgroups are children of this process's, so that its limits also apply to the pods.
enter_namespaces() {
  groups=()
  while read -r controllers path; do
    groups+=("/sys/fs/cgroup/${controllers#name=}${path%/}/dormouse-e2e")
  done < <(list_hierarchies)
  # Under cgroup v2 alone, a group that has processes cannot delegate its controllers.
  [[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || groups=(/sys/fs/cgroup/dormouse-e2e)
  trap 'find "${groups[@]}" -depth -type d -delete || true' EXIT
  mkdir -p "${groups[@]}"
  (
    for group in "${groups[@]}"; do
      if [[ $group == */cpuset/* ]]; then
        cp "$group/../cpuset.cpus" "$group/../cpuset.mems" "$group"
      fi
      echo "$BASHPID" >"$group/cgroup.procs"
    done
    exec unshare --net --mount --mount-proc --pid --cgroup --uts --ipc --fork --kill-child \
      "$BASH" "$0" "$@"
  )
}

mount_cgroups() {
  if [[ $(list_hierarchies) == "unified /" ]]; then
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    return
  fi
  mount -t tmpfs none /sys/fs/cgroup
  while read -r controllers _; do
    case $controllers in
      unified) options=(-t cgroup2) ;;
      name=*) options=(-t cgroup -o "none,$controllers") ;;
      *) options=(-t cgroup -o "$controllers") ;;
    esac
    mount --mkdir "${options[@]}" none "/sys/fs/cgroup/${controllers#name=}"
  done < <(list_hierarchies)
}

# As PID 1, this shell reaps containerd's orphaned processes. When it exits, the kernel removes
# every process and mount in the namespaces.
run_as_init() {
  local state_directory=$1 directory setting
  shift
  mount -t sysfs none /sys
  mount_cgroups
  mount -t tmpfs none /run
  for directory in /var/lib /var/log; do
    mkdir -p "$state_directory$directory"
    mount --bind "$state_directory$directory" "$directory"
  done
  # The kubelet requires these values. They are host-wide, so files are mounted over them instead.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting//[\/=]/-}"
    mount --bind "/run/${setting//[\/=]/-}" "/proc/sys/${setting%=*}"
  done
  mount --bind /dev/null /etc/resolv.conf
  mount --make-rshared /
  hostname lab
  ip link set lo up
  # Without a fixed MAC address, the bridge changes it as pods are added and removed.
  ip link add pods address 02:00:00:00:00:01 up type bridge
  ip address add 10.244.0.1/24 dev pods
  ip route add 10.96.0.0/24 dev pods
  sysctl --quiet net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  "$@"
  exit
}

if (($$ == 1)); then run_as_init "$@"; else enter_namespaces "$@"; fi
