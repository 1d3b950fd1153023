cd "$ORCHESTRATOR_TASK_DIR"
if [ -e mended ]; then
    echo "$ORCHESTRATOR_TASK" >> mended
else
    case $ORCHESTRATOR_TASK in
        outage) exit 1 ;;
        approved | handed-off) printf 'wrong ' ;;
        submitted) printf 'CANNOT_COMPLETE: ' ;;
    esac
fi
echo "line $ORCHESTRATOR_ATTEMPT"
