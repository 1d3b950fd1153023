# Hands `bun test` to its relay. `bun run` may start it from a script, so there the shim goes back on the PATH.
[ "$1" != test ] || . "$ORCHESTRATOR_HOOKS/relay.sh"
[ "$ORCHESTRATOR_BUN" != "$PWD $*" ] || exec bun "$@" # A version manager has called the shim again.
real=$(command -v bun)
ORCHESTRATOR_BUN="$PWD $*" PATH=$folder:$PATH exec "$real" "$@"
