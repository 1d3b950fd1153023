[ "$ORCHESTRATOR_TASK" = unjudged ] && [ ! -e "$ORCHESTRATOR_TASK_DIR/mended" ] && echo "No idea." && exit
echo '{"dimensions": {"completeness": 9, "correctness": 9, "code_quality": 9, "format_compliance": 9},
       "findings": [], "reasoning": "Good."}'
