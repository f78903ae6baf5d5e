"""Running real command-line programs."""

import asyncio
import json
import os
from subprocess import PIPE, CompletedProcess


class Command:
    """`await command(*args, stdin=dict_or_text, check=True)` gives .stdout, .stderr and .returncode."""

    def __init__(self, *prefix, env=None):
        self.prefix = [str(word) for word in prefix]
        self.env = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}

    async def __call__(self, *args, stdin=None, check=True, timeout=120, env=None):
        command = [*self.prefix, *map(str, args)]
        text = stdin if isinstance(stdin, str | None) else json.dumps(stdin)
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env={**self.env, **(env or {})}
        )
        try:
            async with asyncio.timeout(timeout):
                stdout, stderr = await process.communicate((text or "").encode() or b"\n")
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        result = CompletedProcess(command, process.returncode, stdout.decode(), stderr.decode())
        assert not check or result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
        return result
