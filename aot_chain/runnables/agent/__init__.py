"""Checking the turns of a LangChain agent."""
