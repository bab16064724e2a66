#!/usr/bin/env bash
# What tpu_pod.py runs on each worker of a pod. gcloud repeats a command whose connection drops, so each verb may
# come twice. A run holds a lock for as long as it lives, which also shows a run that a reboot has ended.
set -euo pipefail

self=$(realpath "$0")
root=$HOME/tfrl-pod
mkdir -p "$root"
cd "$root"

running() { ! flock --nonblock --shared lock true; }

refuse_if_running() {
  if running; then
    echo "a run is under way on $(hostname). Stop it first" >&2
    exit 1
  fi
}

# EXTRAS SETUP. The bundle holds tfrl under source/, and the user's files under files/.
do_install() {
  exec 8>install.lock
  flock 8
  refuse_if_running
  if [ ! -e system-ready ]; then
    # A new machine runs its own upgrades, and holds apt's locks meanwhile.
    for _ in $(seq 30); do sudo apt-get update -qq && break || sleep 10; done
    sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=600 bubblewrap git python3-pip
    # Or systemd removes the run's shared memory when the last login ends.
    sudo loginctl enable-linger "$(id -un)"
    touch system-ready
  fi
  rm -rf source files
  mkdir source files
  tar -xzf "$HOME/tfrl-bundle.tar.gz"

  # uv fetches a Python where the image has none that is new enough.
  PATH=$PATH:$root/uv/bin
  command -v uv >/dev/null || python3 -m pip install --quiet --target uv uv
  [ -x venv/bin/python ] || uv venv --quiet --python 3.11 venv
  local package=./source wheels=(source/*.whl) pins=()
  [ ! -e "${wheels[0]}" ] || package=./${wheels[0]}
  [ ! -e source/constraints.txt ] || pins=(--constraint source/constraints.txt)
  uv pip install --quiet --python venv/bin/python --reinstall-package tfrl "${pins[@]}" "$package${1:+[$1]}"
  (cd files && PATH=$root/venv/bin:$PATH VIRTUAL_ENV=$root/venv bash -e -c "$2" 8>&-)
}

# RUN ATTEMPT COMMAND... The command gets a session of its own, and so outlives the connection.
do_start() {
  [ "$(cat attempt 2>/dev/null)" != "$2" ] || return 0
  refuse_if_running
  exec 9>lock
  flock 9
  [ ! -e train.log ] || cat train.log >>earlier.log
  rm -f pid status stopped
  echo "$1" >run
  setsid bash "$self" supervise "${@:3}" </dev/null >train.log 2>&1 &
  until [ -s pid ] || [ -s status ]; do sleep 0.1; done
  echo "$2" >attempt
}

do_supervise() {
  trap : TERM # A shutdown signals every process, and the status is still wanted.
  local status=0
  PATH=$root/venv/bin:$PATH bash -c 'echo $$ >pid && cd files && exec "$@"' run "$@" || status=$?
  echo "$status" >status
}

# One line: a marker, the state, the run, this worker's name, and tfrl's complaint or else its last output.
do_status() {
  local state=idle
  if [ -e stopped ]; then
    state=stopped
  elif running; then
    state=running
  elif [ -s status ]; then
    state=$(cat status)
  elif [ -e run ]; then
    state=lost
  fi
  touch train.log
  local line
  line=$(tail -n 200 train.log | { grep -a '^tfrl: ' || tail -n 1 train.log; } | tail -n 1 | cut -c 1-2000)
  echo "tfrl-worker $state $(cat run 2>/dev/null || echo none) $(hostname) $line"
}

# SECONDS. Lets the run save. One that waits inside JAX for a dead host may never see the signal, and is killed.
do_end() {
  running || return 0
  kill -TERM "$(cat pid)" 2>/dev/null || true
  flock --shared --timeout "$1" lock true && return
  kill -KILL "$(cat pid)" 2>/dev/null || true
  flock --shared --timeout 60 lock true
}

# SECONDS. As above, and no launcher that watches the run restarts it.
do_stop() {
  touch stopped
  do_end "$1"
}

# On one line, so that nothing more is read from this file, which the next launch overwrites.
"do_$1" "${@:2}"; exit
