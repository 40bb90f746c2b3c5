"""Models: the protocol, and the adapter for OpenAI-compatible servers."""
