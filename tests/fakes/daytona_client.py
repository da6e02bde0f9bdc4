"""Takes Daytona's own client through the routes that the back end uses, against the fake.

The client parses each reply into the vendor's models, so the fake cannot drift from them unseen.
"""

import base64
import contextlib
import importlib
import os
import re

import httpx
from daytona import Daytona, DaytonaConfig, v2
from daytona_wire import FIELDS

URL = os.environ["DAYTONA_V2_API_URL"]
assert URL.startswith("http://127.0.0.1:"), "this is for the fake alone"


@contextlib.contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


def check_fields():
    for name, fields in FIELDS.items():
        package, model = name.split(".")
        module = re.sub(r"(?<=.)([A-Z])", r"_\1", model).lower()
        vendors = getattr(importlib.import_module(f"daytona.v2._gen.{package}.models.{module}"), model)
        known = {field.alias or name for name, field in vendors.model_fields.items()}
        assert fields.keys() <= known, (name, fields.keys() - known)
    headers = {"authorization": f"Bearer {os.environ['DAYTONA_API_KEY']}"}
    refused = httpx.post(f"{URL}/sandboxes", json={"auto_stop_interval": 0}, headers=headers)
    assert (refused.status_code, "auto_stop_interval" in refused.text) == (400, True)


def output(handle, cursor=None):
    events = list(handle.stream_logs(encoding="base64", cursor=cursor))
    assert [event.type for event in events[-2:]] == ["state", "eof"]
    frames = [event.frame for event in events[:-2]]
    streams = [
        b"".join(base64.b64decode(frame.data) for frame in frames if frame.channel == channel)
        for channel in ["stdout", "stderr"]
    ]
    return *streams, events[-2].result, events[0].cursor


def check_processes(sandbox):
    script = "cat; echo $A$B >&2; pwd >&2; exit 3"
    handle = sandbox.process.start(
        argv=["sh", "-c", script], stdin="open", cwd="/tmp", env={"B": "2"}, tag="t"
    )
    handle.write_stdin(b"\x00\xff")
    handle.close_stdin()
    stdout, stderr, result, first = output(handle)
    assert (stdout, stderr, result.exit_code) == (b"\x00\xff", b"12\n/tmp\n", 3)
    assert len(b"".join(output(handle, first)[:2])) < len(stdout + stderr)
    assert [one.id for one in sandbox.process.list(tag="t").items] == [handle.get().id]
    with raises(v2.ConflictError):
        handle.write_stdin("late")
    sleeper = sandbox.process.start(argv=["sh", "-c", "echo up; exec sleep 600"])
    next(iter(sleeper.stream_logs(encoding="base64")))
    sleeper.kill(signal="KILL")
    assert output(sleeper)[2].signal == "KILL"


def check_life(client):
    assert client.current_api_key().name == "tests"
    assert client.get_limits().sandbox_resources.max_cores == 4
    image = client.images.pull("debian:12")
    with raises(v2.ImageBuildFailedError):
        client.images.pull("missing:1")
    settings = {
        **{"name": "one", "labels": {"kind": "test"}, "persistent": True, "env": {"A": "1"}},
        "resources": v2.Resources(cpu=1, cpu_max=1, memory_max_mib=2048, disk_max_mib=4096),
        "lifecycle_policy": {"timeout_seconds": 360, "on_timeout": "stop"},
        "network_policy": {"block_all": True},
    }
    made = client.create(image.id, **settings)
    assert client.create(image.id, **settings).id == made.id
    with raises(v2.ConflictError):
        client.create(image.id, name="one")
    others = [client.create(image.id, labels={"kind": "test"}) for _ in range(2)]
    assert len(list(client.search_iter(labels={"kind": "test"}))) == 3

    [sandbox] = client.find_by_name("one")
    check_processes(sandbox)
    assert sandbox.create_access_token(operations=["toolbox"], ports=[]).operations == ("toolbox",)
    assert sandbox.get_network_policy().applied.block_all
    assert sandbox.metrics().memory_total_bytes == 2048 << 20
    assert sandbox.update_lifecycle_policy(timeout_seconds=99, on_timeout="stop").timeout_seconds == 99
    output(sandbox.process.start(argv=["sh", "-c", "echo kept >file"]))
    sandbox.pause()
    sandbox.resume()
    sandbox.stop()
    with raises(v2.SandboxNotRunningError):
        sandbox.process.start(argv=["true"])
    sandbox.start()
    assert output(sandbox.process.start(argv=["cat", "file"]))[0] == b"kept\n"
    for one in [sandbox, *others]:
        one.delete()
    assert client.find_by_name("one") == ()


check_fields()
# Without the event socket, the client waits through plain requests.
events = v2.SandboxEventsConfig(enabled=False)
with Daytona(DaytonaConfig(api_key="wrong", events=events)) as root, raises(v2.AuthenticationError):
    root.v2.list()
with Daytona(DaytonaConfig(events=events)) as root:
    check_life(root.v2)
print("passed")
