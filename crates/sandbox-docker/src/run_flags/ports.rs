//! `--publish` and `--expose`.

use std::ops::RangeInclusive;

use bollard::models::PortBinding;

use super::Parsed;
use super::request::Request;
use super::values;

const EXPECTED: &str = "takes [address:][host port:]port[/tcp|udp|sctp], where a port may be a range";

pub(super) fn expose(request: &mut Request, value: &str) -> Parsed {
    let (ports, protocol) = with_protocol(value)?;
    request
        .config
        .exposed_ports
        .get_or_insert_default()
        .extend(ports.map(|port| format!("{port}/{protocol}")));
    Ok(())
}

pub(super) fn publish(request: &mut Request, value: &str) -> Parsed {
    let value = if value.contains('=') { &short_form(value)? } else { value };
    let mut pieces = value.rsplitn(3, ':');
    let inside = pieces.next().unwrap_or_default();
    let (ports, protocol) = with_protocol(inside)?;
    let outside = pieces.next().filter(|ports| !ports.is_empty()).map(range).transpose()?;
    let address = match pieces.next().unwrap_or_default().trim_matches(['[', ']']) {
        "" => String::new(),
        address => values::address(address).map_err(|_| EXPECTED)?,
    };
    let host_ports: Vec<String> = match outside {
        None => vec![String::new(); ports.len()],
        Some(outside) if outside.len() == ports.len() => outside.map(|port| port.to_string()).collect(),
        // The engine picks a free one.
        Some(outside) if ports.len() == 1 => vec![format!("{}-{}", outside.start(), outside.end())],
        Some(_) => return Err("has two ranges of different lengths".into()),
    };
    let bindings = request.host.port_bindings.get_or_insert_default();
    for (port, host_port) in ports.zip(host_ports) {
        let binding = PortBinding { host_ip: Some(address.clone()), host_port: Some(host_port) };
        bindings.entry(format!("{port}/{protocol}")).or_default().get_or_insert_default().push(binding);
    }
    expose(request, inside)
}

/// Rewrites `published=80,target=8080,protocol=udp`.
fn short_form(value: &str) -> Parsed<String> {
    let (mut published, mut target, mut protocol) = (String::new(), String::new(), String::new());
    for (key, value) in values::fields(value)? {
        match (key.as_str(), value) {
            ("published", Some(value)) => published = value,
            ("target", Some(value)) => target = value,
            ("protocol", Some(value)) => protocol = value,
            _ => return Err("takes the fields published, target and protocol".into()),
        }
    }
    Ok(format!("{published}:{target}/{protocol}"))
}

fn with_protocol(value: &str) -> Parsed<(RangeInclusive<u16>, &'static str)> {
    let (ports, protocol) = value.split_once('/').unwrap_or((value, ""));
    let protocol = match protocol.to_ascii_lowercase().as_str() {
        "" | "tcp" => "tcp",
        "udp" => "udp",
        "sctp" => "sctp",
        _ => return Err(EXPECTED.into()),
    };
    Ok((range(ports)?, protocol))
}

fn range(value: &str) -> Parsed<RangeInclusive<u16>> {
    let (first, last) = value.split_once('-').unwrap_or((value, value));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(EXPECTED.into()),
    }
}
