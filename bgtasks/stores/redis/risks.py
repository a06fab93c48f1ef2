"""Server settings that put jobs at risk."""

import time
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ResponseError

_ASK_AGAIN_AFTER = 60.0


class Risks:
    def __init__(self) -> None:
        self._refused_until: dict[str, float] = {}

    async def warnings(self, client: Redis) -> list[str]:
        info = await self._ask(client, "INFO", "memory", "persistence")
        warnings = []
        # The volatile policies evict only keys that expire, and none of the store's does.
        if (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
            warnings.append(
                f"Redis evicts keys when it is full (maxmemory-policy is {policy}), which would "
                "lose jobs. Set maxmemory-policy to noeviction."
            )
        if info.get("aof_enabled") == 0:
            snapshots = (await self._ask(client, "CONFIG GET", "save")).get("save")
            if snapshots == "" or (snapshots is None and not info.get("rdb_saves")):
                cause = "save is empty" if snapshots == "" else "it has saved no snapshot"
                warnings.append(
                    f"Redis keeps nothing on disk (appendonly is off and {cause}), so a restart "
                    "would lose every job. Set appendonly to yes."
                )
        return warnings

    async def _ask(self, client: Any, command: str, *arguments: str) -> dict[str, Any]:
        """Empty if the host forbids the command. It logs each refusal, so they are kept rare."""
        if time.monotonic() >= self._refused_until.get(command, 0):
            try:
                return dict(await client.execute_command(command, *arguments))
            except ResponseError:
                self._refused_until[command] = time.monotonic() + _ASK_AGAIN_AFTER
        return {}
