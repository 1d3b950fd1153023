import pytest
from support.calls import agent, call, set_environment
from support.mock_api import Answer, in_order

BEDROCK = "bedrock:global.anthropic.claude-opus-5-6"
VERTEX = "vertex:claude-opus-5-6"


@pytest.fixture
def clouds(api, monkeypatch):
    aws = {"AWS_REGION": "eu-west-1", "ANTHROPIC_BEDROCK_BASE_URL": api.url}
    google = {
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "p",
        "ANTHROPIC_VERTEX_BASE_URL": api.url,
    }
    set_environment(monkeypatch, aws | google)
    return api


@pytest.mark.parametrize(
    ("use", "path"),
    [
        (BEDROCK, "/model/global.anthropic.claude-opus-5-6/invoke-with-response-stream"),
        (VERTEX, "/projects/p/locations/global/publishers/anthropic/models/claude-opus-5-6:streamRawPredict"),
    ],
)
def test_a_cloud_is_called_through_its_own_client(clouds, use, path):
    clouds.script = in_order("done", Answer("half", cut="error"), Answer(status=403))
    model = agent(use, api_key="dummy-token")
    reply = call(model)
    assert (reply.text, reply.cost_usd) == ("done", pytest.approx(0.006))
    assert (clouds.requests[0].path, clouds.requests[0].headers["authorization"]) == (
        path,
        "Bearer dummy-token",
    )
    assert call(model).fault.transient
    assert "ANTHROPIC_API_KEY" not in call(model).fault.message


def test_bedrock_signs_with_an_access_key(clouds, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-2")  # the SDK keeps a region's credentials for the process
    set_environment(monkeypatch, {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"})
    assert call(agent("bedrock:eu.anthropic.claude-opus-5-6")).cost_usd == pytest.approx(0.0066)
    assert clouds.requests[0].headers["authorization"].startswith("AWS4-HMAC-SHA256")


@pytest.mark.parametrize(("use", "fix"), [(BEDROCK, "AWS credentials"), (VERTEX, "gcloud auth")])
def test_unreadable_cloud_credentials_are_a_fault_of_the_set_up(clouds, monkeypatch, use, fix):
    # Both stop the SDK's search at a local file, before it would turn to the network.
    set_environment(monkeypatch, {"AWS_PROFILE": "missing", "GOOGLE_APPLICATION_CREDENTIALS": "missing.json"})
    fault = call(agent(use)).fault
    assert (fault.cause, fault.shared) == ("setup", True) and fix in fault.message


@pytest.mark.parametrize(("use", "variable"), [(BEDROCK, "AWS_REGION"), (VERTEX, "CLOUD_ML_REGION")])
def test_a_missing_region_is_a_problem(use, variable):
    assert variable in agent(use).problem()


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("global.anthropic.claude-opus-4-6-v1", "/model/"),
        ("us.anthropic.claude-sonnet-4-6", "/model/"),
        ("anthropic.claude-opus-5-6", "/anthropic/v1/messages"),
    ],
)
def test_bedrock_serves_each_generation_in_its_own_way(clouds, monkeypatch, model, path):
    monkeypatch.setenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", f"{clouds.url}/anthropic")
    assert call(agent(f"bedrock:{model}", api_key="dummy-token")).text == "done"
    assert clouds.requests[0].path.startswith(path)


def test_a_vertex_region_costs_a_tenth_more(clouds, monkeypatch):
    monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
    assert call(agent(VERTEX, api_key="dummy-token")).cost_usd == pytest.approx(0.0066)


def test_vertex_without_structured_output_is_told_the_schema(clouds):
    policy = Answer("allowedPartnerModelFeatures forbids the feature structured_outputs", status=400)
    clouds.script = lambda seen: policy if seen.is_judge else "{}"
    assert call(agent(VERTEX, api_key="dummy-token"), schema={"type": "object"}).text == "{}"
