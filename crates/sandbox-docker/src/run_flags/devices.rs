//! Devices, GPUs and the limits on block devices.

use bollard::models::{DeviceMapping, DeviceRequest, ResourcesBlkioWeightDevice, ThrottleDevice};

use super::Parsed;
use super::request::Request;
use super::values::{self, integer, push};

pub(super) const CDI_DRIVER: &str = "cdi";

/// `host[:container][:rwm]`, or a name of the Container Device Interface: `vendor/class=name`.
pub(super) fn device(request: &mut Request, value: &str) -> Parsed {
    if !value.starts_with('/') && value.split_once('=').is_some_and(|(kind, _)| kind.contains('/')) {
        let (driver, device_ids) = (Some(CDI_DRIVER.into()), Some(vec![value.to_owned()]));
        return push(
            &mut request.host.device_requests,
            Ok(DeviceRequest { driver, device_ids, ..Default::default() }),
        );
    }
    let (host, container, access) = match *value.split(':').collect::<Vec<_>>() {
        [host] => (host, host, "rwm"),
        [host, access] if is_access(access) => (host, host, access),
        [host, container] => (host, container, "rwm"),
        [host, container, access] if is_access(access) => (host, container, access),
        _ => return Err("takes /host/device[:/sandbox/device][:rwm]".into()),
    };
    let mapping = DeviceMapping {
        path_on_host: Some(values::text(host)?),
        path_in_container: Some(values::absolute(container)?),
        cgroup_permissions: Some(access.to_owned()),
    };
    push(&mut request.host.devices, Ok(mapping))
}

fn is_access(text: &str) -> bool {
    (1..=3).contains(&text.len()) && text.chars().all(|letter| "rwm".contains(letter))
}

pub(super) fn cgroup_rule(value: &str) -> Parsed<String> {
    let is_number = |text: &str| text == "*" || text.parse::<u32>().is_ok();
    let are_numbers =
        |text: &str| text.split_once(':').is_some_and(|(major, minor)| is_number(major) && is_number(minor));
    match *value.split(' ').collect::<Vec<_>>() {
        ["a" | "b" | "c", numbers, access] if are_numbers(numbers) && is_access(access) => {
            Ok(value.to_owned())
        }
        _ => Err("takes a rule such as `c 42:* rwm`".into()),
    }
}

pub(super) fn weight(value: &str) -> Parsed<ResourcesBlkioWeightDevice> {
    let (path, weight) = device_and_amount(value)?;
    Ok(ResourcesBlkioWeightDevice { path: Some(path), weight: Some(integer::<u16>(weight)?.into()) })
}

pub(super) fn rate(value: &str, amount: fn(&str) -> Parsed<i64>) -> Parsed<ThrottleDevice> {
    let (path, rate) = device_and_amount(value)?;
    Ok(ThrottleDevice { path: Some(path), rate: Some(amount(rate)?) })
}

fn device_and_amount(value: &str) -> Parsed<(String, &str)> {
    match value.split_once(':') {
        Some((path, amount)) if path.starts_with("/dev/") && !amount.starts_with('-') => {
            Ok((path.into(), amount))
        }
        _ => Err("takes /dev/name:amount".into()),
    }
}

pub(super) fn gpus(value: &str) -> Parsed<DeviceRequest> {
    const EXPECTED: &str =
        "takes all, a count, or the fields count, device, driver, capabilities and options";
    let count = |text: &str| if text == "all" { Ok(-1) } else { text.parse().map_err(|_| EXPECTED) };
    let list = |text: &str| text.split(',').map(str::to_owned).collect::<Vec<_>>();
    let mut request = DeviceRequest::default();
    let mut capabilities = Vec::new();
    for (key, value) in values::fields(value)? {
        match (key.as_str(), value.as_deref()) {
            (number, None) | ("count", Some(number)) => request.count = Some(count(number)?),
            ("device", Some(ids)) => request.device_ids = Some(list(ids)),
            ("driver", Some(driver)) => request.driver = Some(driver.to_owned()),
            ("capabilities", Some(names)) => capabilities = list(names),
            ("options", Some(options)) => {
                for option in options.split(',') {
                    values::insert(&mut request.options, values::key_and_any_value(option))?;
                }
            }
            _ => return Err(EXPECTED.into()),
        }
    }
    match (request.count, &request.device_ids) {
        (None, None) => request.count = Some(1),
        (Some(_), Some(_)) => {
            return Err(
                r#"takes a count or devices, not both; several devices are "device=0,1", in quotes"#.into()
            );
        }
        _ => {}
    }
    capabilities.push("gpu".into());
    Ok(DeviceRequest { capabilities: Some(vec![capabilities]), ..request })
}
