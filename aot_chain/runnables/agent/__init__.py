"""Checking a LangChain agent's tool calls and structured answers, before any of them is used."""
