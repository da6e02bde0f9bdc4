//! Sandboxes whose user is not root.

use std::os::unix::fs::MetadataExt;

use sandbox_core::{Backend, Setting};
use sandbox_tests::{Expect, Image, Must, Run};

use crate::case::{Case, sh};
use crate::child::{self, Child};
use crate::mounts::with_home_files;

const AS_AGENT: Image = Image::Derived(
    &Image::BusyBox,
    "RUN echo agent:x:1000:1000::/home/agent:/bin/sh >>/etc/passwd && chmod 700 /root \
     && mkdir /home/agent && chown 1000 /home/agent\nUSER agent",
);

#[tokio::test]
#[ignore = "needs an engine"]
async fn the_host_user_has_a_name_and_a_home_and_owns_what_it_writes() {
    if let Some(mut child) = Child::this() {
        child.spec.run_as_host_user = true;
        child.spec.persistent = child.role == "persistent";
        let sandbox = child.open().await;
        let script = "whoami >/workspace/name && git config --global user.name Me && cat ~/.gitconfig >&2 \
                      && id -u && awk '/^CapBnd/ { print $2 }' /proc/self/status";
        let uid = std::fs::metadata(child.spec.identity.home()).unwrap().uid();
        assert_eq!(sh(&sandbox, script).await, format!("{uid}\n000000000000000b"));
        sandbox.cleanup(true).await.must();
        return;
    }
    let (mut case, proxy) = Case::proxied();
    case.image = case.image(Image::Debian);
    let test = "users::the_host_user_has_a_name_and_a_home_and_owns_what_it_writes";
    for role in ["persistent", "tmpfs"] {
        child::as_ordinary_user(&case, &proxy, test, role).run().succeeds();
    }
    let owner = |path: &std::path::Path| path.metadata().unwrap().uid();
    assert_eq!(owner(&case.stored("task/home/.gitconfig")), owner(case.path()));
}

#[tokio::test]
#[ignore = "needs an engine"]
async fn an_images_own_user_can_work_in_every_layout_also_after_a_stop() {
    for (persistent, is_remote) in [(true, false), (false, false), (true, true)] {
        let mut case = Case::new();
        if is_remote {
            case.backend = case.backend.clone().treat_as_remote();
        }
        let mut spec = with_home_files(&case);
        (spec.image, spec.persistent) = (Setting::Named(case.image(AS_AGENT)), persistent);
        let script = "touch here ~/there /workspace/file && whoami && cat /root/.hermes/auth/token.json";
        for _ in 0..2 {
            assert_eq!(sh(&case.open(&spec).await, script).await, "agent\nthe first token");
            case.backend.stop(&spec).await.must();
        }
    }
}
