"""The workload's loop on LangGraph, with its SQLite checkpointer in `sync` mode, WAL and synchronous=FULL."""

import asyncio
import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import workload
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"


class State(TypedDict, total=False):
    """Only the latest attempt: the checkpoints are the history."""

    id: str
    prompt: str
    attempt: int
    output: str
    subtotal: int
    reply: str
    passed: bool


def generate(state):
    attempt = state.get("attempt", 0) + 1
    return {"attempt": attempt, "output": workload.text("output", state["id"], attempt)}


def rules(state):
    return {"subtotal": 60 if re.search(workload.FORBIDDEN, state["output"]) else 100}


def judge(state):
    reply = workload.judge_reply(state["id"], state["attempt"])
    return {"reply": reply, "passed": min(json.loads(reply)["dimensions"].values()) >= 7}


def route(state):
    return END if state["passed"] else "generate"


def as_async(step):
    async def node(state):
        return step(state)

    return node


def build(saver, wrap):
    graph = StateGraph(State)
    for step in (generate, rules, judge):
        graph.add_node(step.__name__, wrap(step))
    graph.add_edge(START, "generate").add_edge("generate", "rules").add_edge("rules", "judge")
    return graph.add_conditional_edges("judge", wrap(route), ["generate", END]).compile(saver)


def arguments(task):
    return {"input": task, "config": {"configurable": {"thread_id": task["id"]}}, "durability": "sync"}


def run_threads(folder: Path, tasks: list[dict], jobs: int) -> float:
    connection = sqlite3.connect(folder / "peer.db", check_same_thread=False)
    connection.executescript(PRAGMAS)
    saver = SqliteSaver(connection)
    saver.setup()
    graph = build(saver, lambda step: step)
    began = time.perf_counter()
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda task: graph.invoke(**arguments(task)), tasks))
    seconds = time.perf_counter() - began
    assert all(result["attempt"] == workload.ATTEMPTS for result in results)
    connection.close()
    return seconds


def run_async(folder: Path, tasks: list[dict], jobs: int) -> float:
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(folder / "peer.db")) as saver:
            await saver.conn.executescript(PRAGMAS)
            await saver.setup()
            graph, slots = build(saver, as_async), asyncio.Semaphore(jobs)

            async def one(task):
                async with slots:
                    return await graph.ainvoke(**arguments(task))

            began = time.perf_counter()
            results = await asyncio.gather(*map(one, tasks))
            assert all(result["attempt"] == workload.ATTEMPTS for result in results)
            return time.perf_counter() - began

    return asyncio.run(main())
