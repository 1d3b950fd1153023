"""`bedrock:MODEL` and `vertex:MODEL`: Claude through a cloud account, with the SDK's own clients."""

import os
from importlib.util import find_spec
from typing import Any

from orchestrator.agents.anthropic import AnthropicAgent
from orchestrator.model.errors import MissingExtra


class BedrockAgent(AnthropicAgent):
    provider = "aws"
    url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    login = "Check AWS_REGION and your AWS credentials, and that the account may use this model."

    def access_problem(self) -> str | None:
        """Credentials are left to the first call: the search for them can use the network."""
        if find_spec("boto3") is None:
            return str(MissingExtra(self.spec.use, "bedrock"))
        if os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
            return None
        try:
            self.client()  # the region may be in a profile
        except Exception as error:
            return f"{self.spec.use} has no region. Set AWS_REGION. ({error})"
        return None

    def client(self) -> Any:
        import anthropic

        return anthropic.AsyncAnthropicBedrock(api_key=self.key, base_url=self.url, max_retries=0)


class VertexAgent(AnthropicAgent):
    provider = "google"
    url_variable = "ANTHROPIC_VERTEX_BASE_URL"
    key_variable = ""
    login = "Run `gcloud auth application-default login`, and check ANTHROPIC_VERTEX_PROJECT_ID."

    def access_problem(self) -> str | None:
        """Credentials are left to the first call: the search for them can use the network."""
        if find_spec("google") is None or find_spec("google.auth") is None:
            return str(MissingExtra(self.spec.use, "vertex"))
        if not os.environ.get("CLOUD_ML_REGION"):
            return f"{self.spec.use} has no region. Set CLOUD_ML_REGION, for example to `global`."
        if not os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID"):
            return f"{self.spec.use} has no project. Set ANTHROPIC_VERTEX_PROJECT_ID."
        return None

    def client(self) -> Any:
        import anthropic

        return anthropic.AsyncAnthropicVertex(access_token=self.key, base_url=self.url, max_retries=0)
