# `rules: {tools: lean-ctx}`: every tool call goes through the lean-ctx server. A hint says what to use instead.
allow:
  - lean-ctx_*
deny:
  bash: use ctx_shell
  read: use ctx_read, or ctx_multi_read for several files
  write: use ctx_edit
  edit: use ctx_edit
  grep: use ctx_search
  glob: use ctx_tree
  webfetch: run firecrawl through ctx_shell
  github_*: run gh through ctx_shell
  gh_grep_*: run gh through ctx_shell
  postgres_*: run psql through ctx_shell
  firecrawl_*: run firecrawl through ctx_shell
  websearch_*: run firecrawl through ctx_shell
  context7_*: run the Context7 CLI through ctx_shell
  gitnexus_*: run gitnexus through ctx_shell
  playwright_*: run the Playwright CLI through ctx_shell
