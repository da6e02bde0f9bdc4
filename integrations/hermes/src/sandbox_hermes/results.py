"""Turns the program's JSON into what Hermes expects of a command."""

import base64
from collections.abc import Mapping
from typing import Any, TypedDict


class Result(TypedDict):
    output: str
    returncode: int


def result_of(reply: Mapping[str, Any], timeout: float) -> Result:
    output = _output(reply)
    if reply.get("stopped") and reply.get("exit_code") != 0:
        return {"output": with_line(output, "[Command interrupted]"), "returncode": 130}
    if error := reply.get("error"):
        status = 126 if error["kind"] == "bad_cwd" else 125
        return {"output": with_line(output, f"[sandbox: {error['message']}]"), "returncode": status}
    if reply["timed_out"]:
        return {"output": with_line(output, f"[Command timed out after {timeout}s]"), "returncode": 124}
    return {"output": output, "returncode": reply["exit_code"]}


def with_line(output: str, line: str) -> str:
    return output + ("\n" if output and not output.endswith("\n") else "") + line


def _output(reply: Mapping[str, Any]) -> str:
    text: str = reply.get("stdout", "")
    if (cut := reply.get("stdout_cut_at")) is not None:
        kept = base64.b64decode(reply["stdout_base64"]) if "stdout_base64" in reply else text.encode()
        gap = f"\n[sandbox: {reply['stdout_bytes'] - len(kept)} bytes of output are left out here]\n"
        text = kept[:cut].decode(errors="replace") + gap + kept[cut:].decode(errors="replace")
    # Only what the shell said before it joined the two streams.
    early: str = reply.get("stderr", "")
    return early + text
