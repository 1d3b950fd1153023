# Run this file with:   orchestrator run tasks.yaml
# See the plan first:   orchestrator run tasks.yaml --dry-run

# The workflow is your orchestrator.yaml, else `standard`: two attempts on Sonnet, one on Opus, then you.
# `--workflow claude-code` uses that program's login in place of an API key.

tasks:
  - id: slugify
    prompt: Write slugify(text) in Python. It turns a title into a URL slug.
    criteria:                   # the judge holds the work to these
      - Accents become plain letters
      - Only the standard library is used
    type: code
    output: slug.py             # the reply is saved under this name
    files:                      # placed beside it; the worker may not change them
      test_slug.py: |
        import unittest

        from slug import slugify


        class Slugify(unittest.TestCase):
            def test_words(self):
                self.assertEqual(slugify("  Hello, World! "), "hello-world")

            def test_accents(self):
                self.assertEqual(slugify("Crème brûlée"), "creme-brulee")
    checks:                     # a failed check outranks any judge
      - python -m unittest -q test_slug

  # A change to a git repository is made in a private copy. `orchestrator land` commits it to a branch.
  # It is installed and tested as orchestrator.yaml says.
  # - id: fix-parser
  #   prompt: Make the parser accept tabs.
  #   repo: .
