//! `docker_volumes`.

#![no_main]

use sandbox_fuzz::{load, loader};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let variables = [("TERMINAL_DOCKER_VOLUMES".to_owned(), text.to_owned())];
    let Some(config) = load(&loader("/nonexistent".as_ref(), variables)) else { return };
    for volume in config.spec("task").volumes {
        let is_plain = |part| !matches!(part, "" | ".." | ".");
        // A last `/` keeps a blank at the end from being trimmed.
        let target = volume.target.strip_prefix('/').unwrap();
        assert!(target.strip_suffix('/').unwrap_or(target).split('/').all(is_plain), "{volume:?}");
        assert!(!volume.source.is_empty() && !target.contains(':'), "{volume:?}");
        assert!(!(volume.is_read_only() && volume.options.iter().any(|option| option == "rw")), "{volume:?}");
    }
});
