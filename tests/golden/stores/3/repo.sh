# Makes the very same commit every time.
export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.org GIT_AUTHOR_DATE='2026-01-01T00:00:00Z'
export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.org GIT_COMMITTER_DATE="$GIT_AUTHOR_DATE"
git init -q repo && cd repo && echo 'wrong so far' > output.txt && git add . && git commit -qm Start
