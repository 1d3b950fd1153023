#!/usr/bin/env bash
# Installs the compilers, package managers and test runners that the toolchain tests drive into .tools/.
set -euo pipefail
cd "$(dirname "$0")/../.."

programs=(go-nocgo=1.26 gradle=9.3 uv poetry git-lfs gh pre-commit tox nox cargo-nextest)
command -v cargo >/dev/null || programs+=(rust)
runners=(jest@30.5.2 vitest@4.1.12 mocha@12.0.3)
managers=(pnpm@9 yarn@1.22 bun@1.5)
stamp=.tools/toolchains.installed
wanted="${programs[*]}; ${runners[*]}; ${managers[*]}"

# Debian's jars are a Maven repository of their own, so Maven and Gradle run offline.
debian=(maven junit4 junit5 libsurefire-java libmaven-compiler-plugin-java libmaven-resources-plugin-java)
debian+=(cmake make gcc libc6-dev ruby rake ruby-bundler ruby-rspec ruby-minitest)
command -v javac >/dev/null || debian+=(default-jdk-headless)
if ! dpkg -s "${debian[@]}" >/dev/null 2>&1; then
    as_root=$([[ $EUID == 0 ]] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${debian[@]}" >/dev/null
fi
if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
    exit 0
fi
for needed in micromamba npm; do
    command -v $needed >/dev/null || { echo "The toolchain tests are installed with $needed. Put it on the PATH." >&2; exit 1; }
done
prefix=$PWD/.tools/conda
[[ -d $prefix/conda-meta ]] && action=install || action=create
micromamba "$action" --yes --quiet --prefix "$prefix" -c conda-forge "${programs[@]}"

npm_into() {
    mkdir -p ".tools/js/$1"
    npm install --prefix ".tools/js/$1" --no-package-lock --no-audit --no-fund --no-update-notifier --loglevel error "${@:2}"
}

# Each runner has its own node_modules, since every test that is lent one copies all of it.
for runner in "${runners[@]}"; do
    npm_into "${runner%@*}" "$runner"
done
npm_into managers "${managers[@]}"

# Only these go on the PATH: the prefix also holds a Python and a git of its own.
mkdir -p .tools/bin
for program in go gofmt gradle uv uvx poetry git-lfs gh pre-commit tox nox cargo-nextest cargo rustc rustdoc; do
    [[ ! -e $prefix/bin/$program ]] || ln -sf "$prefix/bin/$program" .tools/bin/
done
ln -sf "$PWD"/.tools/js/managers/node_modules/.bin/{pnpm,yarn,bun} .tools/bin/
echo "$wanted" >"$stamp"
