{% set total = run.states.values()|sum %}
{% set failures = run.states.get("handoff", 0) + run.states.get("rejected", 0) %}
{% set skipped = run.states.get("cancelled", 0) %}
{% set errors = total - failures - skipped - run.states.get("accepted", 0) %}
<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="orchestrator" tests="{{ total }}" failures="{{ failures }}" errors="{{ errors }}">
<testsuite name="{{ run.run }}" timestamp="{{ run.created[:19] }}" tests="{{ total }}" failures="{{ failures }}" errors="{{ errors }}" skipped="{{ skipped }}">
{% for task, history, output in tasks %}
<testcase classname="{{ run.source|titled }}" name="{{ task.id }}" time="{{ '%.3f'|format(history.seconds) }}">
  <properties>
    {% for name in ("state", "attempts", "accepted_by", "score", "confidence", "cost_usd", "proved", "delivered", "flagged") if task[name] is not none %}
    <property name="{{ name }}" value="{{ task[name] }}"/>
    {% endfor %}
    {% for name, value in (history.task.row or {}).items() %}
    <property name="row.{{ name }}" value="{{ value|as_text }}"/>
    {% endfor %}
  </properties>
  {% if task.state == "accepted" %}
  <system-out>{{ output or "" }}</system-out>
  {% if caveats(history.accepted_grade) %}
  <system-err>{{ caveats(history.accepted_grade)|join("\n") }}</system-err>
  {% endif %}
  {% elif task.state == "cancelled" %}
  <skipped message="{{ task.reason }}"/>
  {% elif task.state in ("handoff", "rejected") %}
  {# The critique, unlike the grade, holds nothing of a hidden check's output. #}
  <failure type="{{ task.state }}" message="{{ task.reason }}">{{ history.spent[-1].critique if history.spent else "" }}</failure>
  {% else %}
  <error type="{{ task.state }}" message="{{ task.reason or 'The task has not finished.' }}"/>
  {% endif %}
</testcase>
{% endfor %}
</testsuite>
</testsuites>

