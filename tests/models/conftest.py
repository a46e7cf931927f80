import pytest


@pytest.fixture
def clients(server, monkeypatch):
    """Point every provider's client at the scripted server, and return that server."""
    environment = {
        "OPENAI_API_KEY": "x",
        "ANTHROPIC_API_KEY": "x",
        "ANTHROPIC_BASE_URL": server.url,
        "AWS_ACCESS_KEY_ID": "x",
        "AWS_SECRET_ACCESS_KEY": "x",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": server.url,
        "AZURE_OPENAI_API_KEY": "x",
        "AZURE_OPENAI_ENDPOINT": server.url,
        "OPENAI_API_VERSION": "2025-04-01-preview",
        "DEEPSEEK_API_KEY": "x",
        "DEEPSEEK_API_BASE": server.url,
        "GOOGLE_API_KEY": "x",
        "GOOGLE_GEMINI_BASE_URL": server.url,
        "GROQ_API_KEY": "x",
        "GROQ_API_BASE": f"{server.url}/groq",
        "OLLAMA_HOST": server.url,
        "OPENROUTER_API_KEY": "x",
        "OPENROUTER_API_BASE": f"{server.url}/openrouter",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return server
