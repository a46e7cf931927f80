import asyncio

import pytest


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream"])
def call(request):
    """Gives a Runnable's output in one of its four ways."""

    async def last(pieces):
        return [piece async for piece in pieces][-1]

    def output(chain, given="go"):
        result = getattr(chain, request.param)(given)
        if request.param == "stream":
            return list(result)[-1]
        if request.param == "invoke":
            return result
        return asyncio.run(result if request.param == "ainvoke" else last(result))

    return output
