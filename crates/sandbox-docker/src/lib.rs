//! The Docker and Podman back end.
