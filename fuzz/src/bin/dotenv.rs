//! `.env`.

#![no_main]

use sandbox_fuzz::{home_with, load, loader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let home = home_with(".env", bytes);
    load(&loader(home.path(), []));
});
