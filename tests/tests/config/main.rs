//! Settings reach a running container the same way from each source.

use sandbox_config::Loader;
use sandbox_core::Sandbox;
use sandbox_docker::{DockerBackend, HostEnv};
use sandbox_tests::{Home, Image, Must};
use serde_json::json;

#[derive(Debug, Clone, Copy)]
enum Source {
    Yaml,
    Variable,
    Dotenv,
}

/// Gives `settings` by way of `source`, with `dotenv` in the home's `.env` in any case.
fn loader(home: &Home, source: Source, settings: &[(&str, &str)], dotenv: &str) -> Loader {
    let variable = |key: &str| format!("TERMINAL_{}", key.to_uppercase());
    let mut variables: Vec<_> =
        home.variables().into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let (mut yaml, mut dotenv) = (vec!["terminal:".to_owned()], vec![dotenv.to_owned()]);
    for &(key, value) in settings {
        match source {
            Source::Yaml => yaml.push(format!("  {key}: {value}")),
            Source::Variable => variables.push((variable(key), value.to_owned())),
            Source::Dotenv => dotenv.push(format!("{}={value}", variable(key))),
        }
    }
    home.write("config.yaml", yaml.join("\n"));
    home.write(".env", dotenv.join("\n"));
    Loader::new(variables, home.work_dir()).profile(home.profile())
}

#[tokio::test]
#[ignore = "needs an engine"]
async fn settings_reach_the_container_from_yaml_a_variable_and_dotenv() {
    for source in [Source::Yaml, Source::Variable, Source::Dotenv] {
        let home = Home::with_engine();
        let image = home.image(Image::BusyBox);
        home.write("token.json", "credential\n");
        home.write("data/file", "volume\n");
        home.write("data/init.sh", "export INIT=sourced\n");
        std::fs::create_dir_all(home.work_dir().join("src")).must();
        std::fs::write(home.work_dir().join("src/file"), "workspace\n").must();
        let settings = [
            ("docker_image", image.as_str()),
            ("cwd", "/workspace/src"),
            ("timeout", "2s"),
            ("persistent_shell", "no"),
            ("shell_init_files", "/data/init.sh"),
            ("env_passthrough", r#"["PASSED", "OPENAI_API_KEY"]"#),
            ("credential_files", "token.json"),
            ("sandbox_dir", "${SANDBOX_HOME}/boxes"),
            ("container_cpu", "0.5"),
            ("container_memory", "0.25g"),
            ("docker_network", "off"),
            ("docker_volumes", "${SANDBOX_HOME}/data:/data:ro"),
            ("docker_mount_cwd_to_workspace", "True"),
            ("docker_env", r#"{"PORT": 8080, "GH_TOKEN": "literal"}"#),
            ("docker_forward_env", "GH_TOKEN"),
            ("docker_extra_args", "--hostname box"),
            ("docker_pids_limit", "99"),
            ("docker_shm_size", "8m"),
        ];
        let config =
            loader(&home, source, &settings, "PASSED=passed\nGH_TOKEN=forwarded\nOPENAI_API_KEY=leaked")
                .load()
                .must();
        let backend = DockerBackend::new(HostEnv::from_vars(home.variables()));
        let sandbox = Sandbox::open(&backend, config.spec("t")).await.must();

        sandbox.execute("export KEPT=kept").await.must();
        let script =
            "echo $PWD $INIT $PORT $PASSED $GH_TOKEN $OPENAI_API_KEY $KEPT $(hostname) $(ls /sys/class/net)
            cat file /data/file /root/.hermes/token.json; touch /data/new || echo read-only";
        let expected =
            "/workspace/src sourced 8080 passed forwarded box lo\nworkspace\nvolume\ncredential\nread-only\n";
        assert_eq!(sandbox.execute(script).await.must().stdout.text(), expected, "{source:?}");
        assert_eq!(sandbox.execute("sleep 100").await.must().exit_code(), 124);

        let host = &home.inspect(&home.container())["HostConfig"];
        let limits = ["NanoCpus", "Memory", "PidsLimit", "ShmSize"].map(|field| &host[field]);
        assert_eq!(json!(limits), json!([500_000_000, 256 << 20, 99, 8 << 20]), "{source:?}");
        assert!(home.path().join("boxes/docker").is_dir());
        sandbox.cleanup(true).await.must();
    }
}
