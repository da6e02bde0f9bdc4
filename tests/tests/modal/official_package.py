"""Modal's own package, against the fake that MODAL_SERVER_URL names."""

import os

import modal

assert os.environ["MODAL_SERVER_URL"].startswith("http://127.0.0.1:")


def refused(kind, action):
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


errors = modal.exception
refused(errors.NotFoundError, lambda: modal.App.lookup("official"))
app = modal.App.lookup("official", create_if_missing=True)
image = modal.Image.from_registry("debian:12")


def create(name, image=image, **options):
    return modal.Sandbox.create("sleep", "infinity", app=app, name=name, image=image, **options)


first = create("first", tags={"kind": "a"}, env={"MADE": "early"}, cpu=(1, 2), memory=256, idle_timeout=60)
second = create("second", tags={"kind": "a"}, block_network=True)
create("third", tags={"kind": "b"}).terminate()
assert modal.Sandbox.from_name("official", "first").get_tags() == {"kind": "a"}
listed = modal.Sandbox.list(app_id=app.app_id, tags={"kind": "a"})
assert [one.object_id for one in listed] == [first.object_id, second.object_id]
refused(errors.AlreadyExistsError, lambda: create("first"))
refused(errors.NotFoundError, lambda: modal.Sandbox.from_name("official", "third"))
assert "definition.cloud_provider_str" in refused(errors.InvalidError, lambda: create("odd", cloud="aws"))
refused(errors.InvalidError, lambda: create("old", timeout=86401))
stranger = modal.Client.from_credentials("ak-fake", "as-wrong")
refused(errors.AuthError, lambda: modal.App.lookup("official", client=stranger))

data = bytes(range(256)) * 2000
script = 'tee kept; echo "$MADE $GIVEN" >&2; exit 3'
process = first.exec("sh", "-c", script, workdir="/root", env={"GIVEN": "late"}, text=False)
process.stdin.write(data)
process.stdin.write_eof()
process.stdin.drain()
assert (process.stdout.read() == data, process.stderr.read(), process.wait()) == (True, b"early late\n", 3)
assert first.exec("sh", "-c", "kill -9 $$").wait() == 137

snapshot = first.snapshot_filesystem()
first.terminate(wait=True)
assert first.poll() is not None and second.poll() is None
restored = create("first", modal.Image.from_id(snapshot.object_id))
assert restored.exec("cat", "/root/kept", text=False).stdout.read() == data
modal.Image.objects.delete(snapshot.object_id)
refused(errors.NotFoundError, lambda: create("late", modal.Image.from_id(snapshot.object_id)))
for sandbox in [second, restored]:
    sandbox.terminate()
print("passed")
