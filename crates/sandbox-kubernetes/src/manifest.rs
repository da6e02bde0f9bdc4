//! Turns the settings into a pod.

use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, Container, EmptyDirVolumeSource, PersistentVolumeClaimVolumeSource, Pod,
    PodAffinity, PodAffinityTerm, PodSecurityContext, PodSpec, SeccompProfile, SecurityContext, Volume,
    VolumeMount, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use sandbox_core::{Identity, Spec};

use crate::object::string_map;
use crate::pod::{INIT_CONTAINER, container_name};
use crate::{labels, limits, programs, settings};

pub(crate) const HOME: &str = "/root";
pub(crate) const HOME_SUB_PATH: &str = "home";
const STOP_GRACE_SECONDS: i64 = 10;
/// The group that lets an image's own user write a new volume: `nogroup` or `nobody`.
const VOLUME_GROUP: i64 = 65534;
/// Package managers need these, to unpack files and to drop to a user of their own.
const CAPABILITIES: [&str; 5] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"];

/// The pod of `identity`, which for a private sandbox is not the identity in `spec`. `home` shows the same
/// files as `/root`.
pub(crate) fn pod(spec: &Spec, identity: &Identity, image: &str, run: &str, home: Option<&str>) -> Box<Pod> {
    let claim = spec.keeps_files().then(|| labels::name(&spec.identity));
    let claim = claim.as_deref();
    let mut volumes = vec![memory_volume("guest", "64Mi".to_owned())];
    let home_at = |path| VolumeMount { sub_path: Some(HOME_SUB_PATH.to_owned()), ..mount("files", path) };
    let mut mounts = vec![
        VolumeMount { read_only: Some(true), ..mount("guest", programs::DIRECTORY) },
        home_at(HOME),
        VolumeMount { sub_path: Some("workspace".to_owned()), ..mount("files", "/workspace") },
    ];
    mounts.extend(home.map(home_at));
    if let Some(bytes) = spec.limits.shm_bytes {
        volumes.push(memory_volume("shm", bytes.to_string()));
        mounts.push(mount("shm", "/dev/shm"));
    }
    volumes.push(files_volume(claim));
    let init_mounts = vec![mount("guest", programs::DIRECTORY), mount("files", programs::FILES)];
    let init = container(spec, image, INIT_CONTAINER, &programs::init(spec.fills_workspace), init_mounts);
    let main = container(spec, image, &container_name(run), &programs::main(spec.lease()), mounts);
    let pod_spec = PodSpec {
        restart_policy: Some("Never".to_owned()),
        termination_grace_period_seconds: Some(STOP_GRACE_SECONDS),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        share_process_namespace: Some(false),
        security_context: Some(PodSecurityContext {
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".to_owned(),
                localhost_profile: None,
            }),
            fs_group: claim.map(|_| VOLUME_GROUP),
            fs_group_change_policy: claim.map(|_| "OnRootMismatch".to_owned()),
            ..Default::default()
        }),
        affinity: claim.map(same_node_as_users_of),
        node_selector: Some(string_map([("kubernetes.io/os", "linux")])),
        init_containers: Some(vec![init]),
        containers: vec![main],
        volumes: Some(volumes),
        ..Default::default()
    };
    Box::new(Pod {
        metadata: metadata(spec, identity, image, run, claim),
        spec: Some(pod_spec),
        status: None,
    })
}

fn metadata(spec: &Spec, identity: &Identity, image: &str, run: &str, claim: Option<&str>) -> ObjectMeta {
    let mut metadata = labels::metadata(identity);
    let all = metadata.labels.get_or_insert_default();
    all.extend(string_map([(labels::RUN, run), (labels::PRIVATE, &spec.lease().is_some().to_string())]));
    all.extend(claim.map(|claim| (labels::CLAIM.to_owned(), claim.to_owned())));
    metadata.annotations.get_or_insert_default().extend(string_map([
        (labels::SHAPE, &serde_json::json!(settings::of_new_pod(spec, image, run)).to_string()),
        // An autoscaler would otherwise empty a quiet node of its sandboxes.
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        ("karpenter.sh/do-not-disrupt", "true"),
    ]));
    metadata
}

fn container(
    spec: &Spec,
    image: &str,
    name: &str,
    command: &[String],
    mounts: Vec<VolumeMount>,
) -> Container {
    Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        // The kubelet expands `$(NAME)` and `$$` in a command.
        command: Some(command.iter().map(|word| word.replace('$', "$$")).collect()),
        working_dir: Some("/".to_owned()),
        volume_mounts: Some(mounts),
        resources: Some(limits::resources(&spec.limits)),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities {
                drop: Some(vec!["ALL".to_owned()]),
                add: Some(CAPABILITIES.map(str::to_owned).into()),
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.to_owned(), mount_path: path.to_owned(), ..Default::default() }
}

fn memory_volume(name: &str, size: String) -> Volume {
    let source = EmptyDirVolumeSource { medium: Some("Memory".to_owned()), size_limit: Some(Quantity(size)) };
    Volume { name: name.to_owned(), empty_dir: Some(source), ..Default::default() }
}

/// Holds `/root` and `/workspace`: on `claim`, or else on the node until the pod is deleted.
fn files_volume(claim: Option<&str>) -> Volume {
    let source =
        |name: &str| PersistentVolumeClaimVolumeSource { claim_name: name.to_owned(), read_only: None };
    Volume {
        name: "files".to_owned(),
        persistent_volume_claim: claim.map(source),
        empty_dir: claim.is_none().then(EmptyDirVolumeSource::default),
        ..Default::default()
    }
}

/// A task's private sandboxes share its claim, which only one node can mount at a time.
fn same_node_as_users_of(claim: &str) -> Affinity {
    let users =
        LabelSelector { match_labels: Some(string_map([(labels::CLAIM, claim)])), match_expressions: None };
    let term = PodAffinityTerm {
        label_selector: Some(users),
        topology_key: "kubernetes.io/hostname".to_owned(),
        ..Default::default()
    };
    let preferred = vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term: term }];
    let affinity = PodAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(preferred),
        ..Default::default()
    };
    Affinity { pod_affinity: Some(affinity), ..Default::default() }
}
