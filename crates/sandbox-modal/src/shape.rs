//! The settings that only a new sandbox changes, and how they differ from those asked for.

use sandbox_core::drift::Differences;
use sandbox_core::labels::digest;
use sandbox_core::{Spec, Usage};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::mode::Mode;

/// It fits in one of Modal's tags, so that a sandbox can be judged without the host's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub network: bool,
    /// Whether its files are the task's saved ones.
    pub keeps_files: bool,
    /// Zero is no limit, here and for memory.
    pub millicpus: u32,
    pub memory_mb: u32,
    image: String,
    /// A hash, since the values may be secret.
    variables: String,
}

impl Shape {
    pub fn new(spec: &Spec, mode: Mode, image: &str) -> Self {
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
        let millicpus = (spec.limits.cpus.get() * 1000.0).ceil() as u32;
        let memory_mb = u32::try_from(*spec.limits.memory_mb.get()).unwrap_or(u32::MAX);
        // The gateway is always given an amount, and takes no variables.
        let or_default =
            |amount, default| if amount == 0 && mode == Mode::Managed { default } else { amount };
        let variables: Vec<_> = spec.env.iter().filter(|_| mode == Mode::Direct).collect();
        Self {
            network: spec.network,
            keeps_files: spec.keeps_files(),
            millicpus: or_default(millicpus, 1000),
            memory_mb: or_default(memory_mb, 5120),
            image: digest(image),
            variables: digest(&json!(variables).to_string()),
        }
    }

    /// At most 63 letters, digits and dots. The first field is the version.
    pub fn to_tag(&self) -> String {
        let Self { millicpus, memory_mb, image, variables, .. } = self;
        let (network, keeps_files) = (u8::from(self.network), u8::from(self.keeps_files));
        format!("1.{network}.{keeps_files}.{millicpus}.{memory_mb}.{image}.{variables}")
    }

    pub fn from_tag(tag: &str) -> Option<Self> {
        let ["1", network, keeps_files, millicpus, memory_mb, image, variables] =
            *tag.split('.').collect::<Vec<_>>()
        else {
            return None;
        };
        Some(Self {
            network: network != "0",
            keeps_files: keeps_files == "1",
            millicpus: millicpus.parse().ok()?,
            memory_mb: memory_mb.parse().ok()?,
            image: image.to_owned(),
            variables: variables.to_owned(),
        })
    }

    pub fn has_image(&self, image: &str) -> bool {
        self.image == digest(image)
    }

    pub fn limits(&self) -> Usage {
        let mut limits = Usage::default();
        limits.cpus = (self.millicpus > 0).then(|| f64::from(self.millicpus) / 1000.0);
        limits.memory_bytes = (self.memory_mb > 0).then(|| u64::from(self.memory_mb) << 20);
        limits
    }

    /// An image or a limit that `spec` does not name is no difference.
    pub fn differences(&self, spec: &Spec, mode: Mode) -> Differences {
        let (asked, mut found) = (Self::new(spec, mode, spec.image.get()), Differences::default());
        if spec.image.named().is_some() && self.image != asked.image {
            found.add(format!("the image is not {}", spec.image.get()), false);
        }
        if self.network != asked.network {
            found.add(format!("`docker_network` is {}, not {}", self.network, asked.network), self.network);
        }
        if self.keeps_files != asked.keeps_files {
            found.add(
                format!("`container_persistent` is {}, not {}", self.keeps_files, asked.keeps_files),
                false,
            );
        }
        if spec.limits.cpus.named().is_some() {
            let [has, wanted] = [self, &asked].map(|shape| f64::from(shape.millicpus) / 1000.0);
            found.add_limit("container_cpu", &has, &wanted);
        }
        if spec.limits.memory_mb.named().is_some() {
            found.add_limit("container_memory", &self.memory_mb, &asked.memory_mb);
        }
        if self.variables != asked.variables {
            found.add("`docker_env` differs", false);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use sandbox_core::{Identity, Setting};

    use super::*;

    fn spec(change: fn(&mut Spec)) -> Spec {
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        change(&mut spec);
        spec
    }

    #[test]
    fn the_largest_shape_fits_a_tag_and_holds_no_value() {
        let spec = spec(|spec| {
            spec.limits.cpus = Setting::Named(1e30);
            spec.limits.memory_mb = Setting::Named(u64::MAX);
            spec.env.insert("A".into(), "hunter2".into());
        });
        let shape = Shape::new(&spec, Mode::Direct, "x");
        let tag = shape.to_tag();
        assert!(tag.len() <= 63 && !tag.contains("hunter2"), "{tag}");
        assert_eq!(Shape::from_tag(&tag), Some(shape));
        for unknown in ["", "2.1.1.0.0.a.b", "1.1.1.x.0.a.b", "1.1.1.0.0.a"] {
            assert_eq!(Shape::from_tag(unknown), None, "{unknown}");
        }
    }

    #[test]
    fn only_what_is_named_differs() {
        let made = spec(|spec| spec.limits.cpus = Setting::Named(2.5));
        let shape = Shape::new(&made, Mode::Direct, "other");
        assert_eq!(shape.differences(&spec(|_| {}), Mode::Direct), Differences::default());
        let asked = spec(|spec| {
            spec.limits.cpus = Setting::Named(1.0);
            spec.image = Setting::Named("x".into());
        });
        let text = shape.differences(&asked, Mode::Direct).to_string();
        assert_eq!(text, "the image is not x; `container_cpu` is 2.5, not 1");
    }

    #[test]
    fn the_network_or_a_looser_limit_is_weaker() {
        let is_weaker =
            |has, asked| Shape::new(has, Mode::Direct, "x").differences(asked, Mode::Direct).is_weaker();
        let open = spec(|spec| spec.limits.memory_mb = Setting::Named(2048));
        let closed =
            [spec(|spec| spec.network = false), spec(|spec| spec.limits.memory_mb = Setting::Named(512))];
        assert_eq!(closed.each_ref().map(|asked| is_weaker(&open, asked)), [true, true]);
        assert!(!is_weaker(&closed[1], &open));
    }
}
