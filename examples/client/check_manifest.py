"""Has the planner lay out the sets in a file: python check_manifest.py ADDRESS FILE"""

import asyncio
import json
import sys
from pathlib import Path

import yaml

from coppice_client import Planner
from coppice_client.v1.planner_pb2 import LayoutRequest


async def main(address: str, file: str) -> int:
    documents = yaml.safe_load_all(Path(file).read_bytes())
    sets = [each for each in documents if each and each["kind"] in ("PodCliqueSet", "PodGangSet")]
    violations = 0
    async with Planner(address) as planner:
        for manifest in sets:
            answer = await planner.layout(LayoutRequest(manifest=json.dumps(manifest)))
            for violation in answer.violations:
                print(f"{violation.field}: {violation.message}", file=sys.stderr)
            violations += len(answer.violations)
            for gang in answer.layout.gangs:
                print(f"{gang.name}: {sum(clique.replicas for clique in gang.cliques)} pods")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
