"""Imported by the fork server alone: does once what each command would do as it starts."""

import gc
import pkgutil
from contextlib import suppress
from importlib import import_module

from pydantic import BaseModel

import orchestrator

LIBRARIES = ("pytest", "anthropic", "anthropic.resources", "openai", "openai.resources.chat")
LIBRARIES += ("genai_prices.data", "jsonschema", "httpcore2", "truststore", "anyio._backends._asyncio")
LEFT_OUT = ("__main__", "cluster", "web", "mcp", "postgres", "tracing", "toolchains.hooks", ".site")
"""Programs in themselves, and what needs an extra that few commands use."""


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


def load(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not any(word in found.name for word in LEFT_OUT):
            module = import_module(found.name)
            if found.ispkg:
                load(module)


gc.disable()
load(orchestrator)
for model in list(descendants(BaseModel)):
    if model.__module__.startswith("orchestrator."):
        model.model_rebuild()
for name in LIBRARIES:
    with suppress(ImportError):  # The SDKs may come to use other libraries.
        import_module(name)
gc.freeze()  # A collection in a child would touch, and so copy, every page.
gc.enable()
