//! `config.yaml`, read and then edited.

#![no_main]

use sandbox_config::key_names;
use sandbox_fuzz::{home_with, load, loader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Most of what is worth finding is under this key.
    let content =
        if bytes.len().is_multiple_of(4) { bytes.to_vec() } else { [b"terminal:\n  ", bytes].concat() };
    let home = home_with("config.yaml", &content);
    let loader = loader(home.path(), []);
    let before = load(&loader);
    if loader.set("timeout", "77").is_err() {
        assert_eq!(std::fs::read(home.path().join("config.yaml")).unwrap(), content);
    } else if let Some(before) = before {
        let after = loader.load().unwrap();
        assert_eq!(after.get("timeout").unwrap().to_string(), "77");
        for key in key_names().filter(|key| *key != "timeout") {
            assert_eq!(after.get(key).unwrap(), before.get(key).unwrap(), "{key}");
        }
    }
});
