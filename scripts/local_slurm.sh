#!/usr/bin/env bash
# Runs the workflow through a one-node Slurm that lasts as long as this script, to try the Slurm profile
# without a cluster. Needs root and Debian's slurm-wlm, munge and iproute2.
#
# usage: scripts/local_slurm.sh [TARGET...] [SNAKEMAKE OPTION...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ ${1:-} != --inside ]]; then
    for program in slurmctld slurmd munged ip; do
        if [[ $EUID != 0 ]] || ! command -v "$program" >/dev/null; then
            echo "Run this as root, after: apt-get install slurm-wlm munge iproute2" >&2
            exit 1
        fi
    done
    env/install.sh
    # In namespaces of their own, the daemons see only a loopback interface, and all end with this script.
    exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc scripts/local_slurm.sh --inside "$@"
fi
shift

ip link set lo up
# Slurm resolves no address at all unless the machine has one besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
# Snakemake's plugin drops SLURM_CONF, so the file must be in the usual place. Only this namespace sees it there.
mount --bind "$state" /etc/slurm
cat >"$state/slurm.conf" <<EOF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurm.log
SlurmdLogFile=$state/slurm.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
MinJobAge=3600
$(slurmd -C | head -n 1) NodeAddr=127.0.0.1
PartitionName=local Nodes=ALL Default=YES
EOF

mungekey --create --keyfile="$state/munge.key"
munged --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munged.pid" \
    --log-file="$state/munged.log" --seed-file="$state/munged.seed"
slurmctld
slurmd
for _ in {1..30}; do
    [[ $(sinfo --noheader --format=%T) == idle ]] && ready=1 && break
    sleep 1
done
if [[ -z ${ready:-} ]]; then
    cat "$state/slurm.log" >&2
    exit 1
fi

# There is no accounting database here, so no account and no sacct.
scripts/reproduce.sh "$@" --workflow-profile profiles/slurm --slurm-no-account --slurm-status-command squeue \
    --slurm-init-seconds-before-status-checks 3 --seconds-between-status-checks 3
squeue --states=all --Format=JobID:8,Comment:70,State:12,NumCPUs:6,OverSubscribe
