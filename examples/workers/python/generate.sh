#!/usr/bin/env bash
# Generates the stubs that worker.py imports, into the given folder or beside it. Install requirements.txt first.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-$here}
cd "$here/../../../proto"
"${PYTHON:-python3}" -m grpc_tools.protoc -I . --python_out="$out" --grpc_python_out="$out" weir/v1/*.proto
