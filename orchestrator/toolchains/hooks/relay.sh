# Hands a command that may build or run tests to the program's own `_relay` module.
case "$ORCHESTRATOR_LINTERS_OFF:$1" in ?*:vet | ?*:fmt | ?*:clippy) exit 0 ;; esac
case "$program $* " in
    ctest\ * | "cmake --build "*) ;;
    cmake\ *) exec cmake "$@" ;;
    *" test "* | *" t "* | *" nextest "*) ;;
    *) exec "$program" "$@" ;;
esac
exec "$ORCHESTRATOR_PYTHON" -ISB -c "import sys; sys.path.append(sys.argv.pop(1))
from hooks.${program}_relay import main; sys.exit(main(sys.argv[1:]))" "$ORCHESTRATOR_HOOKS/.." "$@"
