#!/usr/bin/env bash
# Generates the stubs with buf, and builds the worker as ./worker or at the given absolute path.
set -euo pipefail
cd "$(dirname "$0")"
../../../node_modules/.bin/buf generate --timeout 15m ../../../proto
go build -buildvcs=false -o "${1:-worker}" .
