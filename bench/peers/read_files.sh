#!/bin/sh
# Reads the files below the given folders on every core, decoding those that are zstd frames.
set -eu
cores=$(nproc)
# The largest first, and few enough to a process that every core gets its share.
batch=$(($(find "$@" -name '*.zst' | wc -l) / 8 / cores + 1))
find "$@" -name '*.zst' -printf '%s %p\0' | sort -znr | cut -zd' ' -f2- |
  xargs -0 -r -n "$batch" -P "$cores" zstd -t -q --no-asyncio
for core in $(seq 0 $((cores - 1))); do
  find "$@" -type f -size +1M ! -name '*.zst' | while read -r file; do
    blocks=$(($(stat -c %s "$file") / 262144 / cores + 1))
    dd if="$file" of=/dev/null bs=256K skip=$((core * blocks)) count=$blocks status=none
  done &
done
wait
