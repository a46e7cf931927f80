"""LangChain Runnables for the methods and checked outputs. None branches on a task's name."""
