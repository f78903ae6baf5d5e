"""Asks the deleter what would go with a set: python preview_deletion.py ADDRESS NAMESPACE NAME"""

import asyncio
import sys
from collections import Counter
from contextlib import aclosing

from coppice_client import Deleter
from coppice_client.v1.deleter_pb2 import ObjectRef, RunCascadeRequest


async def main(address: str, namespace: str, name: str) -> None:
    target = ObjectRef(kind="PodCliqueSet", namespace=namespace, name=name)
    request = RunCascadeRequest(target=target, dry_run=True)
    kinds: Counter[str] = Counter()
    async with Deleter(address) as deleter, aclosing(deleter.run_cascade(request)) as parts:
        async for part in parts:
            kinds.update(each.kind for each in part.would_delete)
    for kind, count in sorted(kinds.items()):
        print(f"{kind}: {count}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
