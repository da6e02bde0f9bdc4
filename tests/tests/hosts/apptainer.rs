//! What only Apptainer does.

use std::fs;
use std::net::TcpListener;

use sandbox_rig::Image;
use sandbox_tests::{Expect, Must, Run, wait_until};

use crate::hosts::bed::{Bed, apptainer_image, apptainer_sif};

const IMAGE: &str = "TERMINAL_SINGULARITY_IMAGE";

#[test]
#[ignore = "needs Apptainer"]
fn the_overlay_lasts_until_a_reset_and_has_one_user_at_a_time() {
    let bed = Bed::apptainer();
    bed.exec("echo installed >/opt/tool");
    let mut second = bed.sandbox(["exec", "test -e /opt/tool"]);
    second.env("TERMINAL_DOCKER_PERSIST_ACROSS_PROCESSES", "false");
    second.run().fails(1, &["has its overlay"]);
    bed.sandbox(["rm"]).run().succeeds();
    second.run().succeeds();
    assert_eq!(bed.exec("cat /opt/tool"), "installed\n");
    bed.sandbox(["reset"]).run().succeeds();
    bed.exec("test ! -e /opt/tool");
}

#[test]
#[ignore = "needs Apptainer"]
fn an_image_is_unpacked_once_and_stays_the_sandboxs_unless_another_is_named() {
    let mut bed = Bed::apptainer().of_ordinary_user();
    let start = |task| bed.sandbox(["--task", task, "exec", "touch /etc/mine"]).start().must();
    for racer in ["a", "b", "default"].map(start) {
        racer.finish().succeeds();
    }
    let cached = fs::read_dir(bed.store().join(".images/v1")).must().flatten();
    assert_eq!(cached.filter(|entry| entry.path().is_dir()).count(), 1);
    bed.sandbox(["exec", "--image", "docker://127.0.0.1:1/other", "true"])
        .run()
        .fails(125, &["the image is", "sandbox reset"]);
    bed.settings.retain(|(name, _)| *name != IMAGE);
    for step in ["stop", "reset"] {
        bed.sandbox([step]).run().succeeds();
        bed.exec("test -e /bin/busybox");
    }
}

#[test]
#[ignore = "needs Apptainer"]
fn a_wrong_image_is_named_and_costs_no_sandbox() {
    let bed = Bed::apptainer();
    bed.exec("export KEPT=1");
    let closed = TcpListener::bind("127.0.0.1:0").must().local_addr().must();
    let recipe = bed.write("recipe.def", "Bootstrap: scratch\n");
    for (image, cause) in [
        (format!("docker://{closed}/none"), "connection refused"),
        (bed.path().join("missing.sif").display().to_string(), "No such file"),
        (bed.work_dir().display().to_string(), "neither a SIF file nor"),
        (recipe.display().to_string(), "neither a SIF file nor"),
    ] {
        bed.sandbox(["reset"]).env(IMAGE, &image).run().fails(125, &[&image, cause, "singularity_image"]);
    }
    assert_eq!(bed.exec("echo $KEPT"), "1\n");
}

#[test]
#[ignore = "needs Apptainer"]
fn a_purge_waits_for_a_private_sandbox_that_uses_the_directories() {
    let bed = Bed::apptainer();
    let mut command = bed.sandbox(["exec", "-i", "echo ready; cat"]);
    let owner = command.env("TERMINAL_DOCKER_PERSIST_ACROSS_PROCESSES", "false").start().must();
    wait_until("it is ready", || owner.stdout() == "ready\n");
    bed.sandbox(["rm", "--purge"]).run().fails(125, &["uses these directories"]);
    owner.finish().succeeds();
    bed.sandbox(["rm", "--purge"]).run().succeeds();
    bed.assert_clean();
}

#[test]
#[ignore = "needs Apptainer"]
fn a_sif_file_is_an_image() {
    let bed = Bed::apptainer();
    let mut command = bed.sandbox(["exec", "test -e /bin/busybox && touch /etc/mine"]);
    command.env(IMAGE, apptainer_sif()).run().succeeds();
}

#[test]
#[ignore = "needs Apptainer"]
fn the_images_home_and_workspace_are_there_and_nothing_is_overwritten() {
    let (mut bed, host) = (Bed::apptainer(), tempfile::tempdir().must());
    let image = bed.work_dir().join("image");
    let sif = image.with_extension("sif");
    bed.command("cp").arg("-a").arg(apptainer_image(Image::BusyBox)).arg(&image).read().must();
    for directory in ["root/bin", "workspace"] {
        fs::create_dir_all(image.join(directory)).must();
    }
    for (path, text) in
        [("root/bin/tool", "tool"), ("root/.profile", "export A=1"), ("workspace/a.c", "code")]
    {
        fs::write(image.join(path), text).must();
    }
    let show = "echo $A $(cat ~/bin/tool /workspace/a.c)";
    bed.command("apptainer").arg("build").args([&sif, &image]).read().must();
    for form in [&sif, &image] {
        assert_eq!(
            bed.sandbox(["exec", "--rm", show]).env(IMAGE, form).run().succeeds().stdout,
            "1 toolcode\n"
        );
    }
    bed.settings.push((IMAGE, image.display().to_string()));
    assert_eq!(bed.exec(&format!("{show}; echo edited >/workspace/a.c")), "1 toolcode\n");
    bed.sandbox(["reset"]).run().succeeds();
    assert_eq!(bed.exec(show), "1 tooledited\n");

    fs::write(host.path().join("secret"), "").must();
    fs::remove_dir_all(image.join("workspace")).must();
    std::os::unix::fs::symlink(host.path(), image.join("workspace")).must();
    bed.sandbox(["--task", "linked", "exec", "true"]).run().must();
    assert_eq!(fs::read_dir(bed.store().join("linked/workspace")).map_or(0, Iterator::count), 0);
}

#[test]
fn without_the_program_it_says_so() {
    let bed = Bed::local();
    let mut command = bed.sandbox(["--backend", "apptainer", "exec", "true"]);
    command.env("PATH", bed.work_dir()).run().fails(125, &["install Apptainer"]);
}

#[test]
#[ignore = "needs Apptainer and root"]
fn an_egress_policy_holds() {
    use crate::egress::{backends, case::Case};
    let case = Case::on(sandbox_tests::Home::without_engine(), Bed::apptainer().settings.clone());
    backends::allow_refuse_and_keep_a_secret(&case, true);
}
