"""The servers that a command gets for itself alone: the ready-made ones, and the line that starts any."""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from orchestrator.model.errors import SetupError
from orchestrator.model.task import ServiceSpec
from orchestrator.system import files
from orchestrator.system.secrets import mask

SUPERVISOR = Path(__file__).resolve().with_name("supervisor.py")

_IPV6 = """
# A client of `localhost` may try this address first, which would count as a refused connection.
ipv6=$(grep -qs '^0*1 ' /proc/net/if_inet6 && echo ::1)
"""
_POSTGRES = """
for folder in $(ls -dr /usr/lib/postgresql/*/bin /usr/pgsql-*/bin 2>/dev/null); do PATH=$PATH:$folder; done
command -v initdb >/dev/null || { echo "There is no initdb on the PATH. Install PostgreSQL."; exit 127; }
cd "$DATA" && echo "$PASSWORD" >password
# PostgreSQL refuses root. In a new user namespace root has another number, and needs no right for that.
if [ "$(id -u)" != 0 ]; then as=
elif unshare --user true 2>/dev/null; then as="unshare --user"
else chown -R nobody . && as="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"
fi
# It has the usual port only where nobody else can reach it. There, any password will do.
if [ "$PORT" = 5432 ]; then auth=trust; else auth=scram-sha-256; fi
$as initdb -D db -U postgres --pwfile password --auth $auth -E UTF8 --locale C --no-sync >/dev/null &&
    exec $as postgres -D db -h "127.0.0.1${ipv6:+,$ipv6}" -p "$PORT" -k '' -F \
        -c dynamic_shared_memory_type=mmap
"""
_REDIS = """
server=$(command -v redis-server || command -v valkey-server) ||
    { echo "There is no redis-server on the PATH. Install Redis or Valkey."; exit 127; }
exec "$server" --bind 127.0.0.1 $ipv6 --port "$PORT" --dir "$DATA" --save ''
"""
READY_MADE = {
    "postgres": ServiceSpec(
        name="postgres",
        run=_IPV6 + _POSTGRES,
        ready='grep -q ^ready "$DATA/db/postmaster.pid"',
        port=5432,
        variables={
            "DATABASE_URL": "postgresql://postgres:$PASSWORD@127.0.0.1:$PORT/postgres",
            "PGHOST": "127.0.0.1",
            "PGPORT": "$PORT",
            "PGUSER": "postgres",
            "PGPASSWORD": "$PASSWORD",
            "PGDATABASE": "postgres",
        },
    ),
    "redis": ServiceSpec(
        name="redis",
        run=_IPV6 + _REDIS,
        port=6379,
        variables={"REDIS_URL": "redis://127.0.0.1:$PORT/0", "REDIS_HOST": "127.0.0.1"},
    ),
}
"""A task stores only the name, so that a change here does not make it another task."""


class ServiceFailed(SetupError):
    """A service did not start. The message ends with its output."""


class ServiceHost:
    """Starts services around the commands of one workspace, and holds their data meanwhile."""

    @cached_property
    def folder(self) -> Path:
        """It lies outside the user's home, which a server that has given up root could not enter."""
        folder = Path(tempfile.mkdtemp(prefix="orchestrator-services-")).resolve()
        folder.chmod(0o711)
        return folder

    def around(
        self,
        services: Sequence[ServiceSpec],
        command: str | Sequence[str],
        *,
        is_isolated: bool = False,
        is_required: bool = True,
    ) -> list[str]:
        """What runs `command` with new `services`. Unless they are required, it runs though one fails.

        If the command's network is its own, each service has its usual port.
        """
        plan = {
            "services": [_completed(each).model_dump() for each in services],
            "note": str(self.folder / "note"),
            "is_isolated": is_isolated,
            "is_required": is_required,
        }
        words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        return [sys.executable, "-I", "-S", str(SUPERVISOR), json.dumps(plan), *words]

    def require_started(self) -> None:
        """Raise ServiceFailed if the last command did not get its services."""
        if files.is_file(note := self.folder / "note") and not note.is_symlink():
            raise ServiceFailed(mask(note.read_text(errors="replace")))

    @property
    def is_used(self) -> bool:
        return "folder" in vars(self)


def _completed(service: ServiceSpec) -> ServiceSpec:
    """The service with what it leaves to the ready-made one of its name, and a variable for its port."""
    base = service if service.run else READY_MADE[service.name]
    port = {re.sub(r"\W", "_", service.name).upper() + "_PORT": "$PORT"}
    own = service.model_dump(exclude_defaults=True)
    return base.model_copy(update=own | {"variables": port | base.variables | service.variables})


def hinted(said: str) -> list[str]:
    """The ready-made services that a text seems to speak of."""
    return [name for name, each in READY_MADE.items() if re.search(rf"(?i){name}|\b{each.port}\b", said)]
