"""An ACP agent that plays the steps in a JSON file: `python acp_agent.py STEPS`. It needs no package."""

import json
import subprocess
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def play(steps, prompt):
    for step in steps:
        if "sessionUpdate" in step:
            send(method="session/update", params={"sessionId": "s", "update": step})
        elif "ask" in step:
            send(id="asked", method=step["ask"], params={"sessionId": "s", **step["params"]})
            Path("answer.json").write_text(sys.stdin.readline())
        elif "run" in step:
            subprocess.run(step["run"], shell=True, stdin=subprocess.DEVNULL)
        elif "exit" in step:
            sys.exit(step["exit"])
        else:
            send(id=prompt["id"], **step)


for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        print("A banner, which is no message.")
        send(id=request["id"], result={"protocolVersion": 1})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": "s"})
    else:
        Path("prompt.txt").write_text(request["params"]["prompt"][0]["text"])
        play(json.loads(Path(sys.argv[1]).read_text()), request)
