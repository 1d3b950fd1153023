# Read by each shim, which stands in front of a real program on the PATH.
# The shim leaves the PATH, or a version manager's own shim could call it again without end.
while case $PATH in *"${0%/*}":*) ;; *) false ;; esac; do
    PATH=${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}
done
[ -n "$ORCHESTRATOR_RESULTS" ] && [ -z "$PYTEST_CURRENT_TEST$ORCHESTRATOR_IN_TEST" ] || exec "${0##*/}" "$@"

# Hands a command that has the word `test` to the shim's own `_relay` module.
relay() {
    case " $* " in *" test "* | *" t "*) ;; *) exec "${0##*/}" "$@" ;; esac
    exec "$ORCHESTRATOR_PYTHON" -ISB -c "import sys; sys.path.append(sys.argv.pop(1))
from hooks.${0##*/}_relay import main; sys.exit(main(sys.argv[1:]))" "${0%/*}/../.." "$@"
}
