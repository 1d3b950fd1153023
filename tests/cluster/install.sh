#!/usr/bin/env bash
# Installs the servers that the cluster tests start, where the machine lacks them, into .tools/. Needs no root.
set -euo pipefail
cd "$(dirname "$0")/../.."

prefix=$PWD/.tools/servers
export PATH=$prefix/bin:$PATH
missing=()

command -v temporal >/dev/null || missing+=(temporalio-cli)
command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)

if ((${#missing[@]} == 0)); then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "The cluster tests need: ${missing[*]}. Install micromamba, and this script takes them from conda-forge." >&2
    echo "Or put the Temporal CLI (temporal) on the PATH, and install PostgreSQL (apt-get install postgresql)." >&2
    exit 1
fi
[[ -d $prefix/conda-meta ]] && action=install || action=create
micromamba "$action" --yes --quiet --prefix "$prefix" -c conda-forge "${missing[@]}"
