# The tasks of `orchestrator demo`. The model replies are scripted, in the three files beside this one.
workflow:
  name: demo
  ladder:
    - {worker: "replay:scripted-sonnet.jsonl", attempts: 2}
    - {worker: "replay:scripted-opus.jsonl", attempts: 1}
  judge: "replay:scripted-judge.jsonl"

defaults:
  type: code
  output: solution.py
  checks: [{name: examples, run: python examples.py}]

tasks:
  - id: slugify
    prompt: Write slugify(text), which turns a title into a URL slug.
    files:
      examples.py: |
        from solution import slugify

        assert slugify("  Crème brûlée! ") == "creme-brulee"

  - id: chunks
    prompt: Write chunks(items, size), which splits a list into lists of that size.
    criteria: [A size under 1 raises ValueError]
    files:
      examples.py: |
        from solution import chunks

        assert chunks([1, 2, 3], 2) == [[1, 2], [3]]

  - id: newer
    prompt: Write newer(a, b), which says whether the version a comes after the version b.
    files:
      examples.py: |
        from solution import newer

        assert newer("1.10", "1.9"), "1.10 comes after 1.9"
        assert not newer("2.0.0", "2.0"), "2.0.0 is the same as 2.0"

  - id: split-bill
    prompt: Write split_bill(cents, people), which shares a bill fairly.
    criteria: [No share differs from another by more than a cent]
    files:
      examples.py: |
        from solution import split_bill

        shares = split_bill(1000, 3)
        assert sum(shares) == 1000, f"{shares} does not add up to 1000"
