//! Reads sandbox settings from `config.yaml`, `.env` and `TERMINAL_*` variables.
