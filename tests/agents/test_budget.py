import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import agent, request

from orchestrator.agents.backends.http import is_private
from orchestrator.agents.budget import list_price
from orchestrator.model.agent import Image, PriceSpec, Reply, Tool, ToolResult, Turn, Usage

HAIKU = "anthropic:claude-haiku-5-5"


@given(
    use=st.sampled_from([HAIKU, "anthropic:claude-opus-5-6", "openai:gpt-5.5"]),
    size=st.sampled_from([1, 30_000, 34_000, 100_000]),
    shares=st.lists(st.floats(0, 1), min_size=3, max_size=3).map(sorted),
    output=st.integers(0, 2000),
)
def test_no_mix_of_tokens_costs_more_than_the_quote(use, size, shares, output):
    model = agent(use)
    quote = model.quote(request("語" * size))
    read, written, total = (int(share * 3 * size) for share in shares)
    usage = Usage(
        input_tokens=total - written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written - read,
    )
    assert model.tariff(usage) <= quote.fixed_usd + quote.token_usd * output + 1e-12


def test_a_long_prompt_raises_the_rate_of_the_output_too():
    short, long = (agent(HAIKU).quote(request("x" * size)) for size in (1000, 150_000))
    assert (short.token_usd, long.token_usd) == pytest.approx((0.5e-6, 2.5e-6))
    assert short.fixed_usd == pytest.approx(1050 * 0.125e-6) and not short.soft


@pytest.mark.parametrize(
    "extra",
    [
        {"images": (Image("a", "image/png", b""),)},
        {"tools": (Tool("a", "b", {}),)},
        {"schema": {"type": "object"}},
    ],
)
def test_pictures_tools_and_schemas_are_quoted(extra):
    assert (
        agent(HAIKU).quote(request(**extra)).input_tokens > 1000 > agent(HAIKU).quote(request()).input_tokens
    )


def test_earlier_turns_are_quoted_at_what_the_server_counted():
    turn = Turn(
        Reply(usage=Usage(input_tokens=25_000, output_tokens=500)), (ToolResult(id="a", output="x" * 900),)
    )
    assert 26_400 <= agent(HAIKU).quote(request("x" * 100_000, turns=(turn,))).input_tokens < 27_000


def test_the_agents_own_price_comes_first():
    tariff = agent(HAIKU, price=PriceSpec(input=8, output=16, call=1)).tariff
    assert tariff(Usage(cache_read_tokens=10**6, cache_write_tokens=10**6)) == 1 + 8 + 10


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-opus-5-6", "claude-haiku-5-5"])
def test_the_newest_models_have_prices(model):
    assert list_price(model, "anthropic")(Usage(output_tokens=1)) > 0


@pytest.mark.parametrize(
    ("use", "url"), [("anthropic:claude-next", None), ("openai:mystery", "https://models.example.com/v1")]
)
def test_a_hosted_model_with_no_known_price_is_refused(use, url):
    assert "`price`" in agent(use, base_url=url, api_key="dummy").problem()
    assert agent(use, base_url=url, api_key="dummy", price=PriceSpec(input=1)).problem() is None


def test_another_vendors_model_is_priced_by_its_host():
    assert (
        agent("openai:deepseek-chat", base_url="https://api.deepseek.com/v1").quote(request()).token_usd > 0
    )


def test_only_nearby_hosts_are_private():
    nearby = ["localhost:1", "[::1]", "192.168.1.9", "gpu-box", "host.docker.internal"]
    assert all(is_private(f"http://{host}/v1") for host in nearby)
    assert not any(is_private(f"http://{host}/v1") for host in ["8.8.8.8", "localhost.example.com", ""])
