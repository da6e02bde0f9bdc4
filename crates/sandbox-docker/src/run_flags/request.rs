//! What the flags have asked for so far, and the rules that span several of them.

use std::collections::HashMap;
use std::path::PathBuf;

use bollard::models::{ContainerCreateBody, EndpointSettings, HealthConfig, HostConfig, ResourcesUlimits};
use sandbox_core::Result;

use super::values::{self, integer, push};
use super::{Parsed, Pull, networks, refusal, variables};
use crate::engine::HostEnv;

const ULIMITS: [&str; 15] = [
    "core",
    "cpu",
    "data",
    "fsize",
    "locks",
    "memlock",
    "msgqueue",
    "nice",
    "nofile",
    "nproc",
    "rss",
    "rtprio",
    "rttime",
    "sigpending",
    "stack",
];

pub(super) struct Request {
    pub(super) env: HostEnv,
    pub(super) config: ContainerCreateBody,
    pub(super) host: HostConfig,
    pub(super) networks: Vec<(String, EndpointSettings)>,
    /// What `--ip` and its like ask of the first network, which may be named after them.
    pub(super) first_network: EndpointSettings,
    /// Files lose to `-e` and `--label`, whatever their order.
    pub(super) variables_from_files: Vec<String>,
    pub(super) labels_from_files: HashMap<String, String>,
    pub(super) no_healthcheck: bool,
    pub(super) seccomp_file: Option<PathBuf>,
    pub(super) platform: Option<String>,
    pub(super) pull: Pull,
}

impl Request {
    pub(super) fn new(env: HostEnv) -> Self {
        Self {
            env,
            config: ContainerCreateBody::default(),
            host: HostConfig::default(),
            networks: Vec::new(),
            first_network: EndpointSettings::default(),
            variables_from_files: Vec::new(),
            labels_from_files: HashMap::new(),
            no_healthcheck: false,
            seccomp_file: None,
            platform: None,
            pull: Pull::default(),
        }
    }

    pub(super) fn health(&mut self) -> &mut HealthConfig {
        self.config.healthcheck.get_or_insert_default()
    }

    pub(super) fn pull(&mut self, value: &str) -> Parsed {
        self.pull = match value {
            "missing" => Pull::Missing,
            "always" => Pull::Always,
            "never" => Pull::Never,
            _ => return Err("takes always, missing or never".into()),
        };
        Ok(())
    }

    pub(super) fn ulimit(&mut self, value: &str) -> Parsed {
        let (name, limits) = value.split_once('=').ok_or("takes name=soft[:hard]")?;
        let name: String = values::choice(name, &ULIMITS)?;
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        let (soft, hard): (i64, i64) = (integer(soft)?, integer(hard)?);
        if hard != -1 && (soft == -1 || soft > hard) {
            return Err("has a soft limit above its hard limit".into());
        }
        let all = self.host.ulimits.get_or_insert_default();
        all.retain(|earlier| earlier.name.as_ref() != Some(&name));
        all.push(ResourcesUlimits { name: Some(name), soft: Some(soft), hard: Some(hard) });
        Ok(())
    }

    /// The engine takes most as they are. Two are the client's to carry out.
    pub(super) fn security_option(&mut self, value: &str) -> Parsed {
        let option = match values::security_option(value) {
            ("systempaths", "unconfined") => {
                (self.host.masked_paths, self.host.readonly_paths) = (Some(Vec::new()), Some(Vec::new()));
                return Ok(());
            }
            ("seccomp", file) if !matches!(file, "unconfined" | "builtin" | "") => {
                let profile: serde_json::Value = serde_json::from_str(&values::file(file, &self.env)?)
                    .map_err(|cause| format!("names a profile that is not JSON at line {}", cause.line()))?;
                self.seccomp_file = Some(values::host_path(file, &self.env)?);
                format!("seccomp={profile}")
            }
            ("no-new-privileges", setting) => {
                if !setting.is_empty() {
                    values::boolean(setting)?;
                }
                value.to_owned()
            }
            (_, "") => return Err("takes name=value, or no-new-privileges".into()),
            _ => value.to_owned(),
        };
        push(&mut self.host.security_opt, Ok(option))
    }

    pub(super) fn finish(mut self, network: bool) -> Result<ContainerCreateBody> {
        networks::finish(&mut self, network)?;
        variables::finish(&mut self);
        if self.no_healthcheck {
            if self.config.healthcheck.is_some() {
                return Err(refusal("--no-healthcheck contradicts the --health flags", "remove one of them"));
            }
            self.health().test = Some(vec!["NONE".into()]);
        }
        Ok(ContainerCreateBody { host_config: Some(self.host), ..self.config })
    }
}
