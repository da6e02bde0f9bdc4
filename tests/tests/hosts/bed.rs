//! A home that is set to one back end, and whose sandboxes go with it.

use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandbox_rig::{cache_dir, is_root, lock};
use sandbox_tests::{Expect, Home, Image, Must, Run, needs, sandbox_binary};
use serde_json::Value;

const NOBODY: u32 = 65534;

pub struct Bed {
    home: Home,
    pub backend: &'static str,
    /// Added to each command's environment.
    pub settings: Vec<(&'static str, String)>,
    program: PathBuf,
    user: Option<u32>,
}

impl Bed {
    fn new(backend: &'static str) -> Self {
        let settings = vec![("TERMINAL_ENV", backend.to_owned())];
        Self { home: Home::without_engine(), backend, settings, program: sandbox_binary().into(), user: None }
    }

    pub fn local() -> Self {
        Self::new("local")
    }

    pub fn native() -> Self {
        needs::BUBBLEWRAP.program("bwrap").must();
        Self::new("native")
    }

    pub fn apptainer() -> Self {
        let mut bed = Self::new("singularity");
        bed.settings.push(("PATH", path_with(&apptainer_prefix())));
        bed.settings
            .push(("TERMINAL_SINGULARITY_IMAGE", apptainer_image(Image::Debian).display().to_string()));
        bed
    }

    /// Where the tests run as root, its commands run as `nobody`, who cannot enter the build directory.
    pub fn of_ordinary_user(mut self) -> Self {
        if is_root() {
            self.user = Some(NOBODY);
            self.program = self.within_reach(sandbox_binary());
            if self.backend == "singularity" {
                self.settings.push(("PATH", path_with(&self.within_reach(&apptainer_prefix()))));
            }
            self.settings.push(("HOME", self.work_dir().display().to_string()));
            for directory in [self.path(), &self.work_dir()] {
                std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).must();
            }
        }
        if self.backend == "singularity" {
            let image = self.within_reach(&apptainer_sif());
            self.settings.push(("TERMINAL_SINGULARITY_IMAGE", image.display().to_string()));
        }
        self
    }

    /// A copy of `path` that any user can read.
    pub fn within_reach(&self, path: &Path) -> PathBuf {
        let copy = self.work_dir().with_file_name(path.file_name().unwrap());
        let script = r#"cp -al "$0" "$1" 2>/dev/null || { rm -rf "$1"; cp -a "$0" "$1"; }"#;
        Command::new("sh").args(["-c", script]).arg(path).arg(&copy).read().must();
        copy
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.home.command(program);
        command.envs(self.settings.iter().cloned());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn sandbox<const N: usize>(&self, args: [&str; N]) -> Command {
        let mut command = self.command(&self.program);
        command.args(args);
        command
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn exec(&self, script: &str) -> String {
        self.sandbox(["exec", script]).run().succeeds().stdout
    }

    #[track_caller]
    pub fn listed(&self) -> Vec<Value> {
        self.sandbox(["ls", "--json"]).run().json(0).as_array().unwrap().clone()
    }

    pub fn store(&self) -> PathBuf {
        self.path().join("sandboxes").join(self.backend)
    }

    /// A script that stays in the background, where [`Bed::processes`] finds it.
    pub fn sleeper(&self) -> String {
        format!("setsid sh -c 'while :; do sleep 1; done' {} >/dev/null 2>&1 &", self.profile())
    }

    /// The command lines that name this home: those of shims, of launchers and of sleepers.
    pub fn processes(&self) -> Vec<String> {
        let lines = fs::read_dir("/proc")
            .must()
            .flatten()
            .filter_map(|one| fs::read(one.path().join("cmdline")).ok());
        let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
        lines.filter(|line| line.contains(self.profile())).collect()
    }

    /// The processes, and the files other than the guest program, that are there for sandboxes.
    pub fn remains(&self) -> Vec<String> {
        let names = |directory: PathBuf| {
            fs::read_dir(directory).into_iter().flatten().flatten().map(|one| one.file_name())
        };
        let names = names(self.store()).chain(names(self.store().join(".run/v1")));
        let names = names.map(|name| name.to_string_lossy().into_owned());
        names.filter(|name| !name.starts_with('.') && name != "guests").chain(self.processes()).collect()
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.remains(), [""; 0]);
    }
}

impl Deref for Bed {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        let listed = self.sandbox(["--backend", self.backend, "ls", "--json"]).read().unwrap_or_default();
        for one in serde_json::from_str::<Vec<Value>>(&listed).unwrap_or_default() {
            let task = one["task"].as_str().unwrap_or_default();
            let _ = self.sandbox(["--backend", self.backend, "--task", task, "rm", "--purge"]).run();
        }
        // An overlay leaves a directory that not even its owner may enter.
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.store()).run();
    }
}

fn apptainer_prefix() -> PathBuf {
    needs::APPTAINER.program("apptainer").must().ancestors().nth(2).unwrap().to_owned()
}

fn path_with(prefix: &Path) -> String {
    format!("{}/bin:/usr/bin:/bin:/usr/sbin:/sbin", prefix.display())
}

/// A test image as a directory of Apptainer's.
pub fn apptainer_image(image: Image<'_>) -> PathBuf {
    built(image, "apptainer", "--sandbox")
}

/// The `BusyBox` image as a SIF file.
pub fn apptainer_sif() -> PathBuf {
    built(Image::BusyBox, "sif", "")
}

fn built(image: Image<'_>, extension: &str, flag: &str) -> PathBuf {
    const BUILD: &str = r#"set -e; rm -rf "$1.root" "$1.part"; mkdir "$1.root"
        tar -xf "$0" -C "$1.root" --exclude='./dev/*'
        apptainer build $2 "$1.part" "$1.root"; rm -rf "$1.root"; mv "$1.part" "$1""#;
    let archive = image.root_file_system().must();
    let built = archive.with_extension(extension);
    let _only_builder = lock(&format!("apptainer-{extension}")).must();
    if !built.exists() {
        let mut shell = Command::new("sh");
        shell.args(["-c", BUILD]).arg(archive).arg(&built).arg(flag);
        shell.env("PATH", path_with(&apptainer_prefix())).env("HOME", cache_dir().must()).read().must();
    }
    built
}
