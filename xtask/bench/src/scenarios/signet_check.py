"""Has signet-auth check signed 1 KB requests: signet_check.py FOLDER default|nonces COUNT.

It prints the requests a second.
"""

import json
import sys
import time
from pathlib import Path

from signet_auth import SigningAgent
from signet_auth.server import FileNonceChecker, VerifyOptions, verify_request


def main(folder: str, kind: str, count: str) -> None:
    agent, arguments = SigningAgent.create("researcher", signet_dir=folder), {"text": "x" * 1024}

    def request() -> str:
        receipt = json.loads(agent.sign("send", arguments, "writer", audit=False).to_json())
        return json.dumps({"name": "send", "arguments": arguments, "_meta": {"_signet": receipt}})

    nonces = FileNonceChecker(Path(folder, "nonces.json")) if kind == "nonces" else None
    options = VerifyOptions(trusted_keys=[f"ed25519:{agent.public_key}"], nonce_checker=nonces)
    requests, start = [request() for _ in range(int(count))], time.perf_counter()
    for text in requests:
        if not verify_request(json.loads(text), options).trusted:
            sys.exit("signet-auth refused its own request")
    print(len(requests) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
