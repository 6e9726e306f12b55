#!/usr/bin/env bash
# A warm worker with no SDK. It answers each item with its length:
#   skep run --worker --each-line words.txt -- examples/worker/lengths.sh
export LC_ALL=C # so that lengths count bytes
echo "loading what takes long to load"
echo ready >&4
while read -r _ id length <&3; do
  IFS= read -r -N "$length" item <&3 && read -r <&3
  answer="$item: ${#item}"$'\n'
  printf 'ok %s %d\n%s\n' "$id" "${#answer}" "$answer" >&4
done
