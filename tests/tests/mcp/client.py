"""Runs one scenario against the server: client.py PROGRAM SCENARIO."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


def connect(mode="auto"):
    return Client(StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ)), mode=mode)


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    assert json.loads(result.content[0].text) == result.structured_content
    assert len(result.content[0].text.encode()) < 34_000
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result
    return result.content[0].text


async def shell(client, command, **arguments):
    ran = await call(client, "exec", command=command, **arguments)
    assert (ran["exit_code"], ran["stderr"]) == (0, ""), ran
    return ran["stdout"]


async def until(client, command):
    for _ in range(300):
        if (await call(client, "exec", command=command))["exit_code"] == 0:
            return
        await asyncio.sleep(0.1)
    raise AssertionError(f"never true: {command}")


async def whole_file(client, path, cursor):
    text, position = "", {}
    while True:
        page = await call(client, "read_file", path=path, **position)
        text += page["content"]
        if not page["truncated"]:
            return text
        position = {cursor: page[f"next_{cursor}"]}


async def commands_keep_their_state_in_both_protocol_eras():
    async with connect("legacy") as client:
        assert "created" in [notice["kind"] for notice in (await call(client, "list_dir"))["notices"]]
        ran = await call(client, "exec", command="cd /tmp; export A=1; cat; echo no >&2; exit 3", stdin="日")
        assert (ran["exit_code"], ran["stdout"], ran["stderr"], ran["cwd"]) == (3, "日", "no\n", "/tmp")
    async with connect() as client:
        assert await shell(client, "echo $A $PWD") == "1 /tmp\n"
        assert await shell(client, "echo $A $PWD", session="other", cwd="/etc") == "/etc\n"
        ran = await call(client, "exec", command="echo begun; sleep 99", timeout=3.5)
        assert (ran["exit_code"], ran["timed_out"], ran["stdout"]) == (124, True, "begun\n")
        assert "/absent" in await refusal(client, "exec", command="true", cwd="/absent")
        assert "above zero" in await refusal(client, "exec", command="true", timeout=-1)
        assert "`command`" in await refusal(client, "exec")
    own = StdioServerParameters(command=sys.argv[1], args=["mcp", "--session", "own"], env=dict(os.environ))
    async with Client(own) as client:
        assert await shell(client, "echo [$A]; cd /etc") == "[]\n"
        assert "root" in (await call(client, "read_file", path="passwd"))["content"]
        assert await shell(client, "echo $A", session="default") == "1\n"


async def in_a_project():
    async with connect() as client:
        plain = {tool.name for tool in (await client.list_tools()).tools}
    server = StdioServerParameters(command=sys.argv[1], args=["mcp", "--project", "."], env=dict(os.environ))
    async with Client(server) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} - plain == {"diff", "undo"}
        await call(client, "write_file", path="src/a.py", content="new\n")
        await shell(client, "rm -rf docs .git; seq 50000 >long")
        whole = await call(client, "diff")
        assert (whole["total"], whole["truncated"]) == (3, True)
        part = await call(client, "diff", path="/workspace/src")
        assert part["files"] == [{"path": "src/a.py", "change": "modified"}]
        assert part["patch"].endswith("-old\n+new\n")
        assert str(Path.cwd()) not in await refusal(client, "diff", path="../x")
        assert (await call(client, "undo"))["step"] == 2
        assert await shell(client, "git status --porcelain") == " M src/a.py\n"


async def cancelling_a_call_kills_its_command():
    async with connect() as client:
        running = asyncio.create_task(client.call_tool("exec", {"command": "setsid sleep 731 & sleep 732"}))
        await until(client, "[ $(ps | grep -c 'sleep 73[12]') = 2 ]")
        running.cancel()
        await until(client, "! ps | grep 'sleep 73[12]'")


async def a_long_command_reports_progress_and_goes_on_as_a_job():
    async with connect() as client:
        heard = asyncio.Event()

        async def on_progress(*_):
            heard.set()

        script = "echo early; until [ -e /tmp/go ]; do sleep 0.1; done; echo late; cd /tmp; exit 3"
        result = await client.call_tool("exec", {"command": script, "wait": 7}, progress_callback=on_progress)
        ran = result.structured_content
        assert heard.is_set() and (ran["exit_code"], ran["stdout"]) == (None, "early\n"), ran
        await shell(client, "touch /tmp/go", wait_for_previous=True)
        assert (await call(client, "job_wait", id=ran["job"]))["exit_code"] == 3
        assert (await call(client, "job_logs", id=ran["job"], offset=ran["next_offset"]))[
            "output"
        ] == "late\n"
        assert await shell(client, "pwd") == "/tmp\n"


async def edits_through_two_servers_all_count():
    async with connect() as one, connect() as other:
        await call(one, "write_file", path="/tmp/f", content="".join(f"<{n}>" for n in range(50)))
        edits = [{"path": "/tmp/f", "old_string": f"<{n}>", "new_string": "x"} for n in range(50)]
        await asyncio.gather(*(call([one, other][n % 2], "edit_file", **edits[n]) for n in range(50)))
        assert await shell(one, "cat /tmp/f") == "x" * 50


async def an_unreadable_request_is_answered_and_a_closed_connection_ends_commands():
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(sys.argv[1], "mcp", stdin=pipe, stdout=pipe)

    def send(number, method, params):
        server.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"
        )

    me = {"name": "test", "version": "1"}
    send(1, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": me})
    await server.stdout.readline()
    server.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
    send(2, "tools/call", {"name": "exec", "arguments": {"command": "echo \ud83d"}})
    answer = json.loads(await server.stdout.readline())
    assert answer["id"] == 2 and "Unicode" in answer["error"]["message"], answer
    send(3, "tools/call", {"name": "exec", "arguments": {"command": "sleep 733"}})
    async with connect() as client:
        await until(client, "ps | grep 'sleep 73[3]'")
        server.stdin.close()
        # A server that only gave up waiting for the call would not answer it.
        assert "cancelled" in (await server.stdout.read()).decode()
        await until(client, "! ps | grep 'sleep 73[3]'")
    await server.wait()


async def output_that_is_cut_stays_readable_within_bounds():
    async with connect() as client:
        whole = "".join(f"{number}\n" for number in range(1, 30_001))
        ran = await call(client, "exec", command="seq 30000; echo short >&2")
        assert (ran["truncated"], ran["stdout_bytes"], ran["stderr"]) == (True, len(whole), "short\n")
        start, note, end = ran["stdout"].replace("[", "]").split("]")
        assert whole.startswith(start) and whole.endswith(end) and ran["stdout_file"] in note
        assert await whole_file(client, ran["stdout_file"], "offset") == whole
        flood = await call(client, "exec", command="head -c 9000000 /dev/zero >&2")
        assert int(await shell(client, f"wc -c <{flood['stderr_file']}")) in range(4 << 20, (4 << 20) + 99)
        for _ in range(9):
            await call(client, "exec", command="seq 30000")
        assert (await call(client, "list_dir", path=str(Path(ran["stdout_file"]).parent)))["total"] == 8
        await call(client, "exec", command="cat /dev/zero >/tmp/fill")
        assert "could not be saved" in (await call(client, "exec", command="seq 300000"))["stdout"]


async def files_are_written_edited_listed_and_paged():
    async with connect() as client:
        await shell(client, r"cd /tmp; printf 'a\r\n\377 one two three' >raw; chmod 751 raw")
        edits = [{"old_string": word, "new_string": word.upper()} for word in ("one", "two", "three")]
        await asyncio.gather(*(call(client, "edit_file", path="raw", **edit) for edit in edits))
        check = r"printf 'a\r\n\377 ONE TWO THREE' | cmp - raw && stat -c %a raw"
        assert await shell(client, check) == "751\n"
        assert "more than once" in await refusal(
            client, "edit_file", path="raw", old_string="T", new_string=""
        )
        assert (await call(client, "read_file", path="raw"))["lossy"]

        line = "日本語😀" * 9000
        assert (await call(client, "write_file", path="new/line", content=line))["path"] == "/tmp/new/line"
        assert await whole_file(client, "new/line", "byte_offset") == line
        await call(client, "write_file", path="~/lines", content="1\n2\n3\n4\n")
        page = await call(client, "read_file", path="/root/lines", offset=2, limit=2)
        assert (page["content"], page["next_offset"], page["next_byte_offset"]) == ("2\n3\n", 4, 6)
        assert "before line 9" in await refusal(client, "read_file", path="~/lines", offset=9)
        assert "directory" in await refusal(client, "read_file", path="new")

        await shell(client, "cd new; seq 1500 | xargs touch")
        first = await call(client, "list_dir")
        rest = await call(client, "list_dir", offset=first["next_offset"])
        assert len({entry["name"] for entry in first["entries"] + rest["entries"]}) == first["total"] == 1501
        assert rest["entries"][-1] == {"name": "line", "kind": "file", "size": len(line.encode())}


async def jobs_outlive_the_server():
    async with connect() as client:
        asker = (await call(client, "job_start", command='read -r it; seq 20000; echo "$it"; exit 7'))["id"]
        sleeper = (await call(client, "job_start", command="sleep 733"))["id"]
    async with connect() as client:
        assert {job["id"] for job in (await call(client, "job_list"))["jobs"]} == {asker, sleeper}
        assert (await call(client, "job_wait", id=asker, timeout=0.1))["running"]
        await call(client, "job_send", id=asker, text="last\n")
        assert (await call(client, "job_wait", id=asker))["exit_code"] == 7
        latest = await call(client, "job_logs", id=asker)
        assert latest["output"].endswith("20000\nlast\n") and latest["next_offset"] == latest["log_bytes"]
        text = ""
        while len(text) < latest["log_bytes"]:
            text += (await call(client, "job_logs", id=asker, offset=len(text)))["output"]
        assert text.split() == [*map(str, range(1, 20_001)), "last"]
        assert not (await call(client, "job_kill", id=sleeper))["running"]
        assert "job_list" in await refusal(client, "job_logs", id="absent")


async def no_tool_reaches_the_host():
    mine = Path("mine").absolute()
    mine.write_text("host")
    async with connect() as client:
        assert "No such file" in await refusal(client, "read_file", path=str(mine))
        await call(client, "write_file", path=str(mine), content="sandbox")
        assert "`image`" in await refusal(client, "exec", command="true", image="another")
    assert mine.read_text() == "host"


async def fixed_settings_work_without_a_restart():
    config = Path(os.environ["SANDBOX_HOME"], "config.yaml")
    good = config.read_text()
    config.write_text(good + "  timeout: soon\n")
    async with connect() as client:
        assert "config.yaml" in await refusal(client, "exec", command="true")
        config.write_text(good)
        assert await shell(client, "echo hi") == "hi\n"


async def every_result_tells_of_weak_isolation():
    async with connect() as client:
        listed = await call(client, "list_dir")
        assert {"weak_isolation", "config"} <= {notice["kind"] for notice in listed["notices"]}, listed
        for tool, arguments in [("job_list", {}), ("exec", {"command": "true"})]:
            notices = (await call(client, tool, **arguments))["notices"]
            assert [notice["kind"] for notice in notices] == ["weak_isolation"], notices
        assert "\nnotice: the local back end is not" in await refusal(client, "read_file", path="absent")


async def without_an_engine():
    async with connect() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        jobs = {f"job_{verb}" for verb in ("start", "list", "logs", "wait", "send", "kill")}
        assert set(tools) == {"exec", "read_file", "write_file", "edit_file", "list_dir", *jobs}
        assert all(tool.description and tool.output_schema for tool in tools.values())
        schema = tools["exec"].input_schema
        types = {name: argument["type"] for name, argument in schema["properties"].items()}
        assert types == dict.fromkeys(["command", "cwd", "session", "stdin"], "string") | {
            "timeout": "number",
            "wait": "number",
        }
        assert schema["required"] == ["command"]
        assert "timeout: invalid type" in await refusal(client, "exec", command="true", timeout="soon")
        said = await refusal(client, "exec", command="true")
        assert "could not be opened" in said and "no-engine.sock" in said, said


asyncio.run(globals()[sys.argv[2]]())
