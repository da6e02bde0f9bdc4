"""Hermes Agent's own gateway client, against the fake that MODAL_GATEWAY_URL names."""

import os

from tools import managed_tool_gateway
from tools.environments.managed_modal import ManagedModalEnvironment
from tools.interrupt import set_interrupt

assert os.environ["MODAL_GATEWAY_URL"].startswith("http://127.0.0.1:")
# It would ask Nous Portal about a subscription, which is no part of the gateway.
managed_tool_gateway.managed_nous_tools_enabled = lambda: True


def create():
    return ManagedModalEnvironment("debian:12", task_id="official", modal_sandbox_kwargs={"diskMiB": 1024})


first = create()
ran = first.execute("tee kept; echo oops >&2; exit 3", stdin_data="text\n")
assert ran == {"output": "text\noops\n", "returncode": 3}, ran
assert first.execute("sleep 0.8; pwd", cwd="/tmp") == {"output": "/tmp\n", "returncode": 0}
assert first.execute("sleep 600", timeout=1)["returncode"] != 0
set_interrupt(True)
assert first.execute("sleep 600")["returncode"] == 130
set_interrupt(False)
unknown = first._request("POST", f"/v1/sandboxes/{first._sandbox_id}/terminate", json={"force": True})
assert unknown.status_code == 400
first.cleanup()

second = create()
assert second.execute("cat kept")["output"] == "text\n"
second.cleanup()

os.environ["TOOL_GATEWAY_USER_TOKEN"] = "wrong"
try:
    create()
except RuntimeError as error:
    assert "bad token" in str(error)
    print("passed")
