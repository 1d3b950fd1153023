# Adds a reporter to `node --test`, and puts the preloaded hook back, in case the check set NODE_OPTIONS itself.
case $NODE_OPTIONS in */hooks/preload.cjs*) ;; *) export NODE_OPTIONS="$NODE_OPTIONS -r \"$ORCHESTRATOR_HOOKS/preload.cjs\"" ;; esac
case " $* " in *" --test "*) ;; *) exec node "$@" ;; esac
# Beside ours, the command's own reporter must be named, and needs a destination.
out=--test-reporter-destination=stdout
case "$NODE_OPTIONS $*" in
    *--test-reporter-destination*) ;;
    *--test-reporter*) set -- $out "$@" ;;
    *) case $(node -v) in v1?.* | v2[012].*) usual=tap ;; *) usual=spec ;; esac
       set -- --test-reporter=$usual $out "$@" ;;
esac
ORCHESTRATOR_NODE_RUNNER=$$ exec node --test-reporter="$ORCHESTRATOR_HOOKS/node_reporter.cjs" $out "$@"
