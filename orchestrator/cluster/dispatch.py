"""Sends waiting tasks to cluster workers, each as a Temporal workflow that holds only the task's key."""

import asyncio
from datetime import timedelta
from typing import Self

from temporalio import workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from orchestrator.journal.backlog import Backlog
from orchestrator.journal.index import RunRef
from orchestrator.journal.journal import Journal
from orchestrator.loop.decisions import cancel_doomed
from orchestrator.model.errors import OrchestratorError
from orchestrator.system.secrets import mask

ACTIVITY = "drive_task"
HEARTBEAT_TIMEOUT = timedelta(seconds=15)
LONGEST_CLAIM = timedelta(days=365)
"""Temporal requires a timeout. The real limit is the task's own budget of minutes."""
RETRIES = RetryPolicy(maximum_attempts=5)
RPC_TIMEOUT = timedelta(seconds=20)
STARTS_AT_ONCE = 16


@workflow.defn(name="orchestrator_task", sandboxed=False)
class TaskWorkflow:
    """The Temporal workflow for one claim of a task. After a handoff or a pause, a new one is started."""

    @workflow.run
    async def run(self, task: int) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            task,
            start_to_close_timeout=LONGEST_CLAIM,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RETRIES,
        )


class Dispatcher:
    """Starts Temporal workflows by polling for waiting tasks, as a start cannot be part of a commit."""

    def __init__(self, client: Client, journal: Journal, queue: str) -> None:
        self.client, self.queue = client, queue
        self.had_workers = False
        """Whether a cluster worker had polled for this store's tasks shortly before we connected."""
        self._journal, self._backlog = journal, Backlog(journal)

    @classmethod
    async def connect(cls, address: str, journal: Journal) -> Self:
        """Connect to Temporal. The namespace, TLS and API key come from its own variables and file."""
        queue = await journal.off_loop(Backlog(journal).queue)
        try:
            settings = ClientConfig.load_client_connect_config()
            settings["target_host"] = address
            async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
                dispatcher = cls(await Client.connect(**settings), journal, queue)
                dispatcher.had_workers = await dispatcher._has_workers()
        except (RuntimeError, ValueError, OSError, RPCError) as error:
            said = mask(str(error)).rstrip(".") or "it did not answer"
            raise OrchestratorError(
                f"Cannot use Temporal at {address}: {said}. Check that a server runs at that HOST:PORT, "
                "and check TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS."
            ) from None
        return dispatcher

    async def _has_workers(self) -> bool:
        """Whether a cluster worker polls the queue. This also tests the namespace and credentials."""
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        service = self.client.workflow_service
        return bool((await service.describe_task_queue(request, retry=True, timeout=RPC_TIMEOUT)).pollers)

    async def sweep(self, run: RunRef) -> str | None:
        """Start a workflow for each waiting task. Gives the reason if Temporal did not take them all."""
        journal = self._journal
        await journal.off_loop(cancel_doomed, journal, run)
        await journal.off_loop(journal.charge_lost_calls, run)
        taken = await journal.off_loop(self._backlog.take, run)
        for first in range(0, len(taken), STARTS_AT_ONCE):
            starts = (self._start(run, *each) for each in taken[first : first + STARTS_AT_ONCE])
            if problem := next(filter(None, await asyncio.gather(*starts)), None):
                return problem
        return None

    async def _start(self, run: RunRef, task: int, epoch: int) -> str | None:
        try:
            await self.client.start_workflow(
                TaskWorkflow.run,
                task,
                id=f"{self.queue}/{run.id}/{task}:{epoch}",
                task_queue=self.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=RPC_TIMEOUT,
            )
        except RPCError as error:
            return f"Temporal did not take a task: {mask(str(error))}. Workers will send it again."
        return None
