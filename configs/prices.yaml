# US dollars for a million tokens, for models that genai-prices does not list. The first pattern that matches wins.
# An agent's own `price` outranks this file.

# Sonnet 5.6's cache rates are taken to be those of Sonnet 5.5.
"claude-sonnet-5-6*": &sonnet {input: 2, output: 10, cache_read: 0.10, cache_write: 2.5}
"claude-opus-5-6*": &opus {input: 4, output: 20, cache_read: 0.20, cache_write: 5}

# Bedrock. Regional ids are taken to cost a tenth more than global ones, as they do for the 5.5 models.
"global.anthropic.claude-sonnet-5-6*": *sonnet
"global.anthropic.claude-opus-5-6*": *opus
"*anthropic.claude-sonnet-5-6*": {input: 2.2, output: 11, cache_read: 0.11, cache_write: 2.75}
"*anthropic.claude-opus-5-6*": {input: 4.4, output: 22, cache_read: 0.22, cache_write: 5.5}
