# Makes the rest of the project. With this folder's `bin` on the PATH, and GOLDEN_KEY and GOLDEN_SETTING set,
# the release of format 2 made `store/` by `orchestrator run jobs/tasks.yaml --store store`. Run repo.sh first.
echo uncommitted > repo/output.txt
mkdir repo/vendor bin
printf '\377\000\376' > jobs/data.bin
printf 'def tidy(work):\n    return []\n' > jobs/golden_rules.py
touch bin/claude
chmod +x bin/claude
