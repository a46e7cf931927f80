"""Trees, tracers and the checking of lines: plain Python, no LangChain, no I/O."""
