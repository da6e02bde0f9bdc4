use bollard::models::ContainerCreateBody;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::{FLAGS, HostEnv, Product, RunFlags, engine};

const PIECES: &str = r#"= : , " / - . .. ~ [ ] ::1 0 1 -1 1.5 80 65535 99999999999999999999 9223372036854775807 g ms
    µs é 日 all host /dev/x type=bind target=/a name=n ip= nofile= seccomp= published= device= tcp rwm"#;

fn value() -> impl Strategy<Value = String> {
    let piece = select(PIECES.split_whitespace().map(str::to_owned).collect::<Vec<_>>());
    let character = any::<char>().prop_map(String::from);
    prop::collection::vec(prop_oneof![9 => piece, 1 => character], 0..6).prop_map(|pieces| pieces.concat())
}

fn flag_with_value() -> impl Strategy<Value = Vec<String>> {
    (0..FLAGS.len(), value(), 0..5).prop_map(|(index, value, form)| {
        let flag = &FLAGS[index];
        match (form, flag.short) {
            (0, Some(letter)) => vec![format!("-{letter}{value}")],
            (1, _) => vec![format!("--{}", flag.name), value],
            (2, _) => vec![format!("-{value}")],
            _ => vec![format!("--{}={value}", flag.name)],
        }
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_flags_are_applied_or_refused_in_printable_words(
        flags in prop::collection::vec(flag_with_value(), 1..3),
        network: bool,
    ) {
        let mut body = ContainerCreateBody::default();
        let applied = RunFlags::parse(&flags.concat(), network, &HostEnv::from_vars([("HOME", "/nonexistent")]))
            .and_then(|flags| flags.apply(&mut body, &engine(Product::Docker, 53)));
        match applied {
            Ok(()) => {
                let mode = body.host_config.and_then(|host| host.network_mode);
                prop_assert!(network || mode.is_none_or(|mode| mode == "none"));
            }
            Err(error) => {
                prop_assert!(error.message().starts_with("docker_extra_args: "), "{}", error);
                prop_assert!(error.hint().is_some() && !error.to_string().contains(char::is_control));
            }
        }
    }
}
