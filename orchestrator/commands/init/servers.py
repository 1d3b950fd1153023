"""Finds the services that a repository's compose files and CI workflows suggest."""

import re
from collections.abc import Collection
from pathlib import Path

from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.toolchain import text_of

CI_FILES = ("/.github/workflows/", "/.gitlab-ci.yml", "/.circleci/config.yml", "/.travis.yml")
COMPOSE_FILES = ("compose*.y*ml", "docker-compose*.y*ml")
SERVERS = {
    "postgres": "postgres(ql)?|postgis|pgvector|timescaledb",
    "redis": "redis|valkey",
    "mysql": "mysql|mariadb",
    "mongodb": "mongo(db)?",
    "elasticsearch": "elasticsearch|opensearch",
    **{name: name for name in ("rabbitmq", "memcached", "kafka", "minio", "clickhouse")},
}
"""By service, the words in the names of its images and actions."""
_STARTS = r"""(?m)^[^#\n]*?((image|uses): *["']?\S*?|services:\s+- *|(systemctl start|service) )\b"""


def suggested_services(top: Path, names: Collection[str]) -> dict[str, str]:
    """Each service, with the first file that suggests it."""
    found: dict[str, str] = {}
    for name in sorted(each for each in names if matches(each, (*CI_FILES, *COMPOSE_FILES))):
        if "example" not in name.rpartition("/")[0]:
            text = text_of(top / name)
            for service, words in SERVERS.items():
                if re.search(rf"{_STARTS}({words})\b", text):
                    found.setdefault(service, name)
    return found
