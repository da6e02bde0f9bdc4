//! Turns a pod's network off, and sees that it is.
//!
//! Many clusters accept a network policy and enforce nothing. So before any command, file or
//! variable goes in, the pod connects to the cluster's own API, gets its policy, and must then fail
//! to connect. Without the first half, an address that never answered would pass for proof.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::Method;
use sandbox_core::{Error, ErrorKind, Result, printable};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::{POLICIES, items, text};
use crate::exec::Target;
use crate::pod::Pod;
use crate::site::Site;
use crate::{labels, programs};

/// How long a network plugin may take to act on a new policy.
const ENFORCEMENT_LIMIT: Duration = Duration::from_secs(10);
/// One failure to connect could be chance.
const FAILURES_IN_A_ROW: u32 = 2;

/// `service` is the host and the port of the API's service, as the kubelet gave them to the pod.
pub(crate) async fn cut_off(site: &Site, pod: &Pod, inside: &Target, service: &str) -> Result<()> {
    is_denied(site, pod).await?;
    let reachable = async |addresses: &[String]| {
        let said = inside.read("check the network", &programs::reach(addresses), &[]).await?;
        Ok::<Vec<_>, Error>(
            addresses.iter().filter(|one| said.lines().any(|line| line == *one)).cloned().collect(),
        )
    };
    let witnesses = reachable(&own_addresses(site, service).await?).await?;
    if witnesses.is_empty() {
        return Err(refusal(
            "the pod cannot reach the cluster's API even without a policy, so there is nothing to check against",
            "if the namespace's own policies deny all traffic, rely on those and leave `docker_network` on",
        ));
    }
    site.api.create(POLICIES, &policy(pod)).await?;
    let (began, mut failures) = (Instant::now(), 0);
    while failures < FAILURES_IN_A_ROW {
        let Some(open) = reachable(&witnesses).await?.pop() else {
            failures += 1;
            continue;
        };
        if began.elapsed() > ENFORCEMENT_LIMIT {
            return Err(refusal(
                &format!("the cluster does not enforce the pod's network policy: it still reaches {open}"),
                "use a cluster whose network plugin enforces policies, or set `docker_network: true`",
            ));
        }
        failures = 0;
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    Ok(())
}

/// Whether the policy that [`cut_off`] verified is still there. Policies only ever add to what is
/// allowed, so it is an error if any other allows the pod something.
pub(crate) async fn is_denied(site: &Site, pod: &Pod) -> Result<bool> {
    let mut all = site.api.list(POLICIES, "labelSelector", "").await?;
    all.retain(|policy| selects(&policy["spec"]["podSelector"], &pod.0["metadata"]["labels"]));
    if let Some(lenient) = all.iter().find(|policy| allows_any(&policy["spec"])) {
        let name = printable(text(&lenient["metadata"]["name"]));
        return Err(refusal(
            &format!(
                "the network policy {name} allows the pod traffic, and no other policy can take that away"
            ),
            "make it leave out pods with the label `hermes-agent`, or use another `kubernetes_namespace`",
        ));
    }
    let ours = policy(pod);
    Ok(all
        .iter()
        .any(|one| one["metadata"]["name"] == ours["metadata"]["name"] && one["spec"] == ours["spec"]))
}

/// The API's service, and the address that the API gives as its own.
async fn own_addresses(site: &Site, service: &str) -> Result<Vec<String>> {
    let service = service
        .trim()
        .split_once(' ')
        .and_then(|(host, port)| Some(SocketAddr::new(host.parse::<IpAddr>().ok()?, port.parse().ok()?)));
    let versions = site.api.call("ask for the API's address", Method::GET, "/api", None).await?;
    let advertised = text(&versions["serverAddressByClientCIDRs"][0]["serverAddress"]).parse().ok();
    Ok([service, advertised].into_iter().flatten().map(|address| address.to_string()).collect())
}

/// It allows nothing, and the cluster deletes it with the pod.
fn policy(pod: &Pod) -> Value {
    let run = pod.label(labels::RUN);
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {
            "name": format!("{}-{run}", pod.name()),
            "labels": pod.0["metadata"]["labels"],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid()}],
        },
        "spec": {"podSelector": {"matchLabels": {labels::RUN: run}}, "policyTypes": ["Ingress", "Egress"]},
    })
}

fn allows_any(policy: &Value) -> bool {
    items(&policy["policyTypes"]).iter().any(|kind| !items(&policy[text(kind).to_lowercase()]).is_empty())
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let mut exact = selector["matchLabels"].as_object().into_iter().flatten();
    exact.all(|(name, value)| labels[name] == *value)
        && items(&selector["matchExpressions"]).iter().all(|term| {
            let value = &labels[text(&term["key"])];
            match text(&term["operator"]) {
                "In" => items(&term["values"]).contains(value),
                "NotIn" => !items(&term["values"]).contains(value),
                "Exists" => !value.is_null(),
                "DoesNotExist" => value.is_null(),
                _ => true,
            }
        })
}

fn refusal(why: &str, hint: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the network cannot be turned off: {why}")).with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_the_cluster_reads_it() {
        let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let cases = [
            (json!({}), true),
            (json!({"matchLabels": {"a": "1"}}), true),
            (json!({"matchLabels": {"a": "1", "b": "1"}}), false),
            (term("a", "In", &["1", "2"]), true),
            (term("b", "In", &["1"]), false),
            (term("a", "NotIn", &["1"]), false),
            (term("b", "NotIn", &["1"]), true),
            (term("a", "Exists", &[]), true),
            (term("a", "DoesNotExist", &[]), false),
            (term("a", "Unheard", &[]), true),
        ];
        for (selector, expected) in cases {
            assert_eq!(selects(&selector, &json!({"a": "1"})), expected, "{selector}");
        }
    }

    #[test]
    fn a_rule_counts_only_in_a_direction_that_its_policy_governs() {
        assert!(allows_any(&json!({"policyTypes": ["Egress"], "egress": [{}]})));
        assert!(allows_any(&json!({"policyTypes": ["Ingress", "Egress"], "ingress": [{}]})));
        assert!(!allows_any(&json!({"policyTypes": ["Ingress"], "egress": [{}]})));
    }
}
