//! Apptainer's command line.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandbox_core::host::Launch;
use sandbox_core::{Error, ErrorKind, Result, printable};

use crate::image::Image;

/// With `--no-init` the guest is the first process. `bind-paths` and `hostfs` are the host directories
/// that a site's configuration mounts in every container.
const JAIL: &str = "--quiet --nocolor exec --containall --no-init --no-eval --no-umask --no-privs --pwd /";
const NOT_MOUNTED: &str = "bind-paths,hostfs,cwd";
/// What package managers need of root, as on Docker.
const ROOTS_CAPABILITIES: &str = "CHOWN,DAC_OVERRIDE,FOWNER,SETUID,SETGID";

/// Starts an `exec` that sees nothing of the host's. Its `/tmp` is `tmp` in `work`, and else would be 64 MB of memory.
pub(crate) fn jail(program: &mut Command, has_network: bool, work: PathBuf) -> Result<()> {
    program.args(JAIL.split_whitespace());
    if rustix::process::getuid().is_root() {
        program.args(["--add-caps", ROOTS_CAPABILITIES, "--no-mount", &format!("{NOT_MOUNTED},sys")]);
        // The kernel lets the host's root write these even without a capability.
        for path in ["/proc/sys", "/proc/sysrq-trigger"].map(Path::new).into_iter().filter(|one| one.exists())
        {
            bind(program, path, path, true)?;
        }
    } else {
        program.args(["--no-mount", NOT_MOUNTED]);
    }
    if !has_network {
        program.args(["--net", "--network", "none"]);
    }
    program.arg("--workdir").arg(made(work)?);
    Ok(())
}

pub(crate) fn add(program: &mut Command, launch: &Launch<'_>, image: &Image) -> Result<()> {
    jail(program, launch.spec.network, launch.scratch.join("work"))?;
    // An overlay means nothing over another image, so each image has its own.
    program.arg("--overlay").arg(plain(&made(launch.layer.join(&image.key))?)?);
    let hosts = launch.scratch.join("hosts");
    if fs::copy("/etc/hosts", &hosts).is_ok() {
        bind(program, &hosts, Path::new("/etc/hosts"), false)?;
    }
    for (index, mount) in launch.mounts.iter().enumerate() {
        let source = source(launch, index)?;
        if mount.target == Path::new("/root") {
            // Only this flag sets HOME.
            program.arg("--home").arg(format!("{}:/root", plain(&source)?));
            if mount.read_only {
                return Err(Error::new(ErrorKind::Config, "Apptainer cannot make /root read-only")
                    .with_hint("choose another path in `docker_volumes`"));
            }
        } else {
            bind(program, &source, &mount.target, mount.read_only)?;
        }
    }
    program.arg(&image.root).args(&launch.argv);
    Ok(())
}

/// The host's side of the mount at `index`. One that is to go with the sandbox gets a scratch directory.
pub(crate) fn source(launch: &Launch<'_>, index: usize) -> Result<PathBuf> {
    launch.mounts[index].source.clone().map_or_else(|| made(launch.scratch.join(index.to_string())), Ok)
}

fn made(directory: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&directory)
        .map_err(|cause| Error::io(format_args!("make {}", directory.display()), &cause))?;
    Ok(directory)
}

fn bind(program: &mut Command, source: &Path, target: &Path, read_only: bool) -> Result<()> {
    let mode = if read_only { "ro" } else { "rw" };
    program.arg("--bind").arg(format!("{}:{}:{mode}", plain(source)?, plain(target)?));
    Ok(())
}

/// Apptainer splits its flags at these characters, and a path must not become two mounts.
fn plain(path: &Path) -> Result<&str> {
    path.to_str().filter(|text| !text.contains([':', ',', '"', '\\', '\n'])).ok_or_else(|| {
        let path = printable(&path.to_string_lossy());
        Error::new(ErrorKind::Config, format!("Apptainer cannot mount {path}"))
            .with_hint("use a path with no colon, comma, quote or backslash in it")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_bring_a_second_mount_or_an_option() {
        for path in ["/a,/etc", "/a:rw"] {
            assert_eq!(plain(Path::new(path)).unwrap_err().kind(), ErrorKind::Config);
        }
        assert!(plain(Path::new("/a b/日本")).is_ok());
    }
}
