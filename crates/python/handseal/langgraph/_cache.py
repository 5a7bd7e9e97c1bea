"""A node's cache, read inside the guard.

LangGraph would skip the whole of a cached node: its check too, and it would replay old transfers.
The entries are LangGraph's own, so `clear_cache` works and a filled cache stays valid.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import CACHE_NS_WRITES, CONF, CONFIG_KEY_CACHE, CONFIG_KEY_SEND
from langgraph.cache.base import BaseCache, FullKey
from langgraph.pregel._call import identifier
from langgraph.pregel._read import PregelNode
from langgraph.types import CachePolicy
from xxhash import xxh3_128_hexdigest

from ._plan import Graph
from ._transfers import Writes, recording


def cached(graph: Graph, name: str, node: PregelNode) -> Runnable[Any, Any]:
    """The node with its edges and, if it has one, the cache policy that is taken from it."""
    assert node.node is not None, "every node of a StateGraph has writers"
    policy, node.cache_policy = node.cache_policy, None
    if policy is None:
        return node.node
    namespace = CACHE_NS_WRITES, identifier(node) or "__dynamic__", name
    return _Cached(node.node, graph, policy, namespace)


class _Cached(Runnable[Any, Any]):
    def __init__(
        self,
        inner: Runnable[Any, Any],
        graph: Graph,
        policy: CachePolicy[Any],
        namespace: tuple[str, ...],
    ) -> None:
        self._inner, self._graph, self._policy, self._namespace = inner, graph, policy, namespace

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> None:
        cache, key, writes = self._cache(config), self._key(input), list[tuple[str, Any]]()
        if not (cache and _replay(cache.get([key]).get(key), config or {})):
            self._inner.invoke(input, recording(config or {}, writes), **kwargs)
            if cache:
                cache.set({key: (writes, self._policy.ttl)})

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> None:
        async with self._unless_cached(input, config or {}) as recorded:
            if recorded:
                await self._inner.ainvoke(input, recorded, **kwargs)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async with self._unless_cached(input, config or {}) as recorded:
            if recorded:
                async for chunk in self._inner.astream(input, recorded, **kwargs):
                    yield chunk

    @asynccontextmanager
    async def _unless_cached(
        self, input: Any, config: RunnableConfig
    ) -> AsyncIterator[RunnableConfig | None]:
        """The config to run the node with, or None if its writes came from the cache."""
        cache, key, writes = self._cache(config), self._key(input), list[tuple[str, Any]]()
        if cache and _replay((await cache.aget([key])).get(key), config):
            yield None
            return
        yield recording(config, writes)
        if cache:
            await cache.aset({key: (writes, self._policy.ttl)})

    def _cache(self, config: RunnableConfig | None) -> BaseCache[Writes] | None:
        cache: BaseCache[Writes] | None = (config or {})[CONF].get(
            CONFIG_KEY_CACHE, self._graph.cache
        )
        return cache

    def _key(self, input: Any) -> FullKey:
        key = self._policy.key_func(input)
        return self._namespace, xxh3_128_hexdigest(key.encode() if isinstance(key, str) else key)


def _replay(writes: Writes | None, config: RunnableConfig) -> bool:
    if writes is not None:
        config[CONF][CONFIG_KEY_SEND]([(channel, value) for channel, value in writes])
    return writes is not None
