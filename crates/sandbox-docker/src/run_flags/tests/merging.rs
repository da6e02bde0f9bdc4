use bollard::models::ContainerCreateBody;
use serde_json::{Value, json};

use super::{Product, engine, parse};
use crate::run_flags::Pull;

fn ours() -> Value {
    json!({
        "Image": "image", "Entrypoint": ["/guest"], "User": "1:1", "Env": ["A=1", "B=2"], "Labels": {"own": "1"},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Binds": ["/h/home:/root", "C:/work:/workspace:ro"],
            "Mounts": [{"Type": "volume", "Source": "v", "Target": "/data"}],
            "Tmpfs": {"/run": "noexec", "/tmp": "exec"},
            "CapAdd": ["CHOWN", "CAP_FOWNER"], "CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"],
            "Memory": 4096, "MemorySwap": 4096, "NanoCpus": 2_000_000_000, "PidsLimit": 256,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
        },
    })
}

/// Ours after `line`, less every field that stayed as it was. Those of `HostConfig` are lifted up.
fn changes(line: &str) -> Value {
    let mut body: ContainerCreateBody = serde_json::from_value(ours()).unwrap();
    parse(line).unwrap().apply(&mut body, &engine(Product::Docker, 53)).unwrap();
    let [before, after] = [ours(), json!(body)].map(|mut body| {
        let host = body.as_object_mut().unwrap().remove("HostConfig").unwrap();
        body.as_object_mut().unwrap().extend(host.as_object().unwrap().clone());
        body
    });
    let keys = before.as_object().unwrap().keys().chain(after.as_object().unwrap().keys());
    keys.filter(|key| before[key] != after[key]).map(|key| (key.clone(), after[key].clone())).collect()
}

#[test]
fn flags_win_over_ours_and_change_nothing_else() {
    for (line, expected) in [
        ("", json!({})),
        ("-u 5 --pids-limit 1 --pids-limit=2", json!({"User": "5", "PidsLimit": 2})),
        ("-e A=x -e C=1 -eC=2 -e FROM_HOST", json!({"Env": ["B=2", "A=x", "C=2", "FROM_HOST=hunter2"]})),
        ("-l mine", json!({"Labels": {"own": "1", "mine": ""}})),
        ("-v ~/w:/workspace/", json!({"Binds": ["/h/home:/root", "/home/me/w:/workspace"]})),
        ("-v w:/workspace/x", json!({"Binds": ["/h/home:/root", "C:/work:/workspace:ro", "w:/workspace/x"]})),
        ("-v /tmp", json!({"Volumes": {"/tmp": {}}, "Tmpfs": {"/run": "noexec"}})),
        ("--tmpfs /tmp:size=1g", json!({"Tmpfs": {"/run": "noexec", "/tmp": "size=1g"}})),
        (
            "--tmpfs /x/../data",
            json!({"Mounts": [], "Tmpfs": {"/run": "noexec", "/tmp": "exec", "/data": ""}}),
        ),
        ("--mount type=tmpfs,dst=/data", json!({"Mounts": [{"Type": "tmpfs", "Target": "/data"}]})),
        ("--cap-add cap_kill", json!({"CapAdd": ["CHOWN", "CAP_FOWNER", "KILL"]})),
        ("--cap-drop fowner", json!({"CapAdd": ["CHOWN"], "CapDrop": ["ALL", "FOWNER"]})),
        ("--cap-drop all", json!({"CapAdd": []})),
        ("--cap-add ALL", json!({"CapAdd": ["ALL"], "CapDrop": []})),
        ("--security-opt no-new-privileges:false", json!({"SecurityOpt": ["no-new-privileges:false"]})),
        ("--security-opt label=disable", json!({"SecurityOpt": ["no-new-privileges", "label=disable"]})),
        ("-m 8k", json!({"Memory": 8192, "MemorySwap": 8192})),
        ("-m 8k --memory-swap -1", json!({"Memory": 8192, "MemorySwap": -1})),
        ("-m 0", json!({"Memory": 0, "MemorySwap": null})),
        ("--cpu-quota 5000", json!({"NanoCpus": null, "CpuQuota": 5000})),
        ("--cpu-period 5000", json!({"NanoCpus": null, "CpuPeriod": 5000, "CpuQuota": 10000})),
        ("--ulimit core=1:2", json!({"Ulimits": [{"Name": "core", "Soft": 1, "Hard": 2}]})),
        // An engine discards or refuses these on many kernels, so comparing containers misses them.
        (
            "--blkio-weight 300 --storage-opt size=1g",
            json!({"BlkioWeight": 300, "StorageOpt": {"size": "1g"}}),
        ),
        ("--cpu-rt-period 2 --cpu-rt-runtime 1", json!({"CpuRealtimePeriod": 2, "CpuRealtimeRuntime": 1})),
        ("--health-cmd true", json!({"Healthcheck": {"Test": ["CMD-SHELL", "true"]}})),
    ] {
        assert_eq!(changes(line), expected, "{line}");
    }
}

/// Older clients lack these flags, and older engines these fields, so the API's reference is the judge.
#[test]
fn newer_flags_are_applied_or_refused_by_the_engines_version() {
    let mount = |added| json!({"Mounts": [ours()["HostConfig"]["Mounts"][0], added]});
    let networks = |mode, all| json!({"NetworkMode": mode, "NetworkingConfig": {"EndpointsConfig": all}});
    let mac = "02:42:ac:11:00:02";
    for (line, since, expected) in [
        ("--annotation a=b", 43, json!({"Annotations": {"a": "b"}})),
        ("--health-start-interval 2s", 44, json!({"Healthcheck": {"StartInterval": 2_000_000_000}})),
        (
            "--device a.test/b=c",
            44,
            json!({"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ["a.test/b=c"]}]}),
        ),
        (&format!("--mac-address {mac} --net n"), 44, networks("n", json!({"n": {"MacAddress": mac}}))),
        ("--network a --network b", 44, networks("a", json!({"a": {}, "b": {}}))),
        ("--network name=a,gw-priority=2", 48, networks("a", json!({"a": {"GwPriority": 2}}))),
        (
            "--mount src=v,dst=/a,volume-subpath=s",
            45,
            mount(
                json!({"Type": "volume", "Source": "v", "Target": "/a", "VolumeOptions": {"Subpath": "s"}}),
            ),
        ),
        (
            "--mount type=image,src=i,dst=/a",
            48,
            mount(json!({"Type": "image", "Source": "i", "Target": "/a"})),
        ),
    ] {
        assert_eq!(changes(line), expected, "{line}");
        let apply = |api| {
            parse(line).unwrap().apply(&mut ContainerCreateBody::default(), &engine(Product::Docker, api))
        };
        apply(since).unwrap();
        let error = apply(since - 1).unwrap_err().to_string();
        let flag = line.split(' ').next().unwrap();
        assert!(error.contains(flag) && error.contains(&format!("needs API 1.{since}")), "{error}");
    }
}

#[test]
fn a_flag_that_contradicts_our_request_is_refused() {
    let mut private = ours();
    private["HostConfig"]["AutoRemove"] = json!(true);
    for (line, cause) in
        [("-l own=2", "--label own is refused"), ("--restart always", "--restart is refused")]
    {
        let mut body = serde_json::from_value(private.clone()).unwrap();
        let error = parse(line).unwrap().apply(&mut body, &engine(Product::Docker, 53)).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn what_is_not_in_the_body_is_there_to_ask_for() {
    let flags = parse("--platform linux/arm64 --pull=never -v w:/workspace/x --tmpfs /root/").unwrap();
    assert_eq!((flags.platform(), flags.pull()), (Some("linux/arm64"), Pull::Never));
    assert!(flags.mounts_on("/root") && !flags.mounts_on("/workspace"));
    assert_eq!(parse("").unwrap().pull(), Pull::Missing);
}

#[test]
fn what_podman_would_ignore_is_refused_there() {
    for line in [
        "--runtime runsc",
        "--gpus all",
        "--cgroupns private",
        "--domainname a.test",
        "--memory-swap -1",
        "--security-opt systempaths=unconfined",
        "--volume-driver nfs",
        "--mount dst=/a,volume-nocopy",
        "--link-local-ip 169.254.9.9",
        "--network name=n,driver-opt=k=v",
    ] {
        let apply =
            |product| parse(line).unwrap().apply(&mut ContainerCreateBody::default(), &engine(product, 41));
        apply(Product::Docker).unwrap();
        let error = apply(Product::Podman).unwrap_err().to_string();
        assert!(error.contains(line.split(' ').next().unwrap()) && error.contains("would ignore"), "{error}");
    }
}

#[test]
fn podman_is_given_the_path_of_a_seccomp_profile() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    let option = format!("seccomp={}", file.path().display());
    let mut body = ContainerCreateBody::default();
    parse(&format!("--security-opt {option}"))
        .unwrap()
        .apply(&mut body, &engine(Product::Podman, 41))
        .unwrap();
    assert_eq!(body.host_config.unwrap().security_opt.unwrap(), [option]);
}
